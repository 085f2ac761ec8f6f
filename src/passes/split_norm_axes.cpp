// A group norm or an instance norm gets the axes [image, group, channel, pixels...]. Those can lie in any
// order, whereas a group's merged elements can only lie channels first.
#include "passes/hoist_views.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

/// A constant scale or bias with `shape`'s axes, if it is the same for all images and pixels.
std::optional<Tensor> by_channel(const Graph& graph, ValueId parameter, const Shape& normalised,
                                 const Shape& shape) {
  if (graph.constant(parameter) == nullptr) return std::nullopt;
  const Shape own = broadcast_shapes(graph.type(parameter).shape, Shape(normalised.size(), 1));
  Shape split(shape.size(), 1);
  split[1] = own[1];
  if (normalised.size() > 3 && normalised[2] == shape[2]) split[2] = own[2];
  if (product(split) != product(own)) return std::nullopt;
  return decoded_constant(graph, parameter).reshaped(static_sizes(split));
}

}  // namespace

bool split_norm_axes(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const auto* norm = node.as<LayerNorm>();
  if (norm == nullptr || norm->axis != 2 || graph.type(node.output()).rank() < 3) return false;
  const Type result = graph.type(node.output());
  const Dim& groups = result.shape[1];
  const Node* merging = producer_as<Reshape>(graph, node.inputs[0]);
  const auto holds_whole_groups = [&](const Shape& images) {
    return images.size() >= 3 && images[0] == result.shape[0] && images[1].is_static() &&
           images[1].is_multiple_of(groups.value());
  };
  if (!groups.is_static() || groups == Dim(0)) return false;
  const bool is_merged = merging != nullptr && holds_whole_groups(graph.type(merging->inputs[0]).shape);
  // Without a scale for each group it is the norm of a sequence's tokens.
  if (graph.constant(node.inputs[1]) == nullptr || graph.constant(node.inputs[1])->count() < groups.value() ||
      (groups == Dim(1) && !is_merged))
    return false;

  Shape shape = graph.type(is_merged ? merging->inputs[0] : node.inputs[0]).shape;
  shape[1] = shape[1].value() / groups.value();
  shape.insert(shape.begin() + 1, groups);
  const auto scale = by_channel(graph, node.inputs[1], result.shape, shape),
             bias = by_channel(graph, node.inputs[2], result.shape, shape);
  if (!scale || !bias) return false;
  const ValueId split = graph.add(Reshape{shape}, {node.inputs[0]}, {.sources = node.origin.sources});
  const ValueId normalised =
      graph.add(*norm, {split, graph.add_constant(*scale), graph.add_constant(*bias)}, node.origin);
  set_storage(graph, normalised, result);
  graph.rewrite(id, Reshape{result.shape}, {normalised});
  graph.origin(id).decisions.clear();
  return true;
}

}  // namespace pumice
