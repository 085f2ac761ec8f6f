// The linear algebra that pruning needs.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/numbers.h"
#include "pumice/engine.h"

namespace pumice::pruning {

/// Row-major.
struct Matrix {
  std::int64_t rows = 0, columns = 0;
  std::vector<float> values;

  Matrix() = default;
  /// Filled with zeros.
  Matrix(std::int64_t row_count, std::int64_t column_count)
      : rows(row_count), columns(column_count), values(row_count * column_count) {}

  float* operator[](std::int64_t row) { return values.data() + row * columns; }
  const float* operator[](std::int64_t row) const { return values.data() + row * columns; }

  Matrix picked(const Ints& row_indices, const Ints& column_indices) const;
  Matrix block(std::int64_t row, std::int64_t column, std::int64_t row_count,
               std::int64_t column_count) const;
  void set_block(std::int64_t row, std::int64_t column, const Matrix& part);
  Matrix transposed() const;
  void add(const Matrix& other, float factor);
};

/// first, first + 1, ...
Ints counting(std::int64_t count, std::int64_t first = 0);

/// Some rows of a matrix, which may stand for their transpose.
struct Factor {
  const float* data;
  std::int64_t rows, columns;
  bool transposed = false;

  Factor(const Matrix& whole) : Factor(whole, 0, whole.rows) {}
  Factor(const Matrix& whole, std::int64_t first_row, std::int64_t row_count)
      : data(whole[first_row]), rows(row_count), columns(whole.columns) {}
};

inline Factor transpose(Factor factor) {
  factor.transposed = !factor.transposed;
  return factor;
}

/// Eigen is compiled for the oldest processors, and has one thread. So large products run as engines,
/// which last as long as this does.
class Products {
 public:
  /// The largest products run on the device of `build`, and the others on the CPU.
  explicit Products(BuildOptions build) : build_(std::move(build)) {}

  Matrix multiply(const Factor& a, const Factor& b);
  /// Of a symmetric, positive definite matrix.
  Matrix inverse(const Matrix& a);

 private:
  BuildOptions build_;
  std::map<std::array<std::int64_t, 6>, Context> contexts_;
};

// These are Eigen's.
Matrix small_product(const Factor& a, const Factor& b);
/// b * inverse(a), for a symmetric, positive definite `a`. One that rounding has left just short of that is
/// damped until it is.
Matrix divided(const Matrix& b, const Matrix& a);
/// The lower triangular L with L * transpose(L) = a, for such an `a`.
Matrix cholesky(const Matrix& a);
/// The sum of max(a[i], b[i]).
float sum_of_larger(const float* a, const float* b, std::int64_t count);
void middle_of_three(const float* a, const float* b, const float* c, float* middle, std::int64_t count);

}  // namespace pumice::pruning
