// Concat(..., x[0:a], x[a:n], ...) -> Concat(..., x, ...), as in YOLO's blocks. x can then be written in its
// place.
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kRejoinSlices(
    "rejoin-slices",
    "A Concat that takes all the parts of a split tensor in their order takes that tensor instead.");

/// The tensor of which `part` is the piece that begins at `start` along the axis.
std::optional<ValueId> sliced_from(const Graph& graph, ValueId part, int axis, const Dim& start) {
  const Node* node = producer_as<Slice>(graph, part);
  if (node == nullptr || !same_storage(graph.type(part), graph.type(node->inputs[0]))) return std::nullopt;
  const Shape& shape = graph.type(node->inputs[0]).shape;
  Slice piece{Shape(shape.size(), 0), shape, Ints(shape.size(), 1)};
  piece.starts[axis] = start;
  piece.sizes[axis] = graph.type(part).shape[axis];
  return *node->as<Slice>() == piece ? std::optional(node->inputs[0]) : std::nullopt;
}

bool rejoin_slices_at(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const auto* concat = node.as<Concat>();
  if (concat == nullptr) return false;
  std::vector<ValueId> parts;
  for (std::size_t first = 0; first < node.inputs.size();) {
    const std::optional<ValueId> whole = sliced_from(graph, node.inputs[first], concat->axis, 0);
    std::size_t end = first;
    Dim size = 0;
    while (whole && end < node.inputs.size() &&
           sliced_from(graph, node.inputs[end], concat->axis, size) == whole)
      size = size + graph.type(node.inputs[end++]).shape[concat->axis];
    const bool is_all = whole && size == graph.type(*whole).shape[concat->axis];
    parts.push_back(is_all ? *whole : node.inputs[first]);
    first = is_all ? end : first + 1;
  }
  if (parts.size() == node.inputs.size()) return false;
  graph.origin(id).record(kRejoinSlices.applied("some of its inputs are the parts of one tensor"));
  graph.rewrite(id, *concat, std::move(parts));
  return true;
}

}  // namespace

bool rejoin_slices(Graph& graph) {
  return rewrite_each_node(graph, [&](NodeId id) { return rejoin_slices_at(graph, id); });
}

}  // namespace pumice
