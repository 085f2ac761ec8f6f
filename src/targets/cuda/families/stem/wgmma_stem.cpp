// The candidates of kernels/sm90/stem.cuh, their modelled times, and their arguments.
#include <fmt/core.h>

#include <cmath>

#include "targets/cuda/families/product/product_input.h"
#include "targets/cuda/families/stem/stem.h"
#include "targets/cuda/families/wgmma/wgmma_tiling.h"

namespace pumice::cuda {
namespace {

/// The most bytes of one filter for which the weights and the pixels still fit shared memory.
constexpr std::int64_t kLargestStemFilter = 512;

/// Its convolution has the folded filter, on `folded_channels`.
struct FoldedStem : Stem {
  /// The convolution's own axes.
  FilterAxis y, x;
  std::int64_t folded_channels = 0;
};

struct StemTiling {
  std::shared_ptr<const FoldedStem> stem;
  int row_pixels = 0, band_rows = 0;

  const ConvProblem& conv() const { return stem->conv; }
  const Shape& pooled() const { return conv().epilogue.output.view.type.shape; }
  int element_bytes() const { return size_of(stem->stored.element); }

  /// The first window of a tile lacks its first column, which is right only where that is padding.
  int halo() const {
    const bool is_whole_row = pooled()[3].is_static() && 2 * pooled()[3].value() <= row_pixels;
    return stem->window == 3 && !(is_whole_row && stem->pad == 1) ? 1 : 0;
  }
  int segment_columns() const { return row_pixels / 2 - halo(); }
  Dim segments() const { return ceil_div(pooled()[3], Dim(segment_columns())); }
  Dim bands() const { return ceil_div(pooled()[2], Dim(band_rows)); }
  std::int64_t channel_tiles() const { return ceil_div(conv().out_channels(), 64); }
  Dim blocks() const { return pooled()[0] * bands() * segments() * channel_tiles(); }

