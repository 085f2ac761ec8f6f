// A convolution and the 2x2 max pool after it.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "ir/storage.h"
#include "targets/cuda/families/product/product.h"
#include "targets/cuda/lowering/match.h"
#include "targets/cuda/problem/plain_product.h"

namespace pumice::cuda {
namespace {

const Rule kPooledConvolution(
    "gpu-pooled-convolution",
    "On Hopper, a convolution with a stride of 1 runs in one kernel with a 2x2 max pool of stride 2, if its "
    "activation never falls as its input rises, and that is faster.");

bool halves_the_image(const Pool& pool) {
  const Shape none{0, 0};
  return pool.reducer == Reducer::Max && pool.filter == Ints{2, 2} && pool.window.strides == Ints{2, 2} &&
         pool.window.dilations == Ints{1, 1} && pool.window.pads_begin == none &&
         pool.window.pads_end == none && pool.overhang == none;
}

Obstacle lower_pooled_convolution(Lowering& lowering, const Node& conv, const Node& pool) {
  const Graph& graph = lowering.graph();
  const std::string name = in_quotes(pool.origin.name());
  Product product(lowering, conv);
  Epilogue& epilogue = product.problem()->epilogue;
  if (!never_falls(epilogue.expr) ||
      !std::ranges::all_of(epilogue.scale, [](float factor) { return factor >= 0; }))
    return fmt::format("its epilogue cannot change places with {}", name);
  if (!same_storage(graph.type(conv.output()), graph.type(pool.output())))
    return fmt::format("{} changes the scale or the type of its result", name);

  product.bind();
  product.problem()->pools = true;
  if (epilogue.exact) epilogue.exact->window = 2;
  epilogue.output = MatrixView(lowering.view(pool.output()), 1);
  std::vector<Candidate> candidates = product.list_candidates();
  if (candidates.empty()) return fmt::format("no kernel for its shape and layout takes {} too", name);
  lowering.absorb(product.layer(), pool, conv.output());
  product.add_job(std::move(candidates));
  return std::nullopt;
}

}  // namespace

void propose_pooled_convolutions(Lowering& lowering) {
  if (!lowering.target().has(kWarpgroups)) return;
  const Graph& graph = lowering.graph();
  for (const NodeId id : lowering.order()) {
    const Node& pool = graph.node(id);
    if (pool.as<Pool>() == nullptr || !halves_the_image(*pool.as<Pool>()) ||
        graph.type(pool.output()).count() == Dim(0))
      continue;
    Match match(graph, id);
    const Node* conv = match.take_before([&](const Node& node) {
      return node.as<Conv>() != nullptr && is_tuned_product(lowering, node) &&
             graph.type(node.inputs[1]).shape[2] != Dim(1);
    });
    if (conv == nullptr) continue;
    match.propose(lowering, kPooledConvolution, match.nodes().front(),
                  [&] { return lower_pooled_convolution(lowering, *conv, pool); });
  }
}

}  // namespace pumice::cuda
