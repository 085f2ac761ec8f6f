// mean over each image [-> reshape] -> product with constant weights -> one kernel.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/errors.h"
#include "ir/storage.h"
#include "plan/sparsity.h"
#include "targets/cuda/block/find_blocks.h"
#include "targets/cuda/block/match_block.h"
#include "targets/cuda/plan/product.h"
#include "targets/cuda/plan/shortcuts.h"

namespace pumice::cuda {
namespace {

const Rule kPooledProduct("gpu-pooled-product",
                          "A global average pool and the dense float layer that reads it run as one kernel "
                          "where the cost model finds "
                          "that faster. Each image reads the weights again, so that is at small batches.");

struct PooledMatch {
  /// From the product back to the pool.
  std::vector<NodeId> nodes;
  Dim count, pixels;
  std::int64_t channels = 0, outputs = 0;
  int input_bytes = 0, weight_bytes = 0;
};

struct PooledTiling : PooledMatch {
  std::int64_t threads = 0, vectors = 0;

  std::int64_t teams() const { return threads / vectors; }
  std::int64_t slices() const { return ceil_div(channels, 8 * vectors); }
  std::int64_t groups() const { return ceil_div(outputs, 4 * teams()); }
  Dim blocks() const { return count * (groups() * slices()); }
};

bool is_global_mean(const Graph& graph, const Node& node) {
  if (node.inputs.empty()) return false;
  const Shape& input = graph.type(node.inputs[0]).shape;
  if (input.size() < 3 || !input[1].is_static()) return false;
  if (const auto* reduce = node.as<Reduce>())
    return reduce->reducer == Reducer::Mean && reduce->axes.size() == input.size() - 2 &&
           reduce->axes[0] == 2;
  const auto* pool = node.as<Pool>();
  if (pool == nullptr || pool->reducer != Reducer::Mean) return false;
  for (std::size_t axis = 0; axis < pool->filter.size(); ++axis)
    if (input[2 + axis] != Dim(pool->filter[axis]) || pool->window.dilations[axis] != 1 ||
        pool->window.pads_begin[axis] != Dim(0) || graph.type(node.output()).shape[2 + axis] != Dim(1))
      return false;
  return true;
}

std::optional<PooledMatch> match_pooled_product(const Lowering& lowering, const Regions& regions, NodeId id) {
  const Graph& graph = lowering.graph();
  const Node& product = graph.node(id);
  if (regions.is_claimed(id) || !is_tuned_product(lowering, product) || match_shortcut(graph, product))
    return std::nullopt;
  const Type &means = graph.type(product.inputs[0]), &weights = graph.type(product.inputs[1]),
             &result = graph.type(product.output());
  PooledMatch match{.nodes = {id}};
  do {
    const auto before = private_producer(graph, regions, graph.node(match.nodes.back()).inputs[0]);
    if (!before) return std::nullopt;
    match.nodes.push_back(*before);
  } while (graph.node(match.nodes.back()).as<Reshape>() != nullptr);
  const Node& pool = graph.node(match.nodes.back());
  if (!is_global_mean(graph, pool)) return std::nullopt;

  const Type& input = graph.type(pool.inputs[0]);
  auto has_row_for_each_image = [&](const Type& type) {
    return type.shape[0] == input.shape[0] && type.count() == type.shape[0] * type.shape[1];
  };
  const auto* conv = product.as<Conv>();
  const bool is_matrix = conv != nullptr
                             ? conv->groups == 1 && conv->window.pads_begin == Shape(result.rank() - 2, 0)
                             : result.rank() == 2;
  if (!is_matrix || !has_row_for_each_image(means) || !has_row_for_each_image(result) ||
      weights.count() != input.shape[1] * result.shape[1] || input.count() == Dim(0))
    return std::nullopt;
  match.count = input.shape[0], match.pixels = pumice::product(std::span(input.shape).subspan(2));
  match.channels = input.shape[1].value(), match.outputs = result.shape[1].value();
  match.input_bytes = size_of(input.element), match.weight_bytes = size_of(weights.element);
  return match;
}

std::optional<std::string> pooled_obstacle(const Lowering& lowering, const PooledMatch& match) {
  const Graph& graph = lowering.graph();
  const Node& product = graph.node(match.nodes.front());
  auto is_plain = [&](ValueId value) {
    const DataType element = graph.type(value).element;
    return element == DataType::Float16 || element == DataType::Float32;
  };
  auto passes_floats = [&](NodeId node) { return is_plain(graph.node(node).output()); };
  if (!is_plain(product.inputs[1]) || !std::all_of(match.nodes.begin() + 1, match.nodes.end(), passes_floats))
    return "its weights or its means are not stored as FP16 or FP32";
  if (lowering.context().options.sparsity != Sparsity::Off &&
      check_two_of_four(graph, product).value_or(Decision{}).applied)
    return "its weights are 2:4, and the kernel is dense";
  if (lowering.storage().most(match.count * match.pixels) > INT32_MAX)
    return "it may pool more than 2^31 pixels";
  return std::nullopt;
}

double estimate_pooled_us(const PooledTiling& tiling, const Storage& storage, const Target& target) {
  constexpr double kLoadCycles = 600, kSliceCycles = 3300, kBytesPerCycle = 40;
  const auto pixels = static_cast<double>(storage.optimum(tiling.pixels)),
             teams = static_cast<double>(tiling.teams());
  const double each =
      std::ceil(static_cast<double>(storage.optimum(tiling.blocks())) / target.multiprocessors);
  const double bytes = 8.0 * static_cast<double>(tiling.vectors) *
                       (pixels * tiling.input_bytes + 4 * teams * tiling.weight_bytes);
  const double alone =
      kLoadCycles * (1 + std::ceil(pixels / teams / 4)) + (tiling.slices() > 1 ? kSliceCycles : 0);
  const double rounds = std::ceil(each * static_cast<double>(tiling.threads) / 1024);
  const auto weights = static_cast<double>(tiling.channels * tiling.outputs * tiling.weight_bytes);
  return target.launch_us +
         std::hypot(target.microseconds(std::hypot(rounds * alone, each * bytes / kBytesPerCycle)),
                    target.memory_us(weights));
}

std::vector<PooledTiling> pooled_tilings(const PooledMatch& match, const Storage& storage) {
  const auto widest = std::min<std::int64_t>(
      static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(match.channels, 8))), 32);
  std::vector<PooledTiling> tilings;
  for (const std::int64_t threads : {256, 512})
    for (const std::int64_t vectors : {widest, widest / 2}) {
      const PooledTiling tiling{match, threads, vectors};
      // Each member of a team loads one slice's sums.
      if (vectors > 0 && tiling.slices() <= vectors &&
          (tiling.slices() == 1 || storage.most(match.count) * tiling.groups() <= kStateCounters))
        tilings.push_back(tiling);
    }
  return tilings;
}