  std::int64_t planes() const { return stem->folded_channels * element_bytes() / kVectorBytes; }
  bool pairs_rows() const {
    const std::int64_t bytes = std::min(stem->y.stride, stem->y.taps) *
                               std::min(stem->x.stride, stem->x.taps) * stem->source.type.shape[1].value() *
                               element_bytes();
    return conv().y.taps % 2 == 0 && planes() * kVectorBytes - bytes >= kVectorBytes / 2;
  }
  std::int64_t steps() const {
    return ceil_div(conv().taps() * planes() - (pairs_rows() ? conv().taps() / 2 : 0), 2);
  }
  /// Beside them a thread has a row of sums, and half as many again for the pool.
  bool has_weights_in_registers() const {
    return 4 * steps() + row_pixels * 3 / 4 <= (row_pixels > 64 ? 132 : 84);
  }
  int conv_rows() const { return 2 * (band_rows - 1) + stem->window; }
  std::int64_t folded_pixels() const {
    return (conv_rows() + conv().y.taps - 1) * (row_pixels + conv().x.taps - 1);
  }
  std::int64_t shared_bytes() const {
    return (has_weights_in_registers() ? 0 : steps() * 2048) + folded_pixels() * planes() * kVectorBytes;
  }
  std::int64_t resident(const Target& target) const {
    return std::min<std::int64_t>(target.shared_bytes / (shared_bytes() + 2048), row_pixels > 64 ? 3 : 4);
  }
};

/// [channel tile][piece][row], where a piece is 16 bytes and the pieces go by [tap row][plane][tap column].
Bytes pack_stem_weights(const StemTiling& tiling) {
  const ConvProblem& conv = tiling.conv();
  const std::int64_t lanes = kVectorBytes / tiling.element_bytes(), planes = tiling.planes();
  Bytes packed(tiling.channel_tiles() * tiling.steps() * 2048);
  for (std::int64_t tile = 0; tile < tiling.channel_tiles(); ++tile) {
    std::byte* to = packed.data() + tile * tiling.steps() * 2048;
    for (std::int64_t piece = 0; piece < conv.taps() * planes; ++piece) {
      const std::int64_t down = piece / conv.x.taps / planes, plane = piece / conv.x.taps % planes;
      const std::int64_t tap = down * conv.x.taps + piece % conv.x.taps;
      const bool is_paired = tiling.pairs_rows() && plane == planes - 1;
      if (is_paired && down % 2 == 1) continue;
      for (int row = 0; row < 64; ++row, to += kVectorBytes) {
        const std::int64_t output = tile * 64 + WgmmaTiling().channel_of_row(row);
        conv.filter->read(output, tap, tiling.stem->folded_channels, plane * lanes, lanes, to);
        if (is_paired)
          conv.filter->read(output, tap + conv.x.taps, tiling.stem->folded_channels, plane * lanes, lanes / 2,
                            to + kVectorBytes / 2);
      }
    }
  }
  return packed;
}

void write_folded_source(KernelWriter& writer, const FoldedStem& stem) {
  write_stem_source(writer, stem, "16 / sizeof(Element)");
  writer.constant("kChannels", stem.channels());
  for (const auto& [name, filter] : {std::pair('Y', &stem.y), std::pair('X', &stem.x)}) {
    writer.constant(fmt::format("kStride{}", name), filter->stride);
    writer.constant(fmt::format("kCells{}", name), std::min(filter->stride, filter->taps));
  }
  writer.integer("pad_y", stem.y.pad_begin);
  writer.integer("pad_x", stem.x.pad_begin);
}

KernelCall write_stem(const StemTiling& tiling, const Target& target, Storage& storage) {
  const FoldedStem& stem = *tiling.stem;
  const ConvProblem& conv = stem.conv;
  KernelWriter writer(storage, "sm90/stem.cuh", KernelWriter::Sizes::CompiledIn);
  write_folded_source(writer, stem);
  writer.constant("kTapsY", conv.y.taps);
  writer.constant("kTapsX", conv.x.taps);
  writer.constant("kPlanes", tiling.planes());
  writer.constant("kPairsRows", tiling.pairs_rows() ? 1 : 0);
  writer.constant("kWeightsInRegisters", tiling.has_weights_in_registers() ? 1 : 0);
  writer.constant("kRowPixels", tiling.row_pixels);
  writer.constant("kBandRows", tiling.band_rows);
  writer.constant("kSegmentColumns", tiling.segment_columns());
  writer.constant("kHalo", tiling.halo());
  writer.constant("kWindow", stem.window);
  writer.constant("kPoolPad", stem.pad);
  const bool starts_outside = stem.pad > 0 && (tiling.halo() > 0 || stem.window == 2);
  const bool ends_outside =
      storage.most(2 * (tiling.pooled()[3] - 1) - stem.pad + stem.window - conv.out_width) > 0;
  writer.constant("kOverhangs", starts_outside || ends_outside ? 1 : 0);
  writer.integer("conv_height", conv.out_height);
  writer.integer("conv_width", conv.out_width);
  writer.integer("pooled_height", tiling.pooled()[2]);
  writer.integer("pooled_width", tiling.pooled()[3]);
  writer.integer("images", tiling.pooled()[0]);
  const std::int64_t image_blocks =
      storage.optimum(tiling.bands() * tiling.segments()) * tiling.channel_tiles();
  writer.integer("images_ahead", ceil_div(tiling.resident(target) * target.multiprocessors,
                                          std::max<std::int64_t>(image_blocks, 1)));
  writer.divisor("channel_tiles", tiling.channel_tiles());
  writer.divisor("segments", tiling.segments());
  writer.divisor("bands", tiling.bands());
  writer.pointer("weights", "const char",
                 storage.add_constant([tiling] { return pack_stem_weights(tiling); }));
  write_epilogue(writer, conv.epilogue, 2, 64 * tiling.channel_tiles());
  write_direct_access(writer, conv.epilogue, 2);
  if (tiling.has_weights_in_registers())
    write_wgmma_from_registers(writer, tiling.row_pixels, stem.stored.element);
  else
    write_wgmma_instruction(writer, tiling.row_pixels, stem.stored.element, false);
  return writer.finish("  sm90::convolve_and_pool(p);",
                       {tiling.blocks(), 128, static_cast<int>(tiling.shared_bytes()),
                        static_cast<int>(tiling.resident(target))});
}

double estimate_stem_us(const StemTiling& tiling, const Storage& storage, const Target& target) {
  const double multiply = static_cast<double>(tiling.conv_rows() * tiling.steps()) *
                          ((tiling.has_weights_in_registers() ? 20 : 32) + tiling.row_pixels * 0.36);
  const double rounds = std::ceil(static_cast<double>(tiling.folded_pixels()) / 512);
  const double issue = tiling.conv_rows() * tiling.row_pixels * (tiling.halo() > 0 ? 12.0 : 5.0) +
                       rounds * static_cast<double>(tiling.stem->folded_channels) * 24;
  const double alone = multiply + 2 * issue + (rounds + 1) * 2 * target.load_cycles;
  const double each =
      std::ceil(static_cast<double>(storage.optimum(tiling.blocks())) / target.multiprocessors);
  const double cycles =
      std::hypot(each * std::max(multiply, issue),
                 std::max(1.0, each / static_cast<double>(tiling.resident(target))) * alone);
  return target.time_us({cycles, tiling.stem->traffic_bytes(storage)});
}

}  // namespace

std::vector<Candidate> wgmma_stem_candidates(const Stem& stem, const Storage& storage, const Target& target) {
  const int size = size_of(stem.stored.element);
  if (stem.conv.taps() * stem.channels() * size > kLargestStemFilter) return {};
  const auto problem = std::make_shared<FoldedStem>(FoldedStem{stem, stem.conv.y, stem.conv.x});
  problem->folded_channels = fold_filter(problem->conv, stem.channels(), size);
  std::vector<Candidate> candidates;
  for (const int row_pixels : {32, 48, 64, 80, 96, 112, 128}) {
    for (const int band_rows : {1, 2, 3, 4, 5, 7}) {
      const StemTiling tiling{problem, row_pixels, band_rows};
      if (tiling.resident(target) < 1) continue;
      const double products =
          static_cast<double>(storage.optimum(tiling.blocks()) * tiling.conv_rows() * tiling.steps());
      candidates.push_back({.label = fmt::format("wgmma stem 64x{} band {}", row_pixels, band_rows),
                            .estimated_us = estimate_stem_us(tiling, storage, target),
                            .padded_operations = 2 * products * 64 * row_pixels * 32 / tiling.element_bytes(),
                            .write = [=](Storage& into) { return write_stem(tiling, target, into); },
                            .kind = std::to_string(row_pixels)});
    }
  }
  return candidates;
}

}  // namespace pumice::cuda
