// One sample of a tensor, or a part of one, as it lies in the NVDLA's memory.
#pragma once

#include "targets/nvdla/loadable/operations.h"

namespace pumice::nvdla {

/// The longest side of a cube that an engine takes.
constexpr Field kLongestSide = 8192;

/// real = (stored - zero_point) * scale.
struct Format {
  Precision precision = Precision::Fp16;
  float scale = 1;
  std::int32_t zero_point = 0;

  bool is_integer() const { return precision != Precision::Fp16; }
  /// No value that it holds is larger.
  double magnitude() const;
  auto operator<=>(const Format&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

struct Extent {
  Field channels = 1, height = 1, width = 1;

  Field pixels() const { return height * width; }
  auto operator<=>(const Extent&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

struct Interval {
  Field first = 0, count = 0;

  Field end() const { return first + count; }
};

struct View {
  Address address;
  Extent extent;
  Format format;
  /// The channels that lie together at one pixel, and the bytes that they take.
  Field atom_channels = 0, atom_bytes = 0;
  Field line_stride = 0, surface_stride = 0;

  Field surfaces() const { return ceil_div(extent.channels, atom_channels); }
  /// `range` starts an atom.
  View channels(Interval range) const;
  View crop(Interval rows, Interval columns) const;
  /// Engines take a cube of one pixel to be packed, whatever its strides say. Such a view, cut from a larger
  /// one, can therefore be used only an atom at a time.
  bool is_scattered_pixel() const;
  Cube cube() const;

  bool operator==(const View&) const = default;
};

/// `total` in the fewest pieces of at most `most`, as even as can be.
std::vector<Interval> even_pieces(Field total, Field most);
/// `total` in pieces of `size`, and what is left.
std::vector<Interval> pieces_of(Field total, Field size);

/// How a filter or a pool moves along one axis. The padding at the end is whatever the output's size implies.
struct Sweep {
  Field taps = 1, stride = 1, dilation = 1, pad = 0;

  Field span() const { return (taps - 1) * dilation + 1; }
  /// The input, with its padding, that so many outputs cover.
  Field covered(Field outputs) const { return (outputs - 1) * stride + span(); }
};

/// What a stretch of outputs reads along one axis.
struct Reach {
  Interval input;
  Field pad_before = 0, pad_after = 0;
};

Reach reach_of(const Sweep& sweep, Field input_size, Interval outputs);

}  // namespace pumice::nvdla
