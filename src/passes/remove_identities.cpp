#include <algorithm>

#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kIdentity("identity", "A node that gives its input back unchanged is removed.");

bool counts_up(const Ints& values) {
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    if (values[i] != i) return false;
  return true;
}

/// For a node whose output has its first input's shape.
bool moves_nothing(const Graph& graph, const Node& node) {
  if (node.as<Reshape>() || node.as<Pad>()) return true;
  if (node.as<Concat>()) return node.inputs.size() == 1;
  if (const auto* transpose = node.as<Transpose>()) return counts_up(transpose->order);
  if (const auto* slice = node.as<Slice>()) {
    for (std::size_t axis = 0; axis < slice->steps.size(); ++axis)
      if (slice->starts[axis] != 0 || (slice->steps[axis] != 1 && slice->sizes[axis] != 1)) return false;
    return true;
  }
  if (node.as<Gather>()) {
    const Tensor* indices = graph.constant(node.inputs[1]);
    return indices != nullptr && indices->rank() == 1 && counts_up(to_ints(*indices));
  }
  if (const auto* reduce = node.as<Reduce>()) return reduce->reducer < Reducer::ArgMax;
  return false;
}

bool drop_empty_parts(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const auto* concat = node.as<Concat>();
  if (concat == nullptr) return false;
  std::vector<ValueId> parts = node.inputs;
  std::erase_if(parts, [&](ValueId part) { return graph.type(part).shape[concat->axis] == 0; });
  if (parts.empty() || parts.size() == node.inputs.size()) return false;
  graph.rewrite(id, *concat, std::move(parts));
  return true;
}

bool remove_identity(Graph& graph, NodeId id, RemovedNodes& removed) {
  const bool dropped = drop_empty_parts(graph, id);
  const Node& node = graph.node(id);
  if (node.inputs.empty() || node.outputs.size() != 1) return dropped;
  const ValueId input = node.inputs[0];
  const Type &from = graph.type(input), &to = graph.type(node.output());
  const bool converts = is_conversion(graph, node);
  if (from.shape != to.shape || !(converts || moves_nothing(graph, node))) return dropped;

  // Any primitive can read a 16-bit float, so widening one needs no node. An output must keep its type.
  const bool only_widens = !is_lossy(to) && !from.quantization && !graph.is_output(node.output());
  if (same_storage(from, to) || only_widens) {
    graph.replace_uses(node.output(), input);
    removed.add(node);
    graph.remove(id);
    return true;
  }
  if (!converts) graph.rewrite(id, Pointwise{identity_expr(from.computed_as())}, {input});
  return dropped || !converts;
}

}  // namespace

bool remove_identities(Graph& graph) {
  RemovedNodes removed;
  const bool changed =
      rewrite_each_node(graph, [&](NodeId id) { return remove_identity(graph, id, removed); });
  removed.record(graph, kIdentity, "removed for changing nothing");
  return changed;
}

}  // namespace pumice
