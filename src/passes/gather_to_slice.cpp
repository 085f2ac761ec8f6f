#include <fmt/core.h>

#include "passes/constant_gather.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kGatherToSlice(
    "gather-to-slice", "A Gather of evenly spaced constant indices is a slice, which can often be a view.");

bool slice_instead(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const std::optional<Ints> found = constant_indices(graph, node);
  if (!found) return false;
  const Ints& indices = *found;
  const std::int64_t step = indices.size() > 1 ? indices[1] - indices[0] : 1;
  for (std::size_t i = 1; i < indices.size(); ++i)
    if (step <= 0 || indices[i] - indices[i - 1] != step) return false;

  const ValueId data = node.inputs[0];
  const Shape& shape = graph.type(data).shape;
  const int axis = node.as<Gather>()->axis;
  Slice slice{Shape(shape.size(), 0), shape, Ints(shape.size(), 1)};
  slice.starts[axis] = indices[0];
  slice.sizes[axis] = std::ssize(indices);
  slice.steps[axis] = step;
  graph.origin(id).record(kGatherToSlice.applied(
      fmt::format("its indices run from {} to {} in steps of {}", indices[0], indices.back(), step)));
  if (graph.type(node.inputs[1]).rank() == 1) {
    graph.rewrite(id, slice, {data});
  } else {
    graph.rewrite(id, Reshape{graph.type(node.output()).shape}, {graph.add(slice, {data}, node.origin)});
  }
  return true;
}

}  // namespace

bool gather_to_slice(Graph& graph) {
  return rewrite_each_node(graph, [&](NodeId id) { return slice_instead(graph, id); });
}

}  // namespace pumice
