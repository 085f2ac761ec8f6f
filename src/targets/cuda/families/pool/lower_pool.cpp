// Max pools, on kernels/generic/pool.cuh.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

#include "ir/storage.h"
#include "targets/cuda/codegen/matrix_access.h"
#include "targets/cuda/codegen/scalar_code.h"
#include "targets/cuda/lowering/lowering.h"

namespace pumice::cuda {
namespace {

const Rule kPackedMaxPool(
    "gpu-max-pool",
    "A two-dimensional max pool of FP16 or INT8 that lies channels last compares 16 bytes of stored elements "
    "at a time. Any other runs in a generated kernel, which is slower.");

/// What a thread's registers hold, and the rows of 32 vectors that any GPU gives a block.
constexpr std::int64_t kMostPatchVectors = 25, kMostPooledRows = 96;

struct PoolProblem {
  Pool pool;
  View input, output;

  int lanes() const { return kVectorBytes / input.element_bytes(); }
  Dim vectors() const { return ceil_div(input.type.shape[1], Dim(lanes())); }
  /// The input positions that `outputs` neighbouring results span.
  std::int64_t span(int axis, std::int64_t outputs) const {
    return (outputs - 1) * pool.window.strides[axis] + (pool.filter[axis] - 1) * pool.window.dilations[axis] +
           1;
  }
};

struct PoolTiling {
  bool is_separable = false;
  std::array<std::int64_t, 2> outputs{};
};

/// Whether the lowest code may stand for the padding: no window holds only that, or it is stored as it is.
bool padding_can_be_a_code(const PoolProblem& problem, const Storage& storage) {
  if (problem.input.type.element != DataType::Int8 || same_storage(problem.input.type, problem.output.type))
    return true;
  const Window& window = problem.pool.window;
  for (int axis = 0; axis < 2; ++axis)
    if (window.dilations[axis] != 1 ||
        storage.most(max(window.pads_begin[axis], window.pads_end[axis] + problem.pool.overhang[axis])) >=
            problem.pool.filter[axis])
      return false;
  return true;
}

std::optional<std::string> why_not_packed(const View& input, const Storage& storage) {
  const Type& type = input.type;
  if (input.rank() != 4) return fmt::format("it has {} spatial axes", input.rank() - 2);
  if (type.element != DataType::Float16 && type.element != DataType::Int8)
    return fmt::format("its input is stored as {}", name_of(type.element));
  if (type.quantization && (type.quantization->scales.size() != 1 || type.quantization->scales[0] <= 0))
    return "its input does not have one positive scale";
  if (input.strides[1] != Dim(1) || !input.is_vector_axis(1, kVectorBytes))
    return "its input does not lie channels last";
  if (index_type(storage, std::span(&input, 1)) != "int") return "its input spans more than 2^31 elements";
  return std::nullopt;
}

void write_pool_axis(KernelWriter& writer, const PoolProblem& problem, int axis, std::int64_t tile) {
  const char upper = "YX"[axis], lower = "yx"[axis];
  writer.constant(fmt::format("kTaps{}", upper), problem.pool.filter[axis]);
  writer.constant(fmt::format("kStride{}", upper), problem.pool.window.strides[axis]);
  writer.constant(fmt::format("kDilation{}", upper), problem.pool.window.dilations[axis]);
  writer.constant(fmt::format("kTile{}", upper), tile);
  writer.integer(fmt::format("pad_{}", lower), problem.pool.window.pads_begin[axis]);
  writer.integer(fmt::format("size_{}", lower), problem.input.type.shape[2 + axis]);
  writer.integer(fmt::format("pitch_{}", lower), problem.input.strides[2 + axis]);
  writer.integer(fmt::format("outputs_{}", lower), problem.output.type.shape[2 + axis]);
  writer.divisor(fmt::format("tiles_{}", lower), ceil_div(problem.output.type.shape[2 + axis], Dim(tile)));
}

/// Decoding keeps the order of the codes, so it can wait until the largest is known.
void write_pool_result(KernelWriter& writer, const PoolProblem& problem) {
  const Type& type = problem.input.type;
  write_writer(writer, "y", {problem.output, 1}, problem.lanes());
  const std::string body =
      same_storage(type, problem.output.type)
          ? "store_y(largest, pixel, channel, count);"
          : fmt::format(
                "{} values[{}];\n    _Pragma(\"unroll\") for (int l = 0; l < {}; ++l) values[l] = {};\n"
                "    write_y(values, pixel, channel, count);",
                device_type(type.computed_as()), problem.lanes(), problem.lanes(),
                decode_code(type, "largest", "l"));
  writer.member(fmt::format(
      "DEVICE void finish(const Packed<Element, {}>& largest, u32 pixel, int channel, int count) const {{\n"
      "    {}\n  }}",
      problem.lanes(), body));
}

Dim pool_tiles(const PoolProblem& problem, const PoolTiling& tiling) {
  const Shape& shape = problem.output.type.shape;
  return shape[0] * ceil_div(shape[2], Dim(tiling.outputs[0])) * ceil_div(shape[3], Dim(tiling.outputs[1]));
}

KernelCall write_pool(const PoolProblem& problem, const PoolTiling& tiling, Storage& storage) {
  const Dim channel_tiles =
      ceil_div(problem.vectors(), Dim(tiling.is_separable ? 32 / tiling.outputs[1] : 1));
  KernelWriter writer(storage, "generic/pool.cuh");
  writer.alias("Element", device_type(problem.input.type.element));
  writer.pointer("x", "const Element", problem.input.place);
  writer.integer("images", problem.input.type.shape[0]);
  writer.integer("image_pitch", problem.input.strides[0]);
  writer.integer("channels", problem.input.type.shape[1]);
  writer.divisor("channel_tiles", channel_tiles);
  for (int axis = 0; axis < 2; ++axis) write_pool_axis(writer, problem, axis, tiling.outputs[axis]);
  write_pool_result(writer, problem);

  const Dim tiles = pool_tiles(problem, tiling) * channel_tiles;
  if (!tiling.is_separable)
    return writer.finish("  pool_patches(p);", {ceil_div(tiles, Dim(128)), 128, 0, 1});
  const auto rows = static_cast<int>(problem.span(0, tiling.outputs[0]));
  return writer.finish("  pool_separably(p);", {tiles, 32 * std::min(rows, 16), rows * 32 * kVectorBytes, 1});
}

std::vector<PoolTiling> pool_tilings(const PoolProblem& problem, const Storage& storage) {
  std::vector<PoolTiling> tilings;
  const bool overlaps = problem.span(0, 2) < 2 * problem.span(0, 1);
  // Wider patches measure slower: they share more loads, but fewer threads fit.
  for (const std::int64_t down : {1, 2})
    if ((down == 1 || overlaps) && problem.span(0, down) * problem.span(1, 1) <= kMostPatchVectors)
      tilings.push_back({false, {down, 1}});
  if (!tilings.empty() && problem.pool.filter[0] * problem.pool.filter[1] <= 9) return tilings;

  const std::int64_t height = std::max<std::int64_t>(storage.optimum(problem.output.type.shape[2]), 1);
  std::int64_t down = ceil_div(height, ceil_div(height, 32));
  while (down > 1 && problem.span(0, down) > kMostPooledRows) down = ceil_div(down, 2);
  const auto vectors =
      static_cast<std::uint64_t>(std::min<std::int64_t>(storage.optimum(problem.vectors()), 8));
  if (problem.span(0, down) <= kMostPooledRows)
    tilings.push_back({true, {down, static_cast<std::int64_t>(32 / std::bit_ceil(vectors))}});
  return tilings;
}

Candidate pool_candidate(const PoolProblem& problem, const PoolTiling& tiling, const Storage& storage,
                         const Target& target) {
  // A multiprocessor's cache gives about four vectors in a cycle.
  constexpr double kVectorsInCycle = 4;
  const auto [down, across] = tiling.outputs;
  const std::int64_t tile_loads =
      tiling.is_separable
          ? across * (problem.span(0, down) * problem.pool.filter[1] + down * problem.pool.filter[0])
          : problem.span(0, down) * problem.span(1, across);
  const auto loads =
      static_cast<double>(storage.optimum(pool_tiles(problem, tiling) * problem.vectors()) * tile_loads);
  const auto bytes =
      static_cast<double>(storage.optimum(problem.input.type.bytes() + problem.output.type.bytes()));
  return {
      .label = fmt::format("max pool {} {}x{}", tiling.is_separable ? "separable" : "patch", down, across),
      .estimated_us = target.time_us(
          {.bytes = bytes,
           .serial_cycles = 2 * target.load_cycles + loads / kVectorsInCycle / target.multiprocessors}),
      .write = [=](Storage& to) { return write_pool(problem, tiling, to); }};
}

}  // namespace

void lower_pool(Lowering& lowering, const Node& node) {
  const Pool& pool = *node.as<Pool>();
  if (pool.reducer != Reducer::Max) return lowering.lower_as_loops(node);
  auto decline = [&](const std::string& why) { lowering.lower_as_loops(node, kPackedMaxPool.declined(why)); };
  const Storage& storage = lowering.storage();
  const View input = lowering.view(node.inputs[0]);
  if (const auto why = why_not_packed(input, storage)) return decline(*why);

  const PoolProblem problem{pool, input, lowering.write(node.output(), Layout::channels_last(4))};
  if (problem.output.strides[1] != Dim(1)) return decline("its result does not lie channels last");
  if (storage.most(problem.output.type.count()) > INT32_MAX / 4)
    return decline("it has more than 2^29 results");
  if (!padding_can_be_a_code(problem, storage))
    return decline("a window may hold only padding, and its result is stored in another way than its input");
  std::vector<Candidate> candidates;
  for (const PoolTiling& tiling : pool_tilings(problem, storage))
    candidates.push_back(pool_candidate(problem, tiling, storage, lowering.target()));
  if (candidates.empty()) return decline(fmt::format("its window spans more than {} rows", kMostPooledRows));
  lowering.add_job(lowering.layer_of(node), std::move(candidates));
  lowering.set_plain([&] { lowering.lower_as_loops(node); });
}

}  // namespace pumice::cuda
