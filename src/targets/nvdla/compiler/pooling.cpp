#include "targets/nvdla/compiler/pooling.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "targets/nvdla/compiler/convolution.h"
#include "targets/nvdla/compiler/rules.h"
#include "targets/nvdla/compiler/sdp_stages.h"

namespace pumice::nvdla {
namespace {

/// Of PDP's windows and strides.
constexpr Field kPdpMost = 8;
/// The longest side of a window that CONV sums in one go: more would not leave room for an atom's kernels.
constexpr Field kSummedMost = 16;

bool fits_pdp(const Sweep& sweep) { return sweep.taps <= kPdpMost && sweep.stride <= kPdpMost; }

bool touches_input(const Sweep& sweep, Field size, Field outputs) {
  return sweep.pad < sweep.span() && (outputs - 1) * sweep.stride - sweep.pad < size;
}

/// In strips as wide as the line buffer holds.
void add_pdp(Assembler& assembler, const View& input, PoolMode mode, const Sweep& y, const Sweep& x,
             const View& output) {
  const Extent& extent = output.extent;
  const Reach rows = reach_of(y, input.extent.height, {0, extent.height});
  for (const Interval strip :
       even_pieces(extent.width, assembler.hardware().pdp_pass_width(y.taps, y.stride))) {
    const Reach columns = reach_of(x, input.extent.width, strip);
    const View from = input.crop(rows.input, columns.input), to = output.crop({0, extent.height}, strip);
    const bool by_atoms = from.is_scattered_pixel() || to.is_scattered_pixel();
    for (const Interval channels :
         pieces_of(extent.channels, by_atoms ? to.atom_channels : extent.channels)) {
      Pdp pdp{.src = from.channels(channels).cube(),
              .dst = to.channels(channels).cube(),
              .mode = mode,
              .pool_width = x.taps,
              .pool_height = y.taps,
              .stride_x = x.stride,
              .stride_y = y.stride,
              .pad_left = columns.pad_before,
              .pad_right = columns.pad_after,
              .pad_top = rows.pad_before,
              .pad_bottom = rows.pad_after,
              .precision = input.format.precision};
      for (Field i = 0; mode == PoolMode::Average && i < std::ssize(pdp.padding_value); ++i)
        pdp.padding_value[i] = (i + 1) * input.format.zero_point;
      assembler.add(pdp);
    }
  }
}

/// A first pass along an axis, and the size that it leaves.
struct FirstPass {
  Sweep sweep;
  Field size = 0;
};

/// Where one window takes in the whole axis, it may as well be a little longer.
void align_single_window(Sweep& sweep, Field size, Field outputs, Field multiple) {
  if (outputs != 1 || sweep.taps - sweep.pad < size) return;
  sweep = {.taps = round_up(size, multiple), .stride = round_up(size, multiple)};
}

/// Cuts the axis into tiles, of which each window holds a whole number. `sweep` becomes what is left to do
/// over those.
std::optional<FirstPass> split_into_tiles(Sweep& sweep, Field size, Field most) {
  const Field common = std::gcd(std::gcd(sweep.taps, sweep.stride), sweep.pad);
  for (Field tile = most; tile > 1 && sweep.dilation == 1; --tile) {
    if (common % tile != 0) continue;
    sweep = {.taps = sweep.taps / tile, .stride = sweep.stride / tile, .pad = sweep.pad / tile};
    return FirstPass{{.taps = tile, .stride = tile}, ceil_div(size, tile)};
  }
  return std::nullopt;
}

FirstPass split_extreme(Sweep& sweep, Field size, Field outputs) {
  if (fits_pdp(sweep)) return {{}, size};
  align_single_window(sweep, size, outputs, kPdpMost);
  if (const std::optional<FirstPass> tiles = split_into_tiles(sweep, size, kPdpMost)) return *tiles;
  require_at_most(sweep.stride, kPdpMost, "its stride", "PDP");
  // A window is the union of shorter ones that overlap.
  const Field before = std::min(sweep.pad, kPdpMost - 1);
  const Field after = std::clamp<Field>(sweep.covered(outputs) - sweep.pad - size, 0, kPdpMost - 1);
  sweep.taps -= kPdpMost - 1;
  sweep.pad -= before;
  return {{.taps = kPdpMost, .pad = before}, before + size + after - (kPdpMost - 1)};
}

/// The tiles are as small as will do, so that the last pass averages many of their roundings away.
FirstPass split_mean(Sweep& sweep, Field size, Field outputs) {
  if (outputs == 1 && sweep.taps > kSummedMost && sweep.dilation == 1)
    align_single_window(sweep, size, outputs, std::min(ceil_div(size, kSummedMost), kPdpMost));
  if (sweep.taps <= kSummedMost && (sweep.stride <= kPdpMost || outputs == 1)) return {{}, size};
  const Field least =
      std::max(ceil_div(sweep.taps, kSummedMost), outputs == 1 ? 1 : ceil_div(sweep.stride, kPdpMost));
  for (Field most = std::min(least, kPdpMost); most <= kPdpMost; ++most)
    if (const std::optional<FirstPass> tiles = split_into_tiles(sweep, size, most)) return *tiles;
  return {{}, size};
}

Ints all_channels(const View& view) {
  Ints channels(view.extent.channels);
  std::iota(channels.begin(), channels.end(), 0);
  return channels;
}

bool is_plain_mean(const MeanAxis& axis, Field size) {
  return fits_pdp(axis.sweep) && axis.sweep.dilation == 1 && is_uniform(axis.divisors) &&
         axis.divisors[0] == static_cast<double>(axis.sweep.taps) &&
         touches_input(axis.sweep, size, std::ssize(axis.divisors));
}

}  // namespace

void pool_extremes(Assembler& assembler, View input, PoolMode mode, Sweep y, Sweep x, const View& output) {
  const Extent& out = output.extent;
  if (y.span() != y.taps || x.span() != x.taps)
    refuse(kLimitRule, "its window is dilated, and PDP's cannot be");
  if (!touches_input(y, input.extent.height, out.height) || !touches_input(x, input.extent.width, out.width))
    refuse(kLimitRule, "one of its windows lies wholly in the padding, and PDP's must touch the input");
  const std::string window = fmt::format("{}x{}", y.taps, x.taps);
  for (int passes = 1;; ++passes) {
    if (out.height == 1) y.stride = 1;
    if (out.width == 1) x.stride = 1;
    if (fits_pdp(y) && fits_pdp(x)) {
      if (passes > 1)
        assembler.note(kLimitRule.applied(
            fmt::format("its {} window takes {} passes, since PDP's windows and strides reach {}", window,
                        passes, kPdpMost)));
      return add_pdp(assembler, input, mode, y, x, output);
    }
    const FirstPass rows = split_extreme(y, input.extent.height, out.height),
                    columns = split_extreme(x, input.extent.width, out.width);
    const View partial = assembler.scratch({out.channels, rows.size, columns.size}, input.format);
    add_pdp(assembler, input, mode, rows.sweep, columns.sweep, partial);
    input = partial;
  }
}

void pool_means(Assembler& assembler, View input, MeanAxis y, MeanAxis x, const View& output) {
  const Extent& out = output.extent;
  if (input.format == output.format && is_plain_mean(y, input.extent.height) &&
      is_plain_mean(x, input.extent.width))
    return add_pdp(assembler, input, PoolMode::Average, y.sweep, x.sweep, output);

  assembler.note(
      kLimitRule.applied(fmt::format("CONV sums its windows: PDP takes them only up to {0}x{0}, always "
                                     "counts their padding, and keeps the scale",
                                     kPdpMost)));
  // What a sum over `input` is to be multiplied by.
  double gain = 1;
  const auto is_short = [](const Sweep& sweep, Field outputs) {
    return sweep.taps <= 2 * kSummedMost && (sweep.stride <= kPdpMost || outputs == 1);
  };
  while (y.sweep.taps * x.sweep.taps > kSummedMost * kSummedMost || !is_short(y.sweep, out.height) ||
         !is_short(x.sweep, out.width)) {
    const FirstPass rows = split_mean(y.sweep, input.extent.height, out.height),
                    columns = split_mean(x.sweep, input.extent.width, out.width);
    Filter tiles = summing_filter(all_channels(input), rows.sweep, columns.sweep);
    if (tiles.taps() == 1) break;
    // An odd divisor leaves no ties, which would all be rounded away from zero.
    tiles.gain = 1 / static_cast<double>(tiles.taps() | 1);
    gain /= tiles.gain;
    assembler.note(kLimitRule.applied(fmt::format(
        "its window is too large for one pass, so the means of {}x{} tiles are stored first, and rounded",
        rows.sweep.taps, columns.sweep.taps)));
    const View partial = assembler.scratch({out.channels, rows.size, columns.size}, input.format);
    convolve(assembler, input, std::move(tiles), {}, partial);
    input = partial;
  }

  Filter filter = summing_filter(all_channels(input), y.sweep, x.sweep);
  const double whole = largest_magnitude(y.divisors) * largest_magnitude(x.divisors);
  filter.gain = gain / whole;
  Steps steps;
  if (!is_uniform(y.divisors) || !is_uniform(x.divisors)) {
    steps.push_back({.kind = Step::Kind::Multiply, .values = {}, .is_per_point = true});
    for (Field channel = 0; channel < out.channels; ++channel)
      for (const double row : y.divisors)
        for (const double column : x.divisors) steps[0].values.push_back(whole / (row * column));
  }
  convolve(assembler, input, std::move(filter), steps, output);
}

}  // namespace pumice::nvdla
