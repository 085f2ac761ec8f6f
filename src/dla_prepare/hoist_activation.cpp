// f(reshape(transpose(x))) -> reshape(transpose(f(x))), so that f joins the subgraph that computes x.
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

Outcome hoist_activation(Preparation& p, const EditNode& node) {
  if (!is_plain_activation(node) || !p.takes(node.op_type) || p.model.only_user(node.input(0)) == nullptr)
    return std::nullopt;
  const EditNode* first = nullptr;
  bool crosses_border = false;
  for (const EditNode* view = p.model.producer(node.input(0));
       view != nullptr && is_one_of(*view, {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"}) &&
       p.model.only_user(view->output()) != nullptr;
       view = p.model.producer(view->input(0))) {
    first = view;
    crosses_border = crosses_border || p.falls_back(*view);
  }
  const EditNode* source = crosses_border ? p.model.producer(first->input(0)) : nullptr;
  if (source == nullptr || p.falls_back(*source) || !p.is_image(first->input(0))) return std::nullopt;

  EditNode moved = node;
  moved.inputs[0] = first->input(0);
  moved.outputs = {p.model.new_name(node.name + "_output")};
  p.model.remove(node);
  p.model.rename(node.input(0), node.output());
  p.model.set_input(*first, 0, p.model.add(std::move(moved)).output());
  return "it moves before " + describe(*first);
}

}  // namespace

const DlaRewrite kHoistActivation{{"prepare-hoist-activation",
                                   "An activation moves before the reshapes and transposes that fall back, "
                                   "to join the subgraph before them."},
                                  hoist_activation};

}  // namespace pumice::prepare
