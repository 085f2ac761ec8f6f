// The first convolution of an image, with the conversion before it and, on Hopper, the max pool after it.
#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "ir/storage.h"
#include "passes/rewriting.h"
#include "targets/cuda/conv/stem_kernel.h"
#include "targets/cuda/plan/product.h"
#include "targets/cuda/plan/product_input.h"

namespace pumice::cuda {
namespace {

const Rule kStem(
    "gpu-stem",
    "On Hopper, an FP16 or INT8 convolution of up to 4 channels runs in one kernel with the conversion of "
    "its "
    "input and with a 2x2 or 3x3 max pool of stride 2, if its activation never falls as its input rises.");

/// The most bytes of one filter for which a stem's weights and pixels still fit shared memory.
constexpr std::int64_t kLargestStemFilter = 512;

bool has_narrow_input(const Graph& graph, const Node& node) {
  const Shape& weights = graph.type(node.inputs[1]).shape;
  if (weights.size() != 4) return false;
  const Conv& conv = *node.as<Conv>();
  auto axis = [&](int i) {
    return FilterAxis{weights[2 + i].value(), conv.window.strides[i], conv.window.dilations[i]};
  };
  ConvProblem problem;
  problem.y = axis(0), problem.x = axis(1), problem.groups = conv.groups;
  return is_narrow_input(problem, weights[1].value());
}

std::optional<Decision> why_not_stem(const Graph& graph, const Node& conv, const Node& pool_node) {
  const Pool& pool = *pool_node.as<Pool>();
  const Window& window = pool.window;
  const Type &data = graph.type(conv.inputs[0]), &weights = graph.type(conv.inputs[1]);
  const std::string name = in_quotes(pool_node.origin.name());
  const bool is_square = (pool.filter == Ints{2, 2} || pool.filter == Ints{3, 3}) &&
                         (window.pads_begin == Shape{0, 0} || window.pads_begin == Shape{1, 1});
  if (pool.reducer != Reducer::Max || !is_square || window.strides != Ints{2, 2} ||
      window.dilations != Ints{1, 1})
    return kStem.declined(fmt::format("{} is another kind of pool", name));
  if (weights.element != DataType::Float16 &&
      (weights.element != DataType::Int8 || data.element != DataType::Int8))
    return kStem.declined(fmt::format("its weights are {}", name_of(weights.element)));
  if (weights.bytes().value() / weights.shape[0].value() > kLargestStemFilter)
    return kStem.declined("its filter is too large for shared memory");
  if (!never_falls(conv.as<Conv>()->epilogue))
    return kStem.declined(fmt::format("its activation cannot change places with {}", name));
  if (!same_storage(graph.type(conv.output()), graph.type(pool_node.output())))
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

void lower_stem(Lowering& lowering, const Node* conversion, const Node& conv, const Node* pool) {
  const ValueId source = (conversion != nullptr ? *conversion : conv).inputs[0];
  Product product(lowering, conv);
  if (conversion != nullptr) lowering.absorb(product.layer(), *conversion, conversion->output());
  if (pool == nullptr) {
    product.bind(source);
    return product.add_job(product.list_candidates());
  }

  const auto stem =
      std::make_shared<StemProblem>(StemProblem{lowering.view(source), product.stored(), product.problem()->y,
                                                product.problem()->x, *product.problem()});
  stem->folded_channels =
      fold_filter(stem->conv, stem->source.type.shape[1].value(), size_of(stem->stored.element));
  stem->conv.epilogue.output = MatrixView(lowering.write(pool->output(), Layout::channels_last(4)), 1);
  stem->window = static_cast<int>(pool->as<Pool>()->filter[0]);
  stem->pad = static_cast<int>(pool->as<Pool>()->window.pads_begin[0].value());
  lowering.absorb(product.layer(), *pool, conv.output());
  product.layer().decisions.push_back(kStem.applied(fmt::format(
      "only the result of {} reaches memory, from a dense kernel", in_quotes(pool->origin.name()))));
  product.add_job(stem_candidates(stem, lowering.storage(), lowering.target()));
}

}  // namespace

void find_stems(const Lowering& lowering, Regions& regions) {
  const Graph& graph = lowering.graph();
  for (const NodeId id : graph.order()) {
    const Node& conv = graph.node(id);
    if (conv.as<Conv>() == nullptr || regions.is_claimed(id) || !is_tuned_product(lowering, conv) ||
        !has_narrow_input(graph, conv))
      continue;
    Region region{{id}, id};
    const Node *conversion = nullptr, *pool = nullptr;
    if (const auto before = conversion_before(graph, conv); before && !regions.is_claimed(*before))
      region.nodes.push_back(*before), conversion = &graph.node(*before);
    const std::optional<NodeId> after = graph.only_user(conv.output());
    if (after && graph.node(*after).as<Pool>() != nullptr && lowering.target().has_wgmma() &&
        !regions.is_claimed(*after)) {
      if (auto reason = why_not_stem(graph, conv, graph.node(*after)))
        regions.decline(conv, std::move(*reason));
      else
        region.nodes.push_back(*after), pool = &graph.node(*after);
    }
    region.lower = [conversion, &conv, pool](Lowering& into) { lower_stem(into, conversion, conv, pool); };
    if (region.nodes.size() > 1) regions.claim(std::move(region));
  }
}

}  // namespace pumice::cuda
