// The candidates of kernels/sm80/stem.cuh, their modelled times, and their arguments.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "targets/cuda/families/stem/stem.h"

namespace pumice::cuda {
namespace {

struct ImageStemTiling {
  explicit ImageStemTiling(const Stem& stem)
      : channels(stem.channels()),
        outputs(stem.conv.out_channels()),
        element_bytes(size_of(stem.stored.element)),
        y(stem.conv.y),
        x(stem.conv.x),
        window(stem.window),
        count(stem.result().shape[0]),
        out_height(stem.result().shape[2]),
        out_width(stem.result().shape[3]) {}

  std::int64_t channels, outputs;
  int element_bytes;
  FilterAxis y, x;
  int window;
  Dim count, out_height, out_width;
  /// A warp's tiles of 16 channels and of 8 columns; a block's warps side by side, and its rows of results.
  std::int64_t channel_tiles = 1, column_tiles = 1, strips = 1, band_rows = 1;

  /// Each window must start on a word.
  std::int64_t pixel_lanes() const {
    return round_up(channels, 4 / std::gcd(x.stride * element_bytes, std::int64_t{4}));
  }
  std::int64_t pixel_bytes() const { return pixel_lanes() * element_bytes; }
  std::int64_t unit_pixels() const { return 4 / std::gcd(pixel_bytes(), std::int64_t{4}); }
  std::int64_t row_words() const { return ceil_div(x.taps * pixel_bytes(), 4); }
  std::int64_t row_quads() const { return ceil_div(row_words(), 4); }
  std::int64_t quads() const { return y.taps * row_quads(); }
  std::int64_t steps() const { return ceil_div(quads(), 2); }

  std::int64_t groups() const { return ceil_div(outputs, 16 * channel_tiles); }
  std::int64_t warps() const { return groups() * strips; }
  std::int64_t strip_results() const {
    return window == 0 ? 8 * column_tiles : 4 * column_tiles - (window - 2);
  }
  std::int64_t conv_rows() const { return window == 0 ? band_rows : 2 * (band_rows - 1) + window; }
  std::int64_t input_rows() const { return (conv_rows() - 1) * y.stride + y.taps; }
  std::int64_t units() const {
    const std::int64_t last_column =
        (strips - 1) * strip_results() * (window == 0 ? 1 : 2) + 8 * column_tiles - 1;
    return ceil_div(last_column * x.stride * pixel_bytes() + 4 * row_words(), unit_pixels() * pixel_bytes());
  }
  Dim segments() const { return ceil_div(out_width, Dim(strips * strip_results())); }
  Dim bands() const { return ceil_div(out_height, Dim(band_rows)); }
  Dim blocks() const { return count * bands() * segments(); }
  std::int64_t shared_bytes() const { return input_rows() * units() * unit_pixels() * pixel_bytes(); }

