// The candidates of kernels/sm80/conv.cuh, their modelled times, and their arguments.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "targets/cuda/families/mma_sync/mma_sync_tiling.h"

namespace pumice::cuda {
namespace {

int rows_of_each_loader(const MmaSyncTiling& tiling) {
  return static_cast<int>(
      ceil_div(std::int64_t{tiling.tile_pixels()} * tiling.row_bytes / kVectorBytes, tiling.threads()));
}

/// The pixels whose operands a thread loads before it stores any.
int mma_sync_batch_pixels(const ConvProblem& problem, const MmaSyncTiling& tiling) {
  int pixels = tiling.warp_pixels / 4;
  while (pixels > 2 && pixels * problem.epilogue.operand_words(tiling.lanes) > 32) pixels /= 2;
  return pixels;
}

int mma_sync_resident_blocks(const ConvProblem& problem, const MmaSyncTiling& tiling, const Target& target) {
  const int sums = tiling.lanes * tiling.warp_pixels / 4;
  const int in_loop = 4 * tiling.lanes +
                      rows_of_each_loader(tiling) * (problem.scaling          ? 7
                                                     : problem.is_pointwise() ? 2
                                                                              : 4) +
                      (problem.shortcut ? 16 : 0);
  const int at_end = mma_sync_batch_pixels(problem, tiling) * problem.epilogue.operand_words(tiling.lanes) +
                     tiling.lanes * static_cast<int>(2 + 2 * problem.epilogue.channel_operands.size());
  const int registers = sums + std::max(in_loop, at_end) + 56 + (tiling.splits > 1 ? 16 : 0);
  const int shared = tiling.stages * tiling.stage_bytes(problem.input.element_bytes());
  return std::max(1, std::min({65536 / registers / tiling.threads(), target.blocks_by_shared(shared),
                               target.resident_threads / tiling.threads()}));
}

Dim mma_sync_tiles(const ConvProblem& problem, const MmaSyncTiling& tiling) {
  return ceil_div(problem.pixels(), Dim(tiling.tile_pixels())) * tiling.channel_tiles(problem);
}

double mma_sync_rate(const ConvProblem& problem, bool sparse, const Target& target) {
  const Instruction* instruction = target.find(Issuer::Warp, problem.arithmetic, sparse);
  return instruction != nullptr ? target.rate(*instruction) : target.fp32_rate * 0.8;
}

double estimate_mma_sync_us(const ConvProblem& problem, const MmaSyncTiling& tiling, const Storage& storage,
                            const Target& target) {
  const int size = problem.input.element_bytes(), warps = tiling.threads() / 32;
  const double results = tiling.tile_channels() * tiling.tile_pixels(), stage = tiling.stage_bytes(size);
  const double steps = std::ceil(static_cast<double>(tiling.steps(problem)) / tiling.splits);
  const double read =
      warps * (tiling.warp_weight_bytes(size) + tiling.warp_pixels * 64.0) * tiling.row_bytes / 64;
  const double addresses = warps *
                           (rows_of_each_loader(tiling) * (problem.scaling          ? 16
                                                           : problem.is_pointwise() ? 3
                                                                                    : 8) +
                            40) /
                           4.0;
  const double unpacking = tiling.code_bits > 0 ? warps * tiling.lanes * tiling.row_bytes / 64.0 * 18 / 4 : 0;
  const double step =
      std::max({results * tiling.row_bytes / size / mma_sync_rate(problem, tiling.sparse, target),
                (read + stage) / target.shared_rate, stage / target.async_copy_rate}) +
      addresses + unpacking;
  const double finish = results * (problem.epilogue.instructions() + 1) / 128 +
                        (tiling.splits > 1 ? 4 * results * (1 + tiling.splits) / target.async_copy_rate : 0);
  // What one block cannot overlap by itself, the others on its multiprocessor can.
  const double alone = steps * std::max(step + (problem.scaling ? target.load_cycles / 2 : 120),
                                        target.load_cycles / (tiling.stages - 1)) +
                       finish + target.load_cycles * (problem.epilogue.operands.empty() ? 2 : 3) +
                       (tiling.splits > 1 ? 3 * target.load_cycles : 0);
  const double each = std::ceil(static_cast<double>(storage.optimum(mma_sync_tiles(problem, tiling))) *
                                tiling.splits / target.multiprocessors);
  const double together = std::min<double>(each, mma_sync_resident_blocks(problem, tiling, target));
  const double cycles =
      each / std::max(together, 1.0) * std::hypot(alone, (together - 1) * (steps * step + finish) * 1.25);
  // A slab's scale and offset take a bit for each weight.
  const double saved_bytes =
      tiling.code_bits > 0
          ? static_cast<double>(problem.out_channels() * problem.input.channels) * (15 - tiling.code_bits) / 8
          : 0;
  return target.time_us(
      {cycles, problem.traffic_bytes(storage, tiling.sparse) - saved_bytes, Work::Overlap::Most});
}

void write_mma_sync_input(KernelWriter& writer, const ConvProblem& problem, const MmaSyncTiling& tiling) {
  auto in_chunks = [](const Dim& bytes) { return floor_div(bytes, Dim(kVectorBytes)); };
  const Images& input = problem.input;
  writer.pointer("input", "const Words<4>", input.place);
  writer.integer("pixels", problem.pixels());
  writer.integer("height", input.height);
  writer.integer("width", input.width);
  writer.integer("channel_bytes", input.channels * input.element_bytes());
  writer.integer("image_pitch", in_chunks(input.image_pitch));
  writer.integer("row_pitch", in_chunks(input.row_pitch));
  writer.integer("pixel_pitch", in_chunks(input.pixel_pitch));
  writer.integer("taps", problem.taps());
  writer.divisor("tap_chunks", tiling.tap_chunks(problem));
  if (const std::optional<InputScaling>& scaling = problem.scaling) {
    constexpr int kLanes = kVectorBytes / 2;
    write_reader(writer, "factor", scaling->factor, kLanes);
    if (scaling->offset) write_reader(writer, "offset", *scaling->offset, kLanes);
  }
  if (const auto& shortcut = problem.shortcut) {
    writer.pointer("shortcut", "const Words<4>", shortcut->input.place);
    writer.integer("main_steps", tiling.main_steps(problem));
    writer.integer("shortcut_channel_bytes", shortcut->input.channels * input.element_bytes());
    writer.integer("shortcut_image_pitch", in_chunks(shortcut->input.image_pitch));
    writer.integer("shortcut_row_pitch", in_chunks(shortcut->input.row_pitch) * shortcut->stride_y);
    writer.integer("shortcut_pixel_pitch", in_chunks(shortcut->input.pixel_pitch) * shortcut->stride_x);
  }
}

KernelCall write_mma_sync(const std::shared_ptr<const ConvProblem>& shared, const MmaSyncTiling& tiling,
                          const Target& target, Storage& storage) {
  const ConvProblem& problem = *shared;
  const int size = problem.input.element_bytes();
  KernelWriter writer(
      storage, "sm80/conv.cuh",
      storage.compiles_sizes_in ? KernelWriter::Sizes::CompiledIn : KernelWriter::Sizes::AtLaunch);
  writer.constant("kTensorCores", problem.arithmetic == Arithmetic::Fp32 ? 0 : 1);
  writer.constant("kSparse", tiling.sparse ? 1 : 0);
  writer.constant("kCodeBits", tiling.code_bits);
  writer.constant("kSplit", tiling.splits > 1 ? 1 : 0);
  writer.constant("kThreads", tiling.threads());
  writer.constant("kTileChannels", tiling.tile_channels());
  writer.constant("kTilePixels", tiling.tile_pixels());
  writer.constant("kWarpPixels", tiling.warp_pixels);
  writer.constant("kWarpsDown", tiling.warps_down);
  writer.constant("kRowBytes", tiling.row_bytes);
  writer.constant("kWeightBytes", tiling.weight_bytes(size));
  writer.constant("kStages", tiling.stages);
  writer.constant("kBatchPixels", mma_sync_batch_pixels(problem, tiling));
  write_geometry(writer, problem);
  writer.allow_in_place(residual_in_place(problem.epilogue));
  write_mma_sync_input(writer, problem, tiling);
  writer.pointer("weights", "const Words<4>",
                 storage.add_constant([=] { return pack_mma_sync_weights(*shared, tiling); }));
  writer.integer("steps", tiling.steps(problem));
  writer.divisor("channel_tiles", tiling.channel_tiles(problem));
  const Dim blocks = mma_sync_tiles(problem, tiling) * tiling.splits;
  if (tiling.splits > 1) {
    writer.divisor("splits", tiling.splits);
    writer.pointer("arrivals", "u32", {.space = Place::Space::State, .offset = kStateCounterOffset});
    writer.pointer("partial_sums", "Words<4>",
                   storage.add_scratch("partial sums", blocks * (std::int64_t{4} * tiling.tile_channels() *
                                                                 tiling.tile_pixels())));
  }
  write_epilogue(writer, problem.epilogue, tiling.lanes,
                 tiling.channel_tiles(problem) * tiling.tile_channels());
  write_direct_access(writer, problem.epilogue, tiling.lanes);
  write_paired_store(writer, problem.epilogue);
  // A short reduction never reaches the later stages.
  const std::int64_t used_stages =
      std::min<std::int64_t>(tiling.stages, ceil_div(tiling.steps(problem), tiling.splits));
  return writer.finish("  sm80::convolve(p);",
                       {blocks, tiling.threads(), static_cast<int>(used_stages) * tiling.stage_bytes(size),
                        mma_sync_resident_blocks(problem, tiling, target)});
}

/// As many stages as leave room for two blocks, within what helps.
int mma_sync_stages(const MmaSyncTiling& tiling, int element_bytes, const Target& target) {
  const int stage = tiling.stage_bytes(element_bytes), most = stage <= 8192 ? 6 : 4;
  if (!target.has(kAmpere)) return 2;
  const bool shares_registers = tiling.threads() * tiling.lanes * tiling.warp_pixels < 256 * 8 * 64;
  const int for_two = (target.shared_bytes - 1024) / 2 / stage;
  return std::min(most, shares_registers && for_two >= 3 ? for_two : target.shared_bytes / stage);
}

}  // namespace

std::vector<Candidate> mma_sync_candidates(const std::shared_ptr<const ConvProblem>& problem, bool sparse,
                                           const Storage& storage, const Target& target) {
  static constexpr MmaSyncTiling kShapes[] = {
      {8, 64, 4, 2}, {8, 64, 2, 4}, {8, 64, 2, 2}, {8, 64, 1, 4}, {8, 32, 2, 4}, {8, 32, 2, 2},
      {8, 32, 1, 4}, {4, 64, 1, 4}, {4, 32, 2, 2}, {4, 32, 1, 4}, {4, 16, 1, 4}, {2, 32, 1, 4},
      {2, 16, 1, 4}, {2, 32, 4, 1}, {2, 16, 2, 2}, {2, 8, 4, 1},
  };
  const int size = problem->input.element_bytes();
  const bool is_fp32 = problem->arithmetic == Arithmetic::Fp32;
  std::vector<Candidate> candidates;
  std::vector<MmaSyncTiling> shapes(std::begin(kShapes), std::end(kShapes));
  if (problem->packed && !sparse) {
    // A block of a few rows keeps more weights on their way if it is wider.
    shapes.insert(shapes.end(), {{4, 8, 4, 1}, {2, 8, 8, 1}, {4, 16, 4, 1}});
    for (std::size_t i = 0, count = shapes.size(); i < count; ++i)
      shapes.emplace_back(MmaSyncTiling(shapes[i])).code_bits = problem->packed->bits;
  }
  for (MmaSyncTiling tiling : shapes) {
    for (const int row_bytes : {64, 128, 256}) {
      if (row_bytes == 256 && (tiling.code_bits == 0 || tiling.tile_pixels() > 16)) continue;
      tiling.row_bytes = row_bytes, tiling.sparse = sparse;
      tiling.stages = mma_sync_stages(tiling, size, target);
      const bool has_large_warps = tiling.lanes * tiling.warp_pixels > 256;
      if (is_fp32 && (has_large_warps || row_bytes > 64)) continue;
      if (rows_of_each_loader(tiling) > 8 || tiling.stages < 2 ||
          tiling.stages * tiling.stage_bytes(size) > target.shared_bytes)
        continue;
      const Dim tiles = mma_sync_tiles(*problem, tiling);
      const std::int64_t steps = tiling.steps(*problem);
      for (const int splits : {1, 2, 4, 8, 16}) {
        if (splits > 1 &&
            (has_large_warps || storage.most(tiles) > kStateCounters || steps < std::int64_t{3} * splits ||
             storage.optimum(tiles) * splits > std::int64_t{4} * target.multiprocessors))
          break;
        tiling.splits = splits;
        const std::string family = is_fp32                ? "fma"
                                   : sparse               ? "mma.sp"
                                   : tiling.code_bits > 0 ? fmt::format("mma.sync.w{}", tiling.code_bits)
                                                          : "mma.sync";
        candidates.push_back(
            {.label = fmt::format("{} {}x{}x{} {} warps{}", family, tiling.tile_channels(),
                                  tiling.tile_pixels(), row_bytes / size, tiling.threads() / 32,
                                  splits > 1 ? fmt::format(" split {}", splits) : ""),
             .estimated_us = estimate_mma_sync_us(*problem, tiling, storage, target),
             .padded_operations = 2.0 * static_cast<double>(storage.optimum(tiles) * steps) *
                                  tiling.tile_channels() * tiling.tile_pixels() * row_bytes / size,
             .sparse = sparse,
             .write = [=](Storage& into) { return write_mma_sync(problem, tiling, target, into); },
             .kind = fmt::format("{} {}x{}", family, tiling.tile_channels(), tiling.tile_pixels())});
        const auto fetched = static_cast<double>(storage.optimum(tiles) * steps * tiling.stage_bytes(size));
        candidates.back().waste_us = waste_us(*problem, candidates.back(), fetched, target);
      }
      tiling.splits = 1;
    }
  }
  return candidates;
}

}  // namespace pumice::cuda
