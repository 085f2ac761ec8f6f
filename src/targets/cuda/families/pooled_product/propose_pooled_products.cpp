// mean over each image [-> reshape] -> product with constant weights -> one kernel.

#include <algorithm>

#include "base/reversed.h"
#include "targets/cuda/families/pooled_product/pooled_product.h"
#include "targets/cuda/families/product/product.h"

namespace pumice::cuda {
namespace {

const Rule kPooledProduct(
    "gpu-pooled-product",
    "A global average pool and the dense float layer that reads it run as one kernel where that is "
    "faster. Each image reads the weights again, so that is at small batches.");

Obstacle lower_pooled_product(Lowering& lowering, const Match& match, const PooledShape& shape) {
  const Graph& graph = lowering.graph();
  const Node& node = graph.node(match.nodes().back());
  const std::vector<NodeId> before(match.nodes().begin(), match.nodes().end() - 1);
  const auto is_plain = [&](ValueId value) {
    const DataType element = graph.type(value).element;
    return element == DataType::Float16 || element == DataType::Float32;
  };
  if (!is_plain(node.inputs[1]) ||
      !std::ranges::all_of(before, [&](NodeId id) { return is_plain(graph.node(id).output()); }))
    return "its weights or its means are not stored as FP16 or FP32";
  if (lowering.storage().most(shape.count * shape.pixels) > INT32_MAX)
    return "it may pool more than 2^31 pixels";

  Product product(lowering, node);
  const View input = lowering.view(match.front().inputs[0]);
  bind_epilogue(lowering, node, node.output(), product.problem()->epilogue);
  Layer& layer = product.layer();
  for (const NodeId id : reversed(before)) lowering.absorb(layer, graph.node(id), graph.node(id).output());
  layer.outputs = lowering.layer_of(node).outputs;
  // Its products are true FP32 whatever was asked.
  if (product.problem()->arithmetic == Arithmetic::Tf32) layer.precision = "fp32";

  std::vector<Candidate> candidates =
      pooled_candidates(shape, input, {}, product.problem(), lowering.storage(), lowering.target());
  if (candidates.empty()) return "it has too many channels or images";
  product.add_job(std::move(candidates));
  return std::nullopt;
}

}  // namespace

void propose_pooled_products(Lowering& lowering) {
  const Graph& graph = lowering.graph();
  for (const NodeId id : lowering.order()) {
    if (!is_tuned_product(lowering, graph.node(id))) continue;
    Match match(graph, id);
    const Node* pool = take_global_mean(graph, match);
    if (const auto shape =
            pool != nullptr ? pooled_shape(graph, graph.type(pool->inputs[0]), graph.node(id)) : std::nullopt)
      match.propose(lowering, kPooledProduct, id,
                    [&] { return lower_pooled_product(lowering, match, *shape); });
  }
}

}  // namespace pumice::cuda
