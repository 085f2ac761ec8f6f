#include "dla_prepare/open_sizes.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "compress/rewrite/editor.h"

namespace pumice::prepare {
namespace {

const Rule kFixedSizes(
    "prepare-fixed-sizes",
    "The DLA takes only fixed shapes, so `dla-prepare` declares the sizes that it was given. Only an "
    "open batch stays open.");

/// Whether the model takes the other batch, and that changes nothing but the batch of its images and
/// recurrences.
bool is_free_batch(const onnx::edit::Model& model, const onnx::edit::Tensors& own,
                   const BuildOptions& probe) {
  try {
    const onnx::edit::Tensors probed(model, probe);
    for (const EditNode* node : model.nodes()) {
      const std::string& x = node->input(0);
      if (!own.has(x)) continue;
      const Ints &a = own.shape(x), &b = probed.shape(x);
      if (is_one_of(*node, {"RNN", "GRU", "LSTM"}) && a[0] != b[0]) return false;
      if (node->is("Conv") && !std::equal(a.begin() + 1, a.end(), b.begin() + 1, b.end())) return false;
    }
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal) throw;
    return false;
  }
}

}  // namespace

BuildOptions fix_open_sizes(Rewrite& rewrite) {
  const onnx::edit::Tensors tensors(rewrite.model, rewrite.build());
  const std::vector<onnx::DeclaredInput> inputs = onnx::declared_inputs(rewrite.original());
  BuildOptions probe = rewrite.build();
  probe.shapes.clear();
  for (const onnx::DeclaredInput& input : inputs) {
    if (probe.values.contains(input.name)) continue;
    Ints& shape = probe.shapes[input.name] = tensors.shape(input.name);
    // From 1 it goes to 3, which is seldom a number of groups.
    if (!input.shape.empty() && input.shape[0] < 0) shape[0] += 2;
  }
  const bool keeps_batch = is_free_batch(rewrite.model, tensors, probe);
  for (const onnx::DeclaredInput& input : inputs) {
    Ints sizes = tensors.shape(input.name);
    if (keeps_batch && !input.shape.empty() && input.shape[0] < 0) sizes[0] = -1;
    if (input.has_rank && sizes == input.shape) continue;
    rewrite.model.fix_input_sizes(input.name, sizes);
    rewrite.report.decisions.push_back(kFixedSizes.applied(fmt::format(
        "the new model takes {} only as {}{}", in_quotes(input.name), shape_text(tensors.shape(input.name)),
        !sizes.empty() && sizes[0] < 0 ? ", at any batch" : "")));
  }
  return keeps_batch ? probe : rewrite.build();
}

}  // namespace pumice::prepare
