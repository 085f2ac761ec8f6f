// The order in which a loop nest is walked, and the shape of its tiles.
#pragma once

#include <vector>

#include "base/numbers.h"

namespace pumice::cpu {

/// A bit for each axis of the nest.
using AxisSet = std::uint64_t;
constexpr AxisSet axis_bit(int axis) { return AxisSet{1} << axis; }

/// How a read or a write moves through memory.
struct AccessPattern {
  /// For each axis of the nest, in elements.
  Ints strides;
  /// The axes on which its computed coordinates depend.
  AxisSet computed = 0;
};

struct TiledLoop {
  /// Where axes are merged into one loop, the innermost, whose strides serve. -1 in a loop of one trip.
  int axis = -1;
  AxisSet axes = 0;
  std::int64_t extent = 1;
  /// The rows or columns of a tile, and otherwise 1.
  std::int64_t step = 1;
  bool is_reduced = false;

  std::int64_t trips() const { return ceil_div(extent, step); }
  std::int64_t stride(const AccessPattern& access) const { return axis < 0 ? 0 : access.strides[axis]; }
};

struct Tiling {
  /// Outermost first. Those that are reduced come last, so that threads can share out the others.
  std::vector<TiledLoop> loops;
  int row_loop = 0, column_loop = 0;

  const TiledLoop& rows() const { return loops[row_loop]; }
  const TiledLoop& columns() const { return loops[column_loop]; }
};

/// The last access is the write. Axes from `first_reduced` on are reduced. Those in `counted` have their
/// coordinates read, so they are not merged with others.
Tiling choose_tiling(const Ints& extents, int first_reduced, AxisSet counted,
                     const std::vector<AccessPattern>& accesses);

}  // namespace pumice::cpu
