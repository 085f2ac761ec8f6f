// A 1x1 convolution that widens, and the next one, which narrows again: one block's last and the next block's
// first. In one kernel the wide tensor is written, for whatever else reads it, but not read back.
#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "targets/cuda/plan/product.h"

namespace pumice::cuda {
namespace {

const Rule kChain(
    "gpu-chained-products",
    "On Hopper, a 1x1 convolution and a narrower one that reads it run as one dense kernel, where the cost "
    "model finds that memory bounds them.");

constexpr std::int64_t kWidestChainedProduct = 256;

/// Gives its output channels, or 0 if it is no FP16 or INT8 convolution of single pixels.
std::int64_t pointwise_filters(const Lowering& lowering, const Node& node) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->groups != 1 || !is_tuned_product(lowering, node)) return 0;
  const Type &data = lowering.graph().type(node.inputs[0]), &weights = lowering.graph().type(node.inputs[1]);

  auto is_zero = [](const Dim& pad) { return pad == Dim(0); };
  const Window& window = conv->window;
  const bool is_single = product(std::span(weights.shape).subspan(2)) == Dim(1) &&
                         std::all_of(window.pads_begin.begin(), window.pads_begin.end(), is_zero) &&
                         std::all_of(window.pads_end.begin(), window.pads_end.end(), is_zero);
  const bool is_narrow = weights.element == DataType::Float16 ||
                         (weights.element == DataType::Int8 && data.element == DataType::Int8);
  return is_single && is_narrow ? weights.shape[0].value() : 0;
}

double best_estimate(const std::vector<Candidate>& candidates) {
  double best = 1e30;
  for (const Candidate& candidate : candidates) best = std::min(best, candidate.estimated_us);
  return best;
}

void lower_chain(Lowering& lowering, const Node& first_node, const Node& second_node) {
  Product first(lowering, first_node);
  first.bind();
  std::vector<Candidate> of_first = first.list_candidates();
  // A copy between the two would have to run after the first.
  const View& between = lowering.view(first_node.output());
  Product second(lowering, second_node);
  if (between.type.element != second.stored().element ||
      !first.problem()->epilogue.output.is_aligned_matrix()) {
    first.add_job(std::move(of_first));
    return lower_product(lowering, second_node);
  }
  second.bind();
  std::vector<Candidate> of_second = second.list_candidates();
  auto has_sparse = [](const std::vector<Candidate>& all) { return all.front().sparse; };
  const bool is_sparse = has_sparse(of_first) || has_sparse(of_second);
  std::vector<Candidate> chained;
  if (!is_sparse || lowering.context().options.sparsity != Sparsity::Always)
    chained = chained_candidates(first.problem(), second.problem(), lowering.storage(), lowering.target());

  // Apart, the second would find some of its input in L2, so the gain must be clear.
  constexpr double kLeastGain = 1.1;
  const double apart = best_estimate(of_first) + best_estimate(of_second), together = best_estimate(chained);
  const std::string times =
      fmt::format("with {} in one kernel it takes {:.1f} us, and apart {:.1f} us (estimated)",
                  in_quotes(second_node.origin.name()), together, apart);
  if (together * kLeastGain > apart) {
    if (!chained.empty()) first.layer().decisions.push_back(kChain.declined(times));
    first.add_job(std::move(of_first));
    return second.add_job(std::move(of_second));
  }
  Layer& layer = first.layer();
  lowering.absorb(layer, second_node, std::nullopt);
  layer.bytes -= static_cast<double>(lowering.storage().optimum(between.type.bytes()));
  layer.decisions.push_back(
      kChain.applied(is_sparse ? times + "; that kernel is dense, since memory bounds it" : times));
  first.add_job(std::move(chained));
}

}  // namespace

void find_chained_products(const Lowering& lowering, Regions& regions) {
  if (!lowering.target().has_wgmma()) return;
  const Graph& graph = lowering.graph();
  for (const NodeId id : graph.order()) {
    const Node& first = graph.node(id);
    const std::int64_t wide = regions.is_claimed(id) ? 0 : pointwise_filters(lowering, first);
    if (wide == 0) continue;
    for (const NodeId user : graph.users(first.output())) {
      const Node& second = graph.node(user);
      const std::int64_t narrow = regions.is_claimed(user) ? 0 : pointwise_filters(lowering, second);
      const bool reads_nothing_else = std::all_of(second.inputs.begin() + 1, second.inputs.end(),
                                                  [&](ValueId v) { return graph.constant(v) != nullptr; });
      if (narrow == 0 || narrow >= wide || narrow > kWidestChainedProduct || !reads_nothing_else) continue;
      const Ints& strides = second.as<Conv>()->window.strides;
      if (element_count(strides) != 1) continue;
      regions.claim(
          {{id, user}, id, [&first, &second](Lowering& into) { lower_chain(into, first, second); }});
      break;
    }
  }
}

}  // namespace pumice::cuda
