// Attention with a query in each lane of a few vectors. Keys and values are then only broadcast, so they are
// read where they lie, and the softmax never looks across lanes.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "ir/masks.h"
#include "ir/ops.h"
#include "targets/cpu/loops/parallel.h"
#include "targets/cpu/loops/vector_math.h"

namespace pumice::cpu {

inline float with_mask(float score, float mask) { return mask <= kReplacingMask ? mask : score + mask; }

struct StridedMatrix {
  float* data = nullptr;
  std::int64_t row_stride = 0, column_stride = 0;

  float& at(std::int64_t row, std::int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
};

/// Some queries of one head, which fill whole vectors.
struct QueryBlock {
  static constexpr std::int64_t kMostVectors = 3;

  /// The mask may have no data. Its rows are the queries', and are neighbours or all the same.
  StridedMatrix queries, keys, values, mask, result;
  std::int64_t vectors = 0, key_count = 0, key_size = 0, value_size = 0;
  /// The last block overlaps the one before, and leaves the results of so many queries to it.
  std::int64_t repeated = 0;
  Attention op;
};

template <int Lanes, int Vectors>
class QueryLanes {
 public:
  explicit QueryLanes(const QueryBlock& block)
      : block_(block),
        scores_(reinterpret_cast<Row*>(
            thread_scratch((kKeyTile + block.key_size + block.value_size) * std::int64_t{sizeof(Row)}))),
        queries_(scores_ + kKeyTile),
        sums_(queries_ + block.key_size) {}

  void run() {
    for (int query = 0; query < kWidth; ++query)
      for (std::int64_t i = 0; i < block_.key_size; ++i) queries_[i][query] = block_.queries.at(query, i);
    std::fill_n(sums_, block_.value_size, Row{});
    largest_.fill(-kInfinity);
    for (std::int64_t first = 0; first < block_.key_count; first += kKeyTile)
      take_keys(first, std::min(kKeyTile, block_.key_count - first));
    for (std::int64_t query = block_.repeated; query < kWidth; ++query) {
      const bool is_zero = block_.mask.data != nullptr && block_.op.zeroes_hidden_rows &&
                           largest_[query] <= Attention::kHiddenScore && !std::isnan(totals_[query]);
      const float inverse = is_zero ? 0 : 1 / totals_[query];
      for (std::int64_t i = 0; i < block_.value_size; ++i)
        block_.result.at(query, i) = is_zero ? 0 : sums_[i][query] * inverse;
    }
  }

 private:
  static constexpr int kWidth = Lanes * Vectors;
  /// The sums of so many rows fill the registers.
  static constexpr int kRowsAtOnce = Lanes == 16 || Vectors == 1 ? 8 : 4;
  /// Their scores stay in the nearest cache.
  static constexpr std::int64_t kKeyTile = 96;
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  using Row = std::array<float, kWidth>;
  using Vector [[gnu::vector_size(Lanes * sizeof(float)), gnu::may_alias]] = float;

  static Vector& vector_of(Row& row, int index) { return reinterpret_cast<Vector*>(row.data())[index]; }

  /// Calls `take` with each row of a * b from `first` on, a vector at a time.
  template <int Rows>
  static void multiply(const StridedMatrix& a, Row* b, std::int64_t first, std::int64_t rows,
                       std::int64_t depth, auto take) {
    for (; first + Rows <= rows; first += Rows) {
      Vector sums[Rows][Vectors] = {};  // NOLINT(modernize-avoid-c-arrays)
      const float* column = &a.at(first, 0);
      for (std::int64_t i = 0; i < depth; ++i, column += a.column_stride) {
#pragma GCC unroll 32
        for (int j = 0; j < Rows * Vectors; ++j)
          sums[j / Vectors][j % Vectors] += column[j / Vectors * a.row_stride] * vector_of(b[i], j % Vectors);
      }
#pragma GCC unroll 32
      for (int j = 0; j < Rows * Vectors; ++j)
        take(first + j / Vectors, j % Vectors, sums[j / Vectors][j % Vectors]);
    }
    if constexpr (Rows > 1) multiply<Rows / 2>(a, b, first, rows, depth, take);
  }

  void take_keys(std::int64_t first, std::int64_t count) {
    const StridedMatrix &keys = block_.keys, &values = block_.values;
    multiply<kRowsAtOnce>(
        {&keys.at(first, 0), keys.row_stride, keys.column_stride}, queries_, 0, count, block_.key_size,
        [scores = scores_, scale = block_.op.scale](std::int64_t key, int index, const Vector& sum) {
          vector_of(scores[key], index) = sum * scale;
        });
    if (block_.mask.data != nullptr) add_mask(first, count);
    alignas(Vector) Row factors = weigh(count);
    multiply<kRowsAtOnce>({&values.at(first, 0), values.column_stride, values.row_stride}, scores_, 0,
                          block_.value_size, count,
                          [&, sums = sums_](std::int64_t row, int index, const Vector& sum) {
                            Vector& total = vector_of(sums[row], index);
                            total = total * vector_of(factors, index) + sum;
                          });
  }

  void add_mask(std::int64_t first, std::int64_t count) {
    for (std::int64_t key = 0; key < count; ++key) {
      float* scores = scores_[key].data();
      const float* mask = &block_.mask.at(0, first + key);
      if (block_.mask.row_stride == 0) {
        const float common = *mask;
#pragma omp simd
        for (int i = 0; i < kWidth; ++i) scores[i] = with_mask(scores[i], common);
      } else {
#pragma omp simd
        for (int i = 0; i < kWidth; ++i) scores[i] = with_mask(scores[i], mask[i]);
      }
    }
  }

  /// Turns the scores into weights, and gives what the earlier sums must be multiplied by.
  Row weigh(std::int64_t count) {
    alignas(Vector) Row shifts = largest_, factors{}, totals{};
    for (std::int64_t key = 0; key < count; ++key) {
#pragma GCC unroll 4
      for (int i = 0; i < Vectors; ++i) {
        const Vector &score = vector_of(scores_[key], i), &shift = vector_of(shifts, i);
        vector_of(shifts, i) = score > shift ? score : shift;
      }
    }
#pragma omp simd
    for (int i = 0; i < kWidth; ++i) {
      const float largest = shifts[i];
      // While every key has been masked there is nothing to subtract.
      shifts[i] = largest == -kInfinity ? 0 : largest;
      factors[i] = vector_math::softmax_weight(largest_[i] - shifts[i]);
      largest_[i] = largest;
    }
    for (std::int64_t key = 0; key < count; ++key) {
      float* scores = scores_[key].data();
#pragma omp simd
      for (int i = 0; i < kWidth; ++i) {
        scores[i] = vector_math::softmax_weight(scores[i] - shifts[i]);
        totals[i] += scores[i];
      }
    }
#pragma omp simd
    for (int i = 0; i < kWidth; ++i) totals_[i] = totals_[i] * factors[i] + totals[i];
    return factors;
  }

  const QueryBlock& block_;
  Row *scores_, *queries_, *sums_;
  Row largest_{}, totals_{};
};

template <int Lanes>
void attend_in_lanes(const QueryBlock& block) {
  if (block.vectors == 1) return QueryLanes<Lanes, 1>(block).run();
  if (block.vectors == 2) return QueryLanes<Lanes, 2>(block).run();
  QueryLanes<Lanes, QueryBlock::kMostVectors>(block).run();
}

}  // namespace pumice::cpu
