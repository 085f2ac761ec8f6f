#include <fmt/core.h>

#include <algorithm>

#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kMergeViews("merge-views", "Reshapes, transposes or slices that follow each other become one.");

/// A Transpose that moves only axes of size 1 leaves the elements in their order.
bool transpose_to_reshape(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const auto* transpose = node.as<Transpose>();
  if (transpose == nullptr) return false;
  Ints moved = transpose->order;
  std::erase_if(moved, [&](std::int64_t axis) { return graph.type(node.inputs[0]).shape[axis] == 1; });
  if (!std::is_sorted(moved.begin(), moved.end())) return false;
  graph.rewrite(id, Reshape{graph.type(node.output()).shape}, node.inputs);
  return true;
}

/// The one view that does what `first` and then `second` do.
std::optional<Op> composed_view(const Node& first, const Node& second) {
  if (first.as<Reshape>() && second.as<Reshape>()) return second.op;
  if (first.as<Transpose>() && second.as<Transpose>()) {
    Transpose both = *second.as<Transpose>();
    for (std::int64_t& axis : both.order) axis = first.as<Transpose>()->order[axis];
    return both;
  }
  if (first.as<Slice>() && second.as<Slice>()) {
    const Slice& outer = *first.as<Slice>();
    Slice both = *second.as<Slice>();
    for (std::size_t axis = 0; axis < both.steps.size(); ++axis) {
      // An axis of one element may have any step.
      const std::int64_t step = outer.sizes[axis] == 1 ? 1 : outer.steps[axis];
      both.starts[axis] = outer.starts[axis] + both.starts[axis] * step;
      if (both.sizes[axis] == 1 || __builtin_mul_overflow(both.steps[axis], step, &both.steps[axis]))
        both.steps[axis] = 1;
    }
    return both;
  }
  return std::nullopt;
}

bool merge_with_earlier_view(Graph& graph, NodeId id) {
  const Node& second = graph.node(id);
  if (second.inputs.size() != 1) return false;
  const ValueId between = second.inputs[0];
  const std::optional<NodeId> producer = graph.producer(between);
  if (!producer) return false;
  const Node& first = graph.node(*producer);
  std::optional<Op> both = composed_view(first, second);
  if (!both || !keeps_values(graph.type(first.inputs[0]), graph.type(between)) || is_crowded(first.origin))
    return false;
  graph.rewrite(id, std::move(*both), first.inputs);
  remove_unread(graph, between, id);
  graph.origin(id).record(
      kMergeViews.applied(fmt::format("a chain of {} nodes runs as one", name_of(second.op))));
  return true;
}

/// reshape(matmul(reshape(x), w)) -> matmul(x, w), where the reshapes only join and part x's rows. What
/// follows can then be the product's epilogue.
bool lift_flattened_matmul(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (!node.as<Reshape>()) return false;
  const ValueId rows = node.inputs[0];
  const Node* product = producer_as<MatMul>(graph, rows);
  if (product == nullptr || graph.only_user(rows) != id || !product->as<MatMul>()->epilogue.empty() ||
      graph.type(product->inputs[1]).rank() != 2 ||
      !keeps_values(graph.type(node.output()), graph.type(rows)))
    return false;
  Shape shape = graph.type(node.output()).shape;
  if (graph.type(rows).rank() != 2 || shape.size() < 3 || shape.back() != graph.type(rows).shape.back())
    return false;
  const Node* flatten = producer_as<Reshape>(graph, product->inputs[0]);
  if (flatten == nullptr) return false;

  // The data keeps a Reshape of its own, which is removed if it changes nothing.
  const ValueId flat = product->inputs[0];
  shape.back() = graph.type(flat).shape.back();
  const ValueId data = graph.add(Reshape{shape}, {flat});
  set_storage(graph, data, graph.type(flat));
  graph.rewrite(id, MatMul{}, {data, product->inputs[1], product->inputs[2]});
  remove_unread(graph, rows, id);
  graph.origin(id).record(
      kMergeViews.applied("the product reads and writes its rows without flattening them"));
  return true;
}

}  // namespace

bool merge_views(Graph& graph) {
  return rewrite_each_node(graph, [&](NodeId id) {
    const bool merged = merge_with_earlier_view(graph, id);
    return transpose_to_reshape(graph, id) || lift_flattened_matmul(graph, id) || merged;
  });
}

}  // namespace pumice
