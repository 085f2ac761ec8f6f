#include "targets/cuda/families/pooled_product/pooled_product.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "targets/cuda/codegen/scalar_code.h"

namespace pumice::cuda {
namespace {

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

KernelCall write_pooled_product(const PooledTiling& tiling, const View& input, const Expr& activation,
                                const ConvProblem& problem, Storage& storage) {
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
  write_function(writer, "activate", activation);
  write_reader(writer, "x", {input, 1}, 8);
  write_epilogue(writer, problem.epilogue, 4, outputs);
  write_direct_access(writer, problem.epilogue, 4);
  const auto threads = static_cast<int>(tiling.threads);
  return writer.finish("  sm80::run_pooled_product(p);", {tiling.blocks(), threads, 32 * threads});
}

}  // namespace

const Node* take_global_mean(const Graph& graph, Match& match) {
  while (match.take_before([](const Node& node) { return node.as<Reshape>() != nullptr; }) != nullptr) {
  }
  return match.take_before([&](const Node& node) { return is_global_mean(graph, node); });
}

std::optional<PooledShape> pooled_shape(const Graph& graph, const Type& images, const Node& product) {
  const Type &means = graph.type(product.inputs[0]), &weights = graph.type(product.inputs[1]),
             &result = graph.type(product.output());
  auto has_row_for_each_image = [&](const Type& type) {
    return type.shape[0] == images.shape[0] && type.count() == type.shape[0] * type.shape[1];
  };
  const auto* conv = product.as<Conv>();
  const bool is_matrix = conv != nullptr
                             ? conv->groups == 1 && conv->window.pads_begin == Shape(result.rank() - 2, 0)
                             : result.rank() == 2;
  if (!is_matrix || !has_row_for_each_image(means) || !has_row_for_each_image(result) ||
      weights.count() != images.shape[1] * result.shape[1] || images.count() == Dim(0))
    return std::nullopt;
  return PooledShape{images.shape[0],         pumice::product(std::span(images.shape).subspan(2)),
                     images.shape[1].value(), result.shape[1].value(),
                     size_of(images.element), size_of(weights.element)};
}

std::vector<Candidate> pooled_candidates(const PooledShape& shape, const View& input, const Expr& activation,
                                         const std::shared_ptr<const ConvProblem>& problem,
                                         const Storage& storage, const Target& target) {
  std::vector<Candidate> candidates;
  for (const PooledTiling& tiling : pooled_tilings(shape, storage, target)) {
    // Only a whole mean can be activated.
    if (!activation.empty() && tiling.bands > 1) continue;
    candidates.push_back(
        {.label = fmt::format("pooled product {}x{}{}", 4 * tiling.teams(), 8 * tiling.vectors,
                              tiling.bands > 1 ? fmt::format(" split {}", tiling.bands) : ""),
         .estimated_us = estimate_pooled_us(tiling, storage, target),
         .write = [=](Storage& into) {
           return write_pooled_product(tiling, input, activation, *problem, into);
         }});
  }
  return candidates;
}

}  // namespace pumice::cuda
