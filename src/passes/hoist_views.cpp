// Views that stand between layers move upwards, to where they cost no copy and hinder no fusion.
#include <algorithm>

#include "passes/hoist_views.h"
#include "passes/passes.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kHoistViews(
    "hoist-views",
    "A Reshape that only splits axes moves above the Transpose before it, where it may undo a Reshape that "
    "joined them. A Transpose of a matrix product's rows moves to its input, so that what follows can be the "
    "product's epilogue.");

/// reshape(transpose(reshape(x))) -> transpose(reshape(x))
bool hoist_split(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (!node.as<Reshape>()) return false;
  const ValueId between = node.inputs[0];
  const Node* transpose = producer_as<Transpose>(graph, between);
  if (transpose == nullptr || is_crowded(transpose->origin)) return false;
  const ValueId joined = transpose->inputs[0];
  if (producer_as<Reshape>(graph, joined) == nullptr ||
      !same_storage(graph.type(joined), graph.type(between)))
    return false;
  const Shape& result = graph.type(node.output()).shape;
  const std::optional<Ints> borders = split_borders(graph.type(between).shape, result);
  if (!borders) return false;

  const Ints& old_order = transpose->as<Transpose>()->order;
  Shape split;
  Ints order(result.size());
  for (std::int64_t source = 0; source < std::ssize(old_order); ++source) {
    const auto moved = std::find(old_order.begin(), old_order.end(), source) - old_order.begin();
    for (std::int64_t axis = (*borders)[moved]; axis < (*borders)[moved + 1]; ++axis) {
      order[axis] = std::ssize(split);
      split.push_back(result[axis]);
    }
  }
  graph.rewrite(id, Transpose{order}, {graph.add(Reshape{split}, {joined}, node.origin)});
  remove_unread(graph, between, id);
  graph.origin(id).record(kHoistViews.applied("its axes are split before they are transposed"));
  return true;
}

/// f(transpose(matmul(x, w))) -> f(matmul(transpose(x), w)), where the last axis stays.
bool hoist_row_transpose(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const auto* transpose = node.as<Transpose>();
  if (transpose == nullptr || transpose->order.empty() ||
      transpose->order.back() != std::ssize(transpose->order) - 1)
    return false;
  const std::optional<NodeId> follower = graph.only_user(node.output());
  if (!follower || !graph.node(*follower).as<Pointwise>()) return false;
  const ValueId rows = node.inputs[0];
  const Node* product = producer_as<MatMul>(graph, rows);
  if (product == nullptr || graph.only_user(rows) != id || !product->as<MatMul>()->epilogue.empty() ||
      graph.type(product->inputs[1]).rank() != 2 || graph.constant(product->inputs[0]) != nullptr ||
      !same_storage(graph.type(node.output()), graph.type(rows)))
    return false;

  const ValueId data = graph.add(*transpose, {product->inputs[0]}, node.origin);
  graph.origin(id) = {};
  graph.rewrite(id, MatMul{}, {data, product->inputs[1], product->inputs[2]});
  remove_unread(graph, rows, id);
  graph.origin(id).record(kHoistViews.applied("its rows are transposed before it, and not after"));
  return true;
}

}  // namespace

std::optional<Ints> split_borders(const Shape& from, const Shape& to) {
  Ints borders;
  std::size_t next = 0;
  for (const Dim& size : from) {
    borders.push_back(static_cast<std::int64_t>(next));
    Dim taken = 1;
    while (taken != size && next < to.size()) taken = taken * to[next++];
    if (taken != size) return std::nullopt;
  }
  if (from.empty() || product(std::span(to).subspan(next)) != Dim(1)) return std::nullopt;
  borders.push_back(std::ssize(to));
  return borders;
}

void hoist_views(Graph& graph) {
  nest_concats(graph);
  separate_concats(graph);
  const auto hoist = [&](NodeId id) {
    return hoist_split(graph, id) || hoist_row_transpose(graph, id) || hoist_pointwise(graph, id) ||
           split_norm_axes(graph, id);
  };
  if (rewrite_each_node(graph, hoist)) {
    merge_views(graph);
    remove_identities(graph);
    remove_dead_code(graph);
  }
  rewrite_subgraphs(graph, hoist_views);
}

}  // namespace pumice
