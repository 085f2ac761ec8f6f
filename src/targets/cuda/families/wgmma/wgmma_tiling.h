// One configuration of kernels/sm90/conv.cuh for one problem, and the weights packed for it.
#pragma once

#include <algorithm>

#include "targets/cuda/problem/problem.h"

namespace pumice::cuda {

struct WgmmaTiling {
  enum class Team {
    PingPong,     ///< Two consumers take alternate tiles.
    Cooperative,  ///< Two consumers share each tile's channels.
    Solo,         ///< One consumer makes one tile, or with `splits` a part of its reduction.
    Duo,          ///< The same with two consumers, which share the channels.
  };

  Team team = Team::PingPong;
  int blocks = 1;  ///< Of 64 channels, in one consumer's sums.
  int pixels = 64;
  int stacked_taps = 1;
  int row_bytes = 128;  ///< Of each pixel in a stage, which is also the pixels' swizzle.
  int splits = 1;
  bool sparse = false;
  /// A second product reads the staged output, so a chunk is a whole tile.
  bool chained = false;
  /// The output goes through shared memory and the copy engine.
  bool staged = false;
  int element_bytes = 2, result_bytes = 2;
  /// The depths of the operands' ring and of each consumer's output ring.
  int stages = 2, slots = 0;
  /// A tile is 8 pixels across. Any stacked taps are then a column of the filter, or all of it.
  bool strips = false;
  /// A tile leaves out the taps that see only padding from all its pixels.
  bool skips_padding = false;
  /// A block that makes one tile takes all the shared memory, and so cannot start beside the kernel before.
  bool deep = false;
  /// A block keeps to one tile of channels, whose weights it loads once.
  bool resident = false;
  /// Two blocks, with neighbouring tiles of channels, each fetch half of their pixels for both.
  bool paired = false;
  /// As ConvProblem::pools.
  bool pools = false;
  /// As in Epilogue. With 2, a staged tile has the sums of a result in its two blocks.
  int sums_per_result = 1;

  bool is_persistent() const { return team == Team::PingPong || team == Team::Cooperative; }
  bool stays_in_images() const { return strips || stacked_taps > 1; }
  int tile_blocks() const { return team == Team::Cooperative || team == Team::Duo ? 2 * blocks : blocks; }
  int tile_channels() const { return 64 * tile_blocks(); }
  int step_channels() const { return row_bytes / element_bytes; }

  // A tap's weights are [values][metadata].
  int weight_row_bytes() const { return sparse ? row_bytes / 2 : row_bytes; }
  int metadata_words() const {
    return sparse ? (step_channels() + 63) / 64 : 0;
  }  ///< For each thread and block.
  int value_bytes() const { return tile_channels() * weight_row_bytes(); }
  int tap_bytes() const { return value_bytes() + tile_blocks() * 512 * metadata_words(); }
  int weight_bytes() const { return stacked_taps * tap_bytes(); }
  int pixel_offset() const { return resident ? 0 : static_cast<int>(round_up(weight_bytes(), 1024)); }

  // Staged output leaves in chunks of pixels, each one or two boxes of the copy engine.
  int result_row_bytes() const { return blocks / sums_per_result * 64 * result_bytes; }
  int box_row_bytes() const { return std::min(result_row_bytes(), 128); }
  int chunk_pixels() const {
    return pools                                           ? static_cast<int>(round_up(pixels / 4, 32))
           : chained                                       ? pixels
           : pixels % 64 == 0 && result_row_bytes() <= 128 ? 64
           : result_row_bytes() == 64                      ? pixels
                                                           : 32;
  }
  int chunk_bytes() const { return chunk_pixels() * result_row_bytes(); }

  /// The groups of 8 pixels that one block of a cluster finishes.
  int own_groups() const { return static_cast<int>(ceil_div(pixels / 8, splits)); }
  /// The shared memory after the stages.
  int output_bytes() const {
    return staged ? 2 * slots * chunk_bytes() : splits > 1 ? own_groups() * splits * tile_blocks() * 2048 : 0;
  }

  /// The channel, within its tile, that a row of the sums holds.
  int channel_of_row(int row) const;

  std::int64_t channel_tiles(const ConvProblem& problem) const {
    return ceil_div(problem.out_channels(), tile_channels());
  }
  std::int64_t channel_steps(const ConvProblem& problem) const {
    return ceil_div(problem.tile_input_bytes(tile_channels()), row_bytes);
  }
  std::int64_t main_steps(const ConvProblem& problem) const {
    return problem.taps() / stacked_taps * channel_steps(problem);
  }
  std::int64_t steps(const ConvProblem& problem) const {
    return main_steps(problem) +
           (problem.shortcut ? ceil_div(problem.shortcut->input.channels, step_channels()) : 0);
  }
  /// wgmma keeps only 14 bits of its FP8 sums, so after this many steps they move to true FP32 ones. It is 0
  /// where they need not.
  std::int64_t promoted_steps(const ConvProblem& problem) const {
    constexpr int kLongestShortSum = 1024;
    const std::int64_t most = std::max(kLongestShortSum / (stacked_taps * step_channels()), 1);
    return problem.arithmetic == Arithmetic::Fp8 && ceil_div(steps(problem), splits) > most ? most : 0;
  }
  std::int64_t resident_bytes(const ConvProblem& problem) const {
    return resident ? round_up(steps(problem) * weight_bytes(), 1024) : 0;
  }

