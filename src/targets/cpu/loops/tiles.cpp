#include "targets/cpu/loops/tiles.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/vectorised.h"
#include "targets/cpu/loops/vector_math.h"

namespace pumice::cpu {
namespace {

template <class T>
struct StridedRow {
  std::int64_t to_stride, from_stride;

  void operator()(T* to, const T* from, int count) const {
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
  }
};

/// Rows are often a few dozen bytes, for which a call to memcpy or a loop over the remainder would cost more
/// than the copy. So the last piece overlaps the one before.
template <class T, int Bytes, bool Repeats>
struct RowOfPieces {
  using Piece [[gnu::vector_size(Bytes)]] = T;

  void operator()(T* to, const T* from, int count) const {
    constexpr int kLength = Bytes / sizeof(T);
    Piece piece{};
    if constexpr (Repeats) piece += *from;
    const auto move = [&](int first) {
      if constexpr (!Repeats) std::memcpy(&piece, from + first, Bytes);
      std::memcpy(to + first, &piece, Bytes);
    };
    for (int i = 0; i + kLength < count; i += kLength) move(i);
    move(count - kLength);
  }
};

/// Calls `work` with the fastest way to copy one row.
template <class T>
void with_row_copy(const Tile& to, const Tile& from, int columns, auto work) {
  const std::size_t bytes = to.column_stride == 1 ? columns * sizeof(T) : 0;
  if (bytes >= 32 && from.column_stride == 0) return work(RowOfPieces<T, 32, true>{});
  if (bytes >= 32 && from.column_stride == 1) return work(RowOfPieces<T, 32, false>{});
  if (bytes >= 8 && from.column_stride == 1) return work(RowOfPieces<T, 8, false>{});
  work(StridedRow<T>{to.column_stride, from.column_stride});
}

template <class T>
T* tile_row(const Tile& tile, int row) {
  return reinterpret_cast<T*>(tile.data) + row * tile.row_stride;
}

template <class T>
void copy_tile(Tile to, Tile from, TileSize size) {
  with_row_copy<T>(to, from, size.columns, [=](auto copy_row) {
    for (int row = 0; row < size.rows; ++row)
      copy_row(tile_row<T>(to, row), tile_row<T>(from, row), size.columns);
  });
}

template <class T>
void gather_tile(Tile to, Tile from, const TileOffsets& shared_offsets, TileSize size) {
  // A local copy, which the stores below cannot alias.
  const TileOffsets offsets = shared_offsets;
  const auto outside = static_cast<T>(offsets.outside);
  const auto each_row = [=](auto copy_row) {
    for (int row = 0; row < size.rows; ++row) {
      const std::int64_t start =
          offsets.rows != nullptr ? offsets.rows[std::int64_t{row} * offsets.row_step] : 0;
      if (start < kOutsideOffsets) {
        for (int i = 0; i < size.columns; ++i) tile_row<T>(to, row)[i * to.column_stride] = outside;
      } else {
        copy_row(tile_row<T>(to, row), tile_row<T>(from, row) + start, row);
      }
    }
  };
  if (offsets.columns == nullptr)
    return with_row_copy<T>(to, from, size.columns, [=](auto copy_row) {
      each_row([=](T* target, const T* source, int /*row*/) { copy_row(target, source, size.columns); });
    });
  const auto is_inside = [](std::int64_t offset) { return offset >= kOutsideOffsets; };
  if (offsets.columns_step == 0 && to.column_stride == 1 && from.column_stride == 0 &&
      std::all_of(offsets.columns, offsets.columns + size.columns, is_inside))
    return each_row([=](T* target, const T* source, int /*row*/) {
#pragma GCC unroll 4
      for (int i = 0; i < size.columns; ++i) target[i] = source[offsets.columns[i]];
    });
  each_row([=](T* target, const T* source, int row) {
    const std::int64_t* columns = offsets.columns + std::int64_t{row} * offsets.columns_step;
    for (int i = 0; i < size.columns; ++i)
      target[i * to.column_stride] =
          columns[i] < kOutsideOffsets ? outside : source[columns[i] + i * from.column_stride];
  });
}

struct FoldSum {
  double operator()(double a, double b) const { return a + b; }

  /// Several running results hide each addition's latency, and fill a vector.
  static double with_row(double total, const float* values, int count) {
    constexpr int kWays = 16;
    int done = 0;
    if (count >= kWays) {
      double partial[kWays] = {};  // NOLINT(modernize-avoid-c-arrays)
      for (; done + kWays <= count; done += kWays) {
#pragma omp simd
        for (int way = 0; way < kWays; ++way) partial[way] += values[done + way];
      }
      for (int ways = kWays / 2; ways > 0; ways /= 2)
        for (int way = 0; way < ways; ++way) partial[way] += partial[way + ways];
      total += partial[0];
    }
    for (; done < count; ++done) total += values[done];
    return total;
  }
};

template <bool IsLargest>
struct FoldExtreme {
  float operator()(float a, float b) const { return (IsLargest ? a > b : a < b) || std::isnan(a) ? a : b; }

  static float with_row(float total, const float* values, int count) {
    return FoldExtreme()(total, vector_math::extreme_of<IsLargest>(values, count));
  }
};

template <class Total, class Combine>
void fold_floats(Tile accumulators, const std::byte* values, TileSize size,
                 const LaneParameters& /*parameters*/) {
  const Combine combine;
  const auto* source = reinterpret_cast<const float*>(values);
  for (int row = 0; row < size.rows; ++row, source += size.columns) {
    Total* totals = tile_row<Total>(accumulators, row);
    const std::int64_t stride = accumulators.column_stride;
    if (stride == 0) {
      *totals = Combine::with_row(*totals, source, size.columns);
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

}  // namespace

TileCopy tile_copy(int element_size) {
  switch (element_size) {
    case 1: return vectorised<copy_tile<std::uint8_t>>();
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
    case ScalarOp::Max: return vectorised<fold_floats<float, FoldExtreme<true>>>();
    case ScalarOp::Min: return vectorised<fold_floats<float, FoldExtreme<false>>>();
    default: return fold_any;
  }
}

}  // namespace pumice::cpu
