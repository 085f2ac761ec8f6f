// identity(x) -> x
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

Outcome remove_no_op(Preparation& p, const EditNode& node) {
  const std::string& x = node.input(0);
  if (!is_one_of(node, {"Identity", "Dropout", "Cast", "Reshape", "Flatten"}) || !p.is_activation(x) ||
      p.tensors.type(x) != p.tensors.type(node.output()) || p.shape(x) != p.shape(node.output()))
    return std::nullopt;
  if (node.outputs.size() > 1 &&
      (!p.model.users(node.outputs[1]).empty() || p.model.is_pinned(node.outputs[1])))
    return std::nullopt;
  if (p.model.is_pinned(node.output()) && (p.model.producer(x) == nullptr || p.model.is_pinned(x))) {
    Replacement replacement(p, node);
    replacement.finish(replacement.times(x, 1));
    return "both its tensors must keep their names, so it becomes a Mul by 1";
  }
  p.model.bypass(node, x);
  return "it changes nothing, and is removed";
}

}  // namespace

const DlaRewrite kRemoveNoOps{
    {"prepare-no-op", "An Identity, a Dropout, or a Cast or a Reshape that changes nothing, is removed."},
    remove_no_op};

}  // namespace pumice::prepare