  /// The columns of the filter that one stage serves.
  std::int64_t stacked_columns(const ConvProblem& problem) const {
    return ceil_div(stacked_taps, problem.y.taps);
  }
  /// Of the pixels in a stage, where taps are stacked.
  std::int64_t loaded_width(const ConvProblem& problem) const {
    return strips ? 8 + (stacked_columns(problem) - 1) * problem.x.dilation : problem.out_width.value();
  }
  /// Between the pixels that two stacked rows of the filter read.
  std::int64_t stacked_tap_pixels(const ConvProblem& problem) const {
    return stacked_taps > 1 ? problem.y.dilation * loaded_width(problem) : 0;
  }
  std::int64_t loaded_pixels(const ConvProblem& problem) const {
    return (strips ? pixels / 8 * loaded_width(problem) : pixels) +
           (problem.y.taps - 1) * stacked_tap_pixels(problem);
  }
  std::int64_t factors_offset(const ConvProblem& problem) const {
    return pixel_offset() + round_up(loaded_pixels(problem) * row_bytes, 1024);
  }
  /// The factors and the offsets of a scaled input each take 1024 bytes, after the pixels.
  std::int64_t stage_bytes(const ConvProblem& problem) const {
    return factors_offset(problem) + (!problem.scaling ? 0 : problem.scaling->offset ? 2048 : 1024);
  }

  /// The tables of kernels/sm90/row_norm.cuh, which come last.
  int norm_bytes(const ConvProblem& problem) const {
    return !problem.folded_norm ? 0 : (is_persistent() ? 16 : 4) * pixels;
  }
  int shared_bytes(const ConvProblem& problem) const {
    return static_cast<int>(resident_bytes(problem) + stages * stage_bytes(problem)) + output_bytes() +
           norm_bytes(problem);
  }

  // Tiles never cross from one run of pixels to the next: the batch, or each image.
  Dim runs(const ConvProblem& problem) const { return stays_in_images() ? problem.input.count : 1; }
  Dim run_pixels(const ConvProblem& problem) const {
    return stays_in_images() ? problem.out_height * problem.out_width : problem.pixels();
  }
  Dim run_tiles(const ConvProblem& problem) const {
    return strips ? ceil_div(problem.out_width, Dim(8)) * ceil_div(problem.out_height, Dim(pixels / 8))
                  : ceil_div(run_pixels(problem), Dim(pixels));
  }
  /// A cluster lies within one group of multiprocessors, so those of three or more blocks leave some unused.
  int cluster_multiprocessors(const Target& target) const {
    return std::max(splits > 2 ? target.multiprocessors * 85 / 100 : target.multiprocessors, 1);
  }
  /// Of a persistent kernel.
  std::int64_t most_blocks(const ConvProblem& problem, const Target& target) const {
    return target.multiprocessors - target.multiprocessors % (resident ? channel_tiles(problem)
                                                              : paired ? 2
                                                                       : 1);
  }
  Dim tiles(const ConvProblem& problem) const {
    return runs(problem) * run_tiles(problem) * channel_tiles(problem);
  }
};

/// [channel tile][step], each the exact image of its part of a stage.
Bytes pack_wgmma_weights(const ConvProblem& problem, const WgmmaTiling& tiling);

/// As swizzle() in kernels/ptx/hopper.cuh.
constexpr int swizzled_offset(int offset, int row_bytes) {
  return offset ^ (offset >> 7 & (row_bytes / 16 - 1)) << 4;
}

/// Tensor cores that work without a pause draw enough power to lower the clock.
constexpr double kSlowingUnderLoad = 1.12;

constexpr int kDeepestRing = 12;
/// A stage has the factors of this many images, where each has its own.
constexpr int kScaledImages = 8;
/// What a kernel's barriers take of its shared memory.
constexpr int kBarrierBytes = 1024;

/// The share of its steps that a tile is left with, on average, if it skips the taps that see only padding.
double share_beside_padding(const ConvProblem& problem, const WgmmaTiling& tiling, const Storage& storage);
double estimate_wgmma_us(const ConvProblem& problem, const WgmmaTiling& tiling, const Storage& storage,
                         const Target& target);

bool can_stage_output(const Epilogue& epilogue);
/// The widest rows that waste little on the last step.
int wgmma_row_bytes(const ConvProblem& problem, const WgmmaTiling& tiling);

/// The member `wgmma` for a product of `pixels` columns.
void write_wgmma_instruction(KernelWriter& writer, int pixels, DataType element, bool sparse);
/// The same with operand A in registers. If operand B is `transposed`, the reduction runs down its rows.
void write_wgmma_from_registers(KernelWriter& writer, int columns, DataType element, bool transposed = false);
/// For boxes of `width` by `height` pixels, with `row_bytes` of each.
TensorMap images_map(const Images& images, int row_bytes, std::int64_t width, std::int64_t height);
/// All that Pipeline and its output need.
void write_wgmma_arguments(KernelWriter& writer, const std::shared_ptr<const ConvProblem>& shared,
                           const WgmmaTiling& tiling);

KernelCall write_wgmma(const std::shared_ptr<const ConvProblem>& shared, const WgmmaTiling& tiling,
                       const Target& target, Storage& storage);

}  // namespace pumice::cuda
