// mean over each image [-> reshape] -> product with constant weights -> one kernel.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/reversed.h"
#include "targets/cuda/families/product/product.h"
#include "targets/cuda/lowering/match.h"

namespace pumice::cuda {
namespace {

const Rule kPooledProduct(
    "gpu-pooled-product",
    "A global average pool and the dense float layer that reads it run as one kernel where that is "
    "faster. Each image reads the weights again, so that is at small batches.");

struct PooledShape {
  Dim count, pixels;
  std::int64_t channels = 0, outputs = 0;
  int input_bytes = 0, weight_bytes = 0;
};

struct PooledTiling : PooledShape {
  std::int64_t threads = 0, vectors = 0, bands = 1;

  std::int64_t teams() const { return threads / vectors; }
  std::int64_t slices() const { return ceil_div(channels, 8 * vectors); }
  std::int64_t groups() const { return ceil_div(outputs, 4 * teams()); }
  std::int64_t parts() const { return slices() * bands; }
  Dim blocks() const { return count * (groups() * parts()); }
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

/// Nothing unless the product takes each image's means as one row.
std::optional<PooledShape> pooled_shape(const Graph& graph, const Node& pool, const Node& product) {
  const Type &means = graph.type(product.inputs[0]), &weights = graph.type(product.inputs[1]),
             &result = graph.type(product.output());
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
  return PooledShape{input.shape[0],         pumice::product(std::span(input.shape).subspan(2)),
                     input.shape[1].value(), result.shape[1].value(),
                     size_of(input.element), size_of(weights.element)};
}

double estimate_pooled_us(const PooledTiling& tiling, const Storage& storage, const Target& target) {
  constexpr double kSliceCycles = 3300;
  const auto pixels = static_cast<double>(ceil_div(storage.optimum(tiling.pixels), tiling.bands)),
             teams = static_cast<double>(tiling.teams());
  const double each =
      std::ceil(static_cast<double>(storage.optimum(tiling.blocks())) / target.multiprocessors);
  const double bytes = 8.0 * static_cast<double>(tiling.vectors) *
                       (pixels * tiling.input_bytes + 4 * teams * tiling.weight_bytes);
  const double alone = 0.8 * target.load_cycles * (1 + std::ceil(pixels / teams / 4)) +
                       (tiling.parts() > 1 ? kSliceCycles : 0);
  const double rounds = std::ceil(each * static_cast<double>(tiling.threads) / 1024);
  const auto weights = static_cast<double>(tiling.channels * tiling.outputs * tiling.weight_bytes);
  const auto images = static_cast<double>(storage.optimum(tiling.count * tiling.pixels) * tiling.channels *
                                          tiling.input_bytes);
  return target.time_us(
      {std::hypot(rounds * alone, each * bytes / target.load_rate), weights + images, Work::Overlap::Most});
}

std::vector<PooledTiling> pooled_tilings(const PooledShape& shape, const Storage& storage,
                                         const Target& target) {
  constexpr std::int64_t kMostBands = 32, kPixelsAtOnce = 4;
  const auto widest = std::min<std::int64_t>(
      static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(shape.channels, 8))), 32);
  std::vector<PooledTiling> tilings;
  for (const std::int64_t threads : {256, 512})
    for (const std::int64_t vectors : {widest, widest / 2}) {
      PooledTiling tiling{shape, threads, vectors};
      if (vectors == 0 || tiling.slices() > vectors) continue;
      const bool has_counters = storage.most(shape.count) * tiling.groups() <= kStateCounters;
      if (tiling.slices() == 1 || has_counters) tilings.push_back(tiling);
      // A few large images would leave most of the GPU idle.
      tiling.bands = std::min({kMostBands,
                               std::int64_t{2} * target.multiprocessors /
                                   std::max<std::int64_t>(storage.optimum(tiling.blocks()), 1),
                               storage.optimum(shape.pixels) / (kPixelsAtOnce * tiling.teams())});
      if (tiling.bands > 1 && has_counters) tilings.push_back(tiling);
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
  writer.constant("kBands", tiling.bands);
  writer.constant("kGroups", tiling.groups());
  writer.integer("pixels", tiling.pixels);
  writer.integer("channels", tiling.channels);
  writer.alias("Weight", device_type(type_of(problem.arithmetic).element));
  writer.pointer("weights", "const Weight", storage.add_constant([=, filter = problem.filter] {
    const std::int64_t row = tiling.channels * tiling.weight_bytes,
                       pitch = 8 * tiling.vectors * tiling.slices() * tiling.weight_bytes;
    Bytes padded(outputs * pitch);
    for (std::int64_t output = 0; output < tiling.outputs; ++output)
      std::memcpy(padded.data() + output * pitch, filter->rows().data() + output * row, row);
    return padded;
  }));
  if (tiling.parts() > 1) {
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

  std::vector<Candidate> candidates;
  for (const PooledTiling& tiling : pooled_tilings(shape, lowering.storage(), lowering.target()))
    candidates.push_back(
        {.label = fmt::format("pooled product {}x{}{}", 4 * tiling.teams(), 8 * tiling.vectors,
                              tiling.bands > 1 ? fmt::format(" split {}", tiling.bands) : ""),
         .estimated_us = estimate_pooled_us(tiling, lowering.storage(), lowering.target()),
         .write = [=, problem = product.problem()](Storage& into) {
           return write_pooled_product(tiling, input, *problem, into);
         }});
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
    while (match.take_before([](const Node& node) { return node.as<Reshape>() != nullptr; }) != nullptr) {
    }
    const Node* pool = match.take_before([&](const Node& node) { return is_global_mean(graph, node); });
    if (const auto shape = pool != nullptr ? pooled_shape(graph, *pool, graph.node(id)) : std::nullopt)
      match.propose(lowering, kPooledProduct, id,
                    [&] { return lower_pooled_product(lowering, match, *shape); });
  }
}

}  // namespace pumice::cuda
