// A convolution and the 2x2 max pool after it.
#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "ir/storage.h"
#include "targets/cuda/plan/product.h"

namespace pumice::cuda {
namespace {

const Rule kPooledConvolution(
    "gpu-pooled-convolution",
    "On Hopper, a convolution with a stride of 1 runs in one kernel with a 2x2 max pool of stride 2, if its "
    "activation never falls as its input rises, and the cost model finds that faster.");

bool halves_the_image(const Pool& pool) {
  const Shape none{0, 0};
  return pool.reducer == Reducer::Max && pool.filter == Ints{2, 2} && pool.window.strides == Ints{2, 2} &&
         pool.window.dilations == Ints{1, 1} && pool.window.pads_begin == none &&
         pool.window.pads_end == none && pool.overhang == none;
}

void lower_pooled_convolution(Lowering& lowering, const Node& conv, const Node& pool) {
  Product product(lowering, conv);
  product.bind();
  std::vector<Candidate> alone = product.list_candidates();

  const auto pooled = std::make_shared<ConvProblem>(*product.problem());
  pooled->pools = true;
  pooled->epilogue.output = MatrixView(lowering.write(pool.output(), Layout::channels_last(4)), 1);
  const std::vector<float>& scale = pooled->epilogue.scale;
  const bool has_wgmma_form = std::any_of(alone.begin(), alone.end(), [](const Candidate& candidate) {
    return candidate.label.starts_with("wgmma");
  });
  std::vector<Candidate> fused;
  for (const bool sparse : {true, false}) {
    auto is_alike = [&](const Candidate& candidate) { return candidate.sparse == sparse; };
    if (!has_wgmma_form || std::none_of(alone.begin(), alone.end(), is_alike) ||
        std::any_of(scale.begin(), scale.end(), [](float factor) { return !(factor >= 0); }))
      continue;
    for (Candidate& candidate : wgmma_candidates(pooled, sparse, lowering.storage(), lowering.target()))
      fused.push_back(std::move(candidate));
  }

  const Target& target = lowering.target();
  const double apart =
      best_estimate(alone) + 2 * target.launch_us + target.memory_us(lowering.layer_of(pool).bytes);
  const std::string name = in_quotes(pool.origin.name());
  const std::string why =
      fused.empty() ? fmt::format("no kernel for its shape and layout takes {} too", name)
                    : fmt::format("with {} in one kernel it takes {:.1f} us, and apart {:.1f} us (estimated)",
                                  name, best_estimate(fused), apart);
  if (best_estimate(fused) >= apart) {
    product.layer().decisions.push_back(kPooledConvolution.declined(why));
    product.add_job(std::move(alone));
    return lower_pool(lowering, pool);
  }
  lowering.absorb(product.layer(), pool, conv.output());
  product.layer().decisions.push_back(kPooledConvolution.applied(why));
  product.add_job(std::move(fused));
}

}  // namespace

void find_pooled_convolutions(const Lowering& lowering, Regions& regions) {
  if (!lowering.target().has_wgmma()) return;
  const Graph& graph = lowering.graph();
  for (const NodeId id : graph.order()) {
    const Node& conv = graph.node(id);
    if (conv.as<Conv>() == nullptr || regions.is_claimed(id) || !is_tuned_product(lowering, conv)) continue;
    const std::optional<NodeId> after = graph.only_user(conv.output());
    if (!after || regions.is_claimed(*after)) continue;
    const Node& pool = graph.node(*after);
    if (pool.as<Pool>() == nullptr || !halves_the_image(*pool.as<Pool>()) ||
        graph.type(pool.output()).count() == Dim(0) || graph.type(conv.inputs[1]).shape[2] == Dim(1))
      continue;
    const std::string name = in_quotes(pool.origin.name());
    if (!never_falls(conv.as<Conv>()->epilogue))
      regions.decline(
          conv, kPooledConvolution.declined(fmt::format("its epilogue cannot change places with {}", name)));
    else if (!same_storage(graph.type(conv.output()), graph.type(pool.output())))
      regions.decline(conv, kPooledConvolution.declined(
                                fmt::format("{} changes the scale or the type of its result", name)));
    else
      regions.claim(
          {{id, *after}, id, [&conv, &pool](Lowering& into) { lower_pooled_convolution(into, conv, pool); }});
  }
}

}  // namespace pumice::cuda