KernelCall write_pooled_product(const PooledTiling& tiling, const View& input, const ConvProblem& problem,
                                Storage& storage) {
  const std::int64_t outputs = 4 * tiling.teams() * tiling.groups();
  KernelWriter writer(storage, "sm80/pooled_product.cuh", KernelWriter::Sizes::CompiledIn);
  writer.constant("kThreads", tiling.threads);
  writer.constant("kVectors", tiling.vectors);
  writer.constant("kSlices", tiling.slices());
  writer.constant("kGroups", tiling.groups());
  writer.integer("pixels", tiling.pixels);
  writer.integer("channels", tiling.channels);
  writer.alias("Weight", tiling.weight_bytes == 2 ? "Half" : "float");
  writer.pointer("weights", "const Weight", storage.add_constant([=, filter = problem.filter] {
    const std::int64_t row = tiling.channels * tiling.weight_bytes,
                       pitch = 8 * tiling.vectors * tiling.slices() * tiling.weight_bytes;
    Bytes padded(outputs * pitch);
    for (std::int64_t output = 0; output < tiling.outputs; ++output)
      std::memcpy(padded.data() + output * pitch, filter->rows().data() + output * row, row);
    return padded;
  }));
  if (tiling.slices() > 1) {
    writer.pointer("arrivals", "u32", {.space = Place::Space::State, .offset = kStateCounterOffset});
    writer.pointer("partial_sums", "Words<4>",
                   storage.add_scratch("partial sums", tiling.blocks() * (tiling.teams() * kVectorBytes)));
  }
  write_reader(writer, "x", {input, 1}, 8);
  write_epilogue(writer, problem.epilogue, 4, outputs);
  write_direct_access(writer, problem.epilogue, 4);
  const auto threads = static_cast<int>(tiling.threads);
  return writer.finish("  sm80::run_pooled_product(p);", {tiling.blocks(), threads, 32 * threads});
}