  /// The loads that convert the input have those of the sums.
  std::int64_t sum_registers() const {
    return std::max<std::int64_t>((window == 0 ? 4 : 6) * channel_tiles * column_tiles, 24);
  }
  std::int64_t registers() const { return channel_tiles * (4 * steps() + 4) + sum_registers() + 32; }
  std::int64_t loads_at_once() const { return std::min<std::int64_t>(sum_registers(), 36); }
  std::int64_t resident(const Target& target) const {
    const std::int64_t most_warps = std::min<std::int64_t>(512 / round_up(registers(), 8) * 4, 32);
    if (registers() > 255) return 0;
    return std::min<std::int64_t>({most_warps / warps(), target.blocks_by_shared(shared_bytes()), 16});
  }
  /// Of one warp for one row. An odd quad of halves takes half a product.
  double products() const {
    return static_cast<double>(channel_tiles * column_tiles * (element_bytes == 2 ? quads() : 2 * steps())) /
           2;
  }
};

/// [group][channel tile][step][lane], each a Words<4> of operand A.
Bytes pack_image_stem(const Stem& stem, const ImageStemTiling& tiling) {
  const std::int64_t size = tiling.element_bytes, tiles = tiling.channel_tiles;
  const std::byte* from = stem.conv.filter->rows().data();
  Bytes packed(tiling.groups() * tiles * tiling.steps() * 32 * kVectorBytes);
  for (std::int64_t output = 0; output < tiling.outputs; ++output) {
    const std::int64_t in_lane = output % (2 * tiles), g = output / (2 * tiles) % 8;
    const std::int64_t tile = output / (16 * tiles) * tiles + in_lane / 2;
    for (std::int64_t i = 0; i < stem.conv.taps() * tiling.channels; ++i, from += size) {
      const std::int64_t tap = i / tiling.channels;
      const std::int64_t byte = tap / tiling.x.taps * tiling.row_quads() * 16 +
                                tap % tiling.x.taps * tiling.pixel_bytes() + i % tiling.channels * size;
      const std::int64_t vector = (tile * tiling.steps() + byte / 32) * 32 + 4 * g + byte / 4 % 4;
      std::memcpy(packed.data() + vector * kVectorBytes + byte / 16 % 2 * 8 + in_lane % 2 * 4 + byte % 4,
                  from, size);
    }
  }
  return packed;
}

KernelCall write_image_stem(const std::shared_ptr<const Stem>& stem, const ImageStemTiling& tiling,
                            int resident, Storage& storage) {
  const ConvProblem& conv = stem->conv;
  KernelWriter writer(storage, "sm80/stem.cuh", KernelWriter::Sizes::CompiledIn);
  const bool overhangs =
      storage.most(2 * (tiling.out_width - 1) - stem->pad + tiling.window - conv.out_width) > 0;
  const std::pair<const char*, std::int64_t> constants[] = {{"kThreads", 32 * tiling.warps()},
                                                            {"kGroups", tiling.groups()},
                                                            {"kStrips", tiling.strips},
                                                            {"kColumnTiles", tiling.column_tiles},
                                                            {"kStripResults", tiling.strip_results()},
                                                            {"kBandRows", tiling.band_rows},
                                                            {"kChannels", tiling.channels},
                                                            {"kPixelLanes", tiling.pixel_lanes()},
                                                            {"kUnitPixels", tiling.unit_pixels()},
                                                            {"kUnits", tiling.units()},
                                                            {"kInputRows", tiling.input_rows()},
                                                            {"kLoadsAtOnce", tiling.loads_at_once()},
                                                            {"kRowWords", tiling.row_words()},
                                                            {"kTapsY", tiling.y.taps},
                                                            {"kStrideY", tiling.y.stride},
                                                            {"kStrideX", tiling.x.stride},
                                                            {"kWindow", tiling.window},
                                                            {"kPoolPad", stem->pad},
                                                            {"kOverhangs", overhangs ? 1 : 0}};
  for (const auto& [name, value] : constants) writer.constant(name, value);
  write_stem_source(writer, *stem, "kUnitPixels * kPixelLanes");
  writer.integer("pad_y", tiling.y.pad_begin);
  writer.integer("pad_x", tiling.x.pad_begin);
  writer.integer("conv_height", conv.out_height);
  writer.integer("conv_width", conv.out_width);
  writer.integer("out_height", tiling.out_height);
  writer.integer("out_width", tiling.out_width);
  writer.divisor("segments", tiling.segments());
  writer.divisor("bands", tiling.bands());
  writer.pointer("weights", "const Words<4>",
                 storage.add_constant([=] { return pack_image_stem(*stem, tiling); }));
  const auto lanes = static_cast<int>(2 * tiling.channel_tiles);
  write_epilogue(writer, conv.epilogue, lanes, 16 * tiling.channel_tiles * tiling.groups());
  write_direct_access(writer, conv.epilogue, lanes);
  return writer.finish("  sm80::run_stem(p);", {tiling.blocks(), static_cast<int>(32 * tiling.warps()),
                                                static_cast<int>(tiling.shared_bytes()), resident});
}

double estimate_image_stem_us(const Stem& stem, const ImageStemTiling& tiling, const Storage& storage,
                              const Target& target) {
  const double load_cycles = 1.6 * target.load_cycles, for_result = stem.conv.epilogue.instructions();
  auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const double warps = real(tiling.warps()), rows = real(tiling.conv_rows());
  const double sums = real(4 * tiling.channel_tiles * tiling.column_tiles);
  const double words = real(tiling.quads() * tiling.column_tiles);
  // Of a scheduler, for one warp.
  const double tensor = tiling.products() * 4 * 4096 / tiling.element_bytes /
                        target.rate(instruction_for(Issuer::Warp, stem.stored.element));
  const double issue =
      30 + tiling.products() + words + sums * (tiling.window == 0 ? for_result + 1 : 4 + for_result / 4);
  const double loads =
      real(tiling.input_rows() * tiling.units() * tiling.unit_pixels() * tiling.channels) / 32 / warps;
  const double start = 100 + 8 * loads + real(8 * tiling.channel_tiles * tiling.steps());
  const double busy = warps / 4 * (start + rows * std::hypot(tensor, issue, 4 * words));
  const double alone = std::ceil(loads / real(tiling.loads_at_once()) + 0.5) * load_cycles + start +
                       rows * (tensor + issue + 100);
  const double each = std::ceil(real(storage.optimum(tiling.blocks())) / target.multiprocessors);
  const double cycles = std::hypot(each * busy, std::max(1.0, each / real(tiling.resident(target))) * alone);
  return target.time_us({cycles, stem.traffic_bytes(storage), Work::Overlap::Some});
}

/// The numbers of strips that divide a row evenly among blocks of up to 4 and up to 8 warps.
Ints strip_counts(const ImageStemTiling& tiling, const Storage& storage) {
  const std::int64_t all =
      std::max<std::int64_t>(ceil_div(storage.optimum(tiling.out_width), tiling.strip_results()), 1);
  Ints counts;
  for (const std::int64_t warps : {4, 8})
    if (const std::int64_t most = warps / tiling.groups(); most > 0)
      counts.push_back(ceil_div(all, ceil_div(all, most)));
  counts.erase(std::unique(counts.begin(), counts.end()), counts.end());
  return counts;
}

void add_bands(const std::shared_ptr<const Stem>& stem, ImageStemTiling tiling, const Storage& storage,
               const Target& target, std::vector<Candidate>& candidates) {
  for (const std::int64_t rows : {1, 2, 4, 7, 8, 14}) {
    tiling.band_rows = rows;
    const auto resident = static_cast<int>(tiling.resident(target));
    if (resident < 1 || (rows > 1 && rows >= 2 * storage.most(tiling.out_height))) return;
    const std::string kind = fmt::format("{}x{}", 16 * tiling.channel_tiles, 8 * tiling.column_tiles);
    const auto warp_rows =
        static_cast<double>(storage.optimum(tiling.blocks()) * tiling.warps() * tiling.conv_rows());
    candidates.push_back(
        {.label = fmt::format("mma.sync stem {} band {} {} warps", kind, rows, tiling.warps()),
         .estimated_us = estimate_image_stem_us(*stem, tiling, storage, target),
         .padded_operations = warp_rows * tiling.products() * 8192 / tiling.element_bytes,
         .write = [=](Storage& into) { return write_image_stem(stem, tiling, resident, into); },
         .kind = kind});
  }
}

}  // namespace

std::vector<Candidate> mma_sync_stem_candidates(const std::shared_ptr<const Stem>& stem,
                                                const Storage& storage, const Target& target) {
  std::vector<Candidate> candidates;
  ImageStemTiling tiling(*stem);
  // A narrower tile loads each pixel more often, and stores less at once, so it is a last resort. Only a pool
  // makes up for that, by the registers that it saves.
  int widths = 0;
  for (tiling.channel_tiles = 4; tiling.channel_tiles > 0 && widths < 2; tiling.channel_tiles /= 2) {
    if (tiling.channel_tiles > 1 && 8 * tiling.channel_tiles >= tiling.outputs) continue;
    const std::size_t before = candidates.size();
    for (const std::int64_t column_tiles : {2, 4, 5}) {
      tiling.column_tiles = column_tiles;
      if (tiling.window == 0 && column_tiles * tiling.channel_tiles > 16) continue;
      for (const std::int64_t strips : strip_counts(tiling, storage)) {
        tiling.strips = strips;
        add_bands(stem, tiling, storage, target, candidates);
      }
    }
    widths += candidates.size() == before ? 0 : tiling.window == 0 ? 2 : 1;
  }
  return candidates;
}

}  // namespace pumice::cuda
