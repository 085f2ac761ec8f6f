#include "targets/cpu/loops/tiles.h"

#include <cmath>
#include <cstring>

#include "targets/cpu/loops/vectorised.h"

namespace pumice::cpu {
namespace {

/// Rows are often a few dozen bytes, for which a call to memcpy costs more than the copy.
template <std::size_t Piece>
void copy_in_pieces(std::byte* to, const std::byte* from, std::size_t bytes) {
  for (std::size_t i = 0; i + Piece < bytes; i += Piece) std::memcpy(to + i, from + i, Piece);
  std::memcpy(to + bytes - Piece, from + bytes - Piece, Piece);
}

template <class T>
void copy_tile_row(T* to, std::int64_t to_stride, const T* from, std::int64_t from_stride, int count) {
  const std::size_t bytes = count * sizeof(T);
  if (to_stride == 1 && from_stride == 1 && bytes >= 16) {
    const auto* source = reinterpret_cast<const std::byte*>(from);
    auto* target = reinterpret_cast<std::byte*>(to);
    bytes >= 64 ? copy_in_pieces<64>(target, source, bytes) : copy_in_pieces<16>(target, source, bytes);
  } else if (to_stride == 1 && from_stride == 0) {
    const T value = *from;
#pragma omp simd
    for (int i = 0; i < count; ++i) to[i] = value;
  } else {
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

template <class T>
T* tile_row(const Tile& tile, int row) {
  return reinterpret_cast<T*>(tile.data) + row * tile.row_stride;
}

template <class T>
void copy_tile(Tile to, Tile from, TileSize size) {
  for (int row = 0; row < size.rows; ++row)
    copy_tile_row(tile_row<T>(to, row), to.column_stride, tile_row<T>(from, row), from.column_stride,
                  size.columns);
}

template <class T>
void gather_tile(Tile to, Tile from, const TileOffsets& offsets, TileSize size) {
  const auto outside = static_cast<T>(offsets.outside);
  for (int row = 0; row < size.rows; ++row) {
    T* target = tile_row<T>(to, row);
    const std::int64_t start =
        offsets.rows != nullptr ? offsets.rows[std::int64_t{row} * offsets.row_step] : 0;
    if (start < kOutsideOffsets) {
      copy_tile_row(target, to.column_stride, &outside, 0, size.columns);
      continue;
    }
    const T* source = tile_row<T>(from, row) + start;
    if (offsets.columns == nullptr) {
      copy_tile_row(target, to.column_stride, source, from.column_stride, size.columns);
      continue;
    }
    const std::int64_t* columns = offsets.columns + std::int64_t{row} * offsets.columns_step;
    for (int i = 0; i < size.columns; ++i)
      target[i * to.column_stride] =
          columns[i] < kOutsideOffsets ? outside : source[columns[i] + i * from.column_stride];
  }
}

/// Several running results hide each operation's latency, and fill a vector.
template <class Total, class Combine>
Total fold_float_row(Total total, Total start, const float* values, int count) {
  constexpr int kWays = 16;
  const Combine combine;
  int done = 0;
  if (count >= kWays) {
    Total partial[kWays];  // NOLINT(modernize-avoid-c-arrays)
    for (Total& way : partial) way = start;
    for (; done + kWays <= count; done += kWays) {
#pragma omp simd
      for (int way = 0; way < kWays; ++way) partial[way] = combine(partial[way], values[done + way]);
    }
    for (int ways = kWays / 2; ways > 0; ways /= 2)
      for (int way = 0; way < ways; ++way) partial[way] = combine(partial[way], partial[way + ways]);
    total = combine(total, partial[0]);
  }
  for (; done < count; ++done) total = combine(total, values[done]);
  return total;
}

template <class Total, class Combine>
void fold_floats(Tile accumulators, const std::byte* values, TileSize size,
                 const LaneParameters& parameters) {
  const Combine combine;
  const auto* source = reinterpret_cast<const float*>(values);
  for (int row = 0; row < size.rows; ++row, source += size.columns) {
    Total* totals = tile_row<Total>(accumulators, row);
    const std::int64_t stride = accumulators.column_stride;
    if (stride == 0) {
      const Total start = parameters.op == ScalarOp::Add ? 0 : *totals;
      *totals = fold_float_row<Total, Combine>(*totals, start, source, size.columns);
    } else if (stride == 1) {
#pragma omp simd
      for (int i = 0; i < size.columns; ++i) totals[i] = combine(totals[i], source[i]);
    } else {
      for (int i = 0; i < size.columns; ++i) totals[i * stride] = combine(totals[i * stride], source[i]);
    }
  }
}

void fold_any(Tile accumulators, const std::byte* values, TileSize size, const LaneParameters& parameters) {
  const LaneFunction combine = lane_function(parameters);
  const std::int64_t width = size_of(parameters.type);
  const int run = accumulators.column_stride == 1 ? size.columns : 1;
  for (int row = 0; row < size.rows; ++row) {
    for (int i = 0; i < size.columns; i += run, values += run * width) {
      std::byte* totals =
          accumulators.data + (row * accumulators.row_stride + i * accumulators.column_stride) * width;
      combine({totals, {totals, values}, run}, parameters);
    }
  }
}

struct FoldSum {
  double operator()(double a, double b) const { return a + b; }
};
struct FoldMax {
  float operator()(float a, float b) const { return a > b || std::isnan(a) ? a : b; }
};
struct FoldMin {
  float operator()(float a, float b) const { return a < b || std::isnan(a) ? a : b; }
};

}  // namespace

TileCopy tile_copy(int element_size) {
  switch (element_size) {
    case 1: return copy_tile<std::uint8_t>;
    case 2: return copy_tile<std::uint16_t>;
    case 4: return vectorised<copy_tile<std::uint32_t>>();
    default: return copy_tile<std::uint64_t>;
  }
}

TileGather tile_gather(int element_size) {
  switch (element_size) {
    case 1: return gather_tile<std::uint8_t>;
    case 2: return gather_tile<std::uint16_t>;
    case 4: return vectorised<gather_tile<std::uint32_t>>();
    default: return gather_tile<std::uint64_t>;
  }
}

TileFold tile_fold(const LaneParameters& combine) {
  if (combine.argument_type != DataType::Float32) return fold_any;
  switch (combine.op) {
    case ScalarOp::Add: return vectorised<fold_floats<double, FoldSum>>();
    case ScalarOp::Max: return vectorised<fold_floats<float, FoldMax>>();
    case ScalarOp::Min: return vectorised<fold_floats<float, FoldMin>>();
    default: return fold_any;
  }
}

}  // namespace pumice::cpu