void lower_pooled_product(Lowering& lowering, const PooledMatch& match, const Decision& decision) {
  const Graph& graph = lowering.graph();
  const Node& node = graph.node(match.nodes.front());
  Product product(lowering, node);
  const View input = lowering.view(graph.node(match.nodes.back()).inputs[0]);
  bind_epilogue(lowering, node, node.output(), product.problem()->epilogue);
  Layer& layer = product.layer();
  const std::vector<LayerTensor> outputs = layer.outputs;
  for (const NodeId before : std::span(match.nodes).subspan(1))
    lowering.absorb(layer, graph.node(before), graph.node(before).output());
  layer.outputs = outputs;
  // Its products are true FP32 whatever was asked.
  if (match.weight_bytes == 4) layer.precision = "fp32";
  layer.decisions.push_back(decision);

  std::vector<Candidate> candidates;
  for (const PooledTiling& tiling : pooled_tilings(match, lowering.storage()))
    candidates.push_back(
        {.label = fmt::format("pooled product {}x{}", 4 * tiling.teams(), 8 * tiling.vectors),
         .estimated_us = estimate_pooled_us(tiling, lowering.storage(), lowering.target()),
         .write = [=, problem = product.problem()](Storage& into) {
           return write_pooled_product(tiling, input, *problem, into);
         }});
  product.add_job(std::move(candidates));
}

/// Claims the nodes, or says why not.
std::optional<std::string> try_pooled_product(const Lowering& lowering, const PooledMatch& match,
                                              Regions& regions) {
  if (auto obstacle = pooled_obstacle(lowering, match)) return obstacle;
  const Graph& graph = lowering.graph();
  double together = INFINITY;
  for (const PooledTiling& tiling : pooled_tilings(match, lowering.storage()))
    together = std::min(together, estimate_pooled_us(tiling, lowering.storage(), lowering.target()));
  if (std::isinf(together)) return "it has too many channels or images";
  const double apart = separate_kernel_us(lowering, graph.node(match.nodes.front())) +
                       separate_kernel_us(lowering, graph.node(match.nodes.back()));
  const std::string both = fmt::format(
      "with its pool it takes {:.1f} us as one kernel and {:.1f} us as two (estimated)", together, apart);
  if (together > apart) return both;
  regions.claim({match.nodes, match.nodes.front(),
                 [=](Lowering& into) { lower_pooled_product(into, match, kPooledProduct.applied(both)); }});
  return std::nullopt;
}

}  // namespace

void find_pooled_products(const Lowering& lowering, Regions& regions) {
  for (const NodeId id : lowering.graph().order())
    if (const std::optional<PooledMatch> match = match_pooled_product(lowering, regions, id))
      if (std::optional<std::string> refusal = try_pooled_product(lowering, *match, regions))
        regions.decline(lowering.graph().node(id), kPooledProduct.declined(std::move(*refusal)));
}

}  // namespace pumice::cuda
