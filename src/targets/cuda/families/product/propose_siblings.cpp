// Products of one input, such as a transformer's Q, K and V -> one wider product.
#include <fmt/core.h>

#include <algorithm>

#include "passes/rewriting.h"
#include "targets/cuda/families/product/product.h"
#include "targets/cuda/lowering/siblings.h"

namespace pumice::cuda {
namespace {

const Rule kSiblings(
    "gpu-siblings",
    "Convolutions or matrix products that read one input in the same way, such as a transformer's "
    "queries, keys and values, run as one where that is faster.");

Obstacle bind_siblings(Lowering& lowering, const std::vector<NodeId>& siblings, Product& product) {
  const Graph& graph = lowering.graph();
  const Node& first = graph.node(siblings.front());
  const int axis = channel_axis_of(graph, first);
  View all = lowering.view(first.output());
  for (const NodeId id : std::span(siblings).subspan(1)) {
    const Node& node = graph.node(id);
    const View& own = lowering.view(node.output());
    if (!own.has_same_elements_as(piece_of(all, axis, all.type.shape[axis], own.type.shape[axis])))
      return fmt::format("{} is wanted in another place or layout", value_text(graph, node.output()));
    if (Product(lowering, node).problem()->arithmetic != product.problem()->arithmetic)
      return fmt::format("{} runs in another precision", node_text(node));
    all.type.shape[axis] = all.type.shape[axis] + own.type.shape[axis];
    product.add_sibling(node);
  }
  product.bind();
  product.problem()->epilogue.output = MatrixView(all, axis);
  return std::nullopt;
}

}  // namespace

void propose_siblings(Lowering& lowering) {
  const Graph& graph = lowering.graph();
  for (const NodeId id : lowering.order()) {
    const std::vector<NodeId> siblings = siblings_of(graph, graph.node(id));
    const auto is_tuned = [&](NodeId sibling) { return is_tuned_product(lowering, graph.node(sibling)); };
    if (!siblings.empty() && siblings.front() == id && std::ranges::all_of(siblings, is_tuned))
      propose_as_product(lowering, kSiblings, id, siblings,
                         [&](Product& product) { return bind_siblings(lowering, siblings, product); });
  }
}

}  // namespace pumice::cuda
