// The first convolution of an image, with the conversion before it and the max pool after it.
#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"
#include "ir/storage.h"
#include "passes/rewriting.h"
#include "plan/sparsity.h"
#include "targets/cuda/block/image_stem.h"
#include "targets/cuda/block/match_block.h"
#include "targets/cuda/conv/stem_kernel.h"
#include "targets/cuda/plan/product.h"
#include "targets/cuda/plan/product_input.h"

namespace pumice::cuda {
namespace {

const Rule kStem("gpu-stem",
                 "An FP16 or INT8 convolution of up to 4 channels runs in one kernel with the conversion of "
                 "its input, and "
                 "with a 2x2 or 3x3 max pool of stride 2 if its activation never falls as its input rises.");

/// The most bytes of one filter for which a wgmma stem's weights and pixels still fit shared memory.
constexpr std::int64_t kLargestStemFilter = 512;

struct StemMatch {
  const Node *conversion = nullptr, *conv = nullptr, *pool = nullptr;
  /// Of the mma.sync kernel. Hopper has another for a stem with a pool.
  std::vector<ImageStemPlan> plans;
  bool has_wgmma = false;
  /// Without either kernel, the conversion is done by the copy that folds the input.
  bool is_fused() const { return has_wgmma || !plans.empty(); }

  ValueId source() const { return (conversion != nullptr ? conversion : conv)->inputs[0]; }
  ValueId result() const { return (pool != nullptr ? pool : conv)->output(); }
};

FilterAxis stem_axis(const Graph& graph, const Node& conv, int axis) {
  const Window& window = conv.as<Conv>()->window;
  return {graph.type(conv.inputs[1]).shape[2 + axis].value(), window.strides[axis], window.dilations[axis],
          window.pads_begin[axis], window.pads_end[axis]};
}

bool has_narrow_input(const Graph& graph, const Node& node) {
  const Shape& weights = graph.type(node.inputs[1]).shape;
  if (weights.size() != 4) return false;
  ConvProblem problem;
  problem.y = stem_axis(graph, node, 0), problem.x = stem_axis(graph, node, 1);
  problem.groups = node.as<Conv>()->groups;
  return is_narrow_input(problem, weights[1].value());
}

std::optional<Decision> why_not_stem(const Lowering& lowering, const Node& conv) {
  const Graph& graph = lowering.graph();
  const Type &data = graph.type(conv.inputs[0]), &weights = graph.type(conv.inputs[1]);
  const bool is_int8 = weights.element == DataType::Int8 && data.element == DataType::Int8 &&
                       data.quantization && weights.quantization && weights.quantization->zero_point == 0 &&
                       (weights.quantization->scales.size() == 1 || weights.quantization->axis == 0);
  if (weights.element != DataType::Float16 && !is_int8)
    return kStem.declined("it does not run in FP16 or INT8");
  if (lowering.context().options.sparsity == Sparsity::Always && weights.shape[1] == Dim(4) &&
      check_two_of_four(graph, conv).value_or(Decision{}).applied)
    return kStem.declined("it is 2:4, and the kernel is dense");
  return std::nullopt;
}

std::optional<Decision> why_not_pooled(const Graph& graph, const Node& conv, const Node& pool_node) {
  const Pool& pool = *pool_node.as<Pool>();
  const Window& window = pool.window;
  const std::string name = in_quotes(pool_node.origin.name());
  const bool is_square = (pool.filter == Ints{2, 2} || pool.filter == Ints{3, 3}) &&
                         (window.pads_begin == Shape{0, 0} || window.pads_begin == Shape{1, 1});
  if (pool.reducer != Reducer::Max || !is_square || window.strides != Ints{2, 2} ||
      window.dilations != Ints{1, 1})
    return kStem.declined(fmt::format("{} is another kind of pool", name));
  if (!never_falls(conv.as<Conv>()->epilogue))
    return kStem.declined(fmt::format("its activation cannot change places with {}", name));
  const Type &sums = graph.type(conv.output()), &pooled = graph.type(pool_node.output());
  if (!same_storage(sums, pooled) && !(is_float(sums.element) && is_float(pooled.element)))
    return kStem.declined(fmt::format("{} changes the scale or the type of its result", name));
  return std::nullopt;
}

/// The node before, if it only changes the storage of floats for this convolution.
std::optional<NodeId> conversion_before(const Graph& graph, const Node& conv) {
  const std::optional<NodeId> before = graph.producer(conv.inputs[0]);
  if (!before || !is_conversion(graph, graph.node(*before)) || graph.users(conv.inputs[0]).size() != 1 ||
      graph.is_output(conv.inputs[0]))
    return std::nullopt;
  const Type &from = graph.type(graph.node(*before).inputs[0]), &to = graph.type(conv.inputs[0]);
  return to.element == graph.type(conv.inputs[1]).element && from.computed_as() == DataType::Float32 &&
                 from.element != DataType::Int32
             ? before
             : std::nullopt;
}

ImageStemShape stem_shape(const Lowering& lowering, const StemMatch& match) {
  const Graph& graph = lowering.graph();
  const Type &weights = graph.type(match.conv->inputs[1]), &result = graph.type(match.result());
  const Pool* pool = match.pool != nullptr ? match.pool->as<Pool>() : nullptr;
  Epilogue epilogue{.expr = match.conv->as<Conv>()->epilogue};
  epilogue.output.view.type = result;
  return {.channels = weights.shape[1].value(),
          .outputs = weights.shape[0].value(),
          .element_bytes = size_of(weights.element),
          .y = stem_axis(graph, *match.conv, 0),
          .x = stem_axis(graph, *match.conv, 1),
          .window = pool != nullptr ? static_cast<int>(pool->filter[0]) : 0,
          .pad = pool != nullptr ? static_cast<int>(pool->window.pads_begin[0].value()) : 0,
          .count = result.shape[0],
          .out_height = result.shape[2],
          .out_width = result.shape[3],
          .bytes = static_cast<double>(
              lowering.storage().optimum(graph.type(match.source()).bytes() + result.bytes())),
          .epilogue_instructions = epilogue.instructions()};
}

std::vector<Candidate> wgmma_stem_candidates(const Lowering& lowering, const ImageStem& image) {
  const auto stem = std::make_shared<StemProblem>(
      StemProblem{image.source, image.stored, image.conv.y, image.conv.x, image.conv});
  stem->folded_channels = fold_filter(stem->conv, image.shape.channels, image.shape.element_bytes);
  stem->window = image.shape.window, stem->pad = image.shape.pad;
  return stem_candidates(stem, lowering.storage(), lowering.target());
}

void lower_stem(Lowering& lowering, const StemMatch& match) {
  Product product(lowering, *match.conv);
  if (match.conversion != nullptr)
    lowering.absorb(product.layer(), *match.conversion, match.conversion->output());
  if (!match.is_fused()) {
    product.bind(match.source());
    return product.add_job(product.list_candidates());
  }

  const auto stem = std::make_shared<ImageStem>(ImageStem{
      stem_shape(lowering, match), lowering.view(match.source()), product.stored(), *product.problem()});
  bind_epilogue(lowering, *match.conv, match.result(), stem->conv.epilogue);
  std::vector<Candidate> candidates;
  if (match.has_wgmma) candidates = wgmma_stem_candidates(lowering, *stem);
  for (const ImageStemPlan& plan : match.plans) {
    candidates.push_back(plan.candidate);
    candidates.back().write = [stem, write = plan.write](Storage& into) { return write(stem, into); };
  }
  if (match.pool != nullptr) lowering.absorb(product.layer(), *match.pool, match.conv->output());
  product.layer().decisions.push_back(kStem.applied(
      fmt::format("only the result of {} reaches memory, from a dense kernel",
                  in_quotes((match.pool != nullptr ? match.pool : match.conv)->origin.name()))));
  product.add_job(std::move(candidates));
}

/// Lists the match's kernels, or says why it is better off without them.
std::optional<Decision> plan_stem(const Lowering& lowering, StemMatch& match) {
  const Graph& graph = lowering.graph();
  const Target& target = lowering.target();
  const Type& weights = graph.type(match.conv->inputs[1]);
  match.has_wgmma = target.has_wgmma() && match.pool != nullptr &&
                    weights.bytes().value() / weights.shape[0].value() <= kLargestStemFilter;
  match.plans = image_stem_plans(stem_shape(lowering, match), lowering.storage(), target);
  if (match.has_wgmma) return std::nullopt;
  if (match.plans.empty()) return kStem.declined("its filters are too large for the registers");

  double together = INFINITY;
  for (const ImageStemPlan& plan : match.plans) together = std::min(together, plan.candidate.estimated_us);
  // Apart, the convolution reads a folded copy, which pads its reduction to about twice the length.
  const auto source = static_cast<double>(lowering.storage().optimum(graph.type(match.source()).bytes()));
  const double apart = target.launch_us + target.memory_us(2 * source) +
                       2 * separate_kernel_us(lowering, *match.conv) +
                       (match.pool != nullptr ? separate_kernel_us(lowering, *match.pool) : 0);
  if (together <= apart) return std::nullopt;
  match.plans.clear();
  return kStem.declined(
      fmt::format("it takes {:.1f} us as one kernel and {:.1f} us apart (estimated)", together, apart));
}

void find_stem(const Lowering& lowering, NodeId id, Regions& regions) {
  const Graph& graph = lowering.graph();
  const Node& conv = graph.node(id);
  Region region{{id}, id};
  StemMatch match{.conv = &conv};
  if (const auto before = conversion_before(graph, conv); before && !regions.is_claimed(*before))
    region.nodes.push_back(*before), match.conversion = &graph.node(*before);

  std::optional<Decision> refusal = why_not_stem(lowering, conv);
  const std::optional<NodeId> after = graph.only_user(conv.output());
  if (!refusal && after && graph.node(*after).as<Pool>() != nullptr && !regions.is_claimed(*after)) {
    if (auto reason = why_not_pooled(graph, conv, graph.node(*after)))
      regions.decline(conv, std::move(*reason));
    else
      match.pool = &graph.node(*after);
  }
  if (!refusal) refusal = plan_stem(lowering, match);
  if (refusal)
    regions.decline(conv, std::move(*refusal));
  else if (after && match.pool != nullptr)
    region.nodes.push_back(*after);
  region.lower = [match](Lowering& into) { lower_stem(into, match); };
  regions.claim(std::move(region));
}

}  // namespace

void find_stems(const Lowering& lowering, Regions& regions) {
  const Graph& graph = lowering.graph();
  for (const NodeId id : graph.order()) {
    const Node& conv = graph.node(id);
    if (conv.as<Conv>() != nullptr && !regions.is_claimed(id) && is_tuned_product(lowering, conv) &&
        has_narrow_input(graph, conv))
      find_stem(lowering, id, regions);
  }
}

}  // namespace pumice::cuda
