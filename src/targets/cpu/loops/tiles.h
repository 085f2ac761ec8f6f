// Moving and folding rectangles of elements.
#pragma once

#include <cstddef>
#include <cstdint>

#include "targets/cpu/loops/lanes.h"

namespace pumice::cpu {

/// Strides count elements. One of 0 repeats a row or a column.
struct Tile {
  std::byte* data = nullptr;
  std::int64_t row_stride = 0, column_stride = 0;
};

struct TileSize {
  int rows = 1, columns = 1;
};

using TileCopy = void (*)(Tile to, Tile from, TileSize size);
TileCopy tile_copy(int element_size);

/// Further offsets into a tile, from offset_function().
struct TileOffsets {
  /// One for each row, `row_step` apart.
  const std::int64_t* rows = nullptr;
  int row_step = 0;
  /// One for each column, if any. Each row's are `columns_step` after the last row's.
  const std::int64_t* columns = nullptr;
  int columns_step = 0;
  /// The bits of an element that is out of range.
  std::int64_t outside = 0;
};

using TileGather = void (*)(Tile to, Tile from, const TileOffsets& offsets, TileSize size);
TileGather tile_gather(int element_size);

/// Combines dense values into accumulators, whose stride is 0 along an axis that is reduced.
using TileFold = void (*)(Tile accumulators, const std::byte* values, TileSize size,
                          const LaneParameters& combine);
/// The accumulators are `combine.type`: that of the values, or Float64 for a sum of Float32.
TileFold tile_fold(const LaneParameters& combine);

}  // namespace pumice::cpu
