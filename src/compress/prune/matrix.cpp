#include "compress/prune/matrix.h"

#include <algorithm>
#include <numeric>

#include "api/compile.h"
#include "base/interruption.h"
#include "runtime/engine_state.h"

namespace pumice::pruning {
namespace {

/// Below this many multiply-adds, an engine takes longer to build than it saves.
constexpr double kLeastEngineProduct = 1e7;
/// The same for a GPU, which has a kernel to compile and the operands to copy.
constexpr double kLeastGpuProduct = 1e10;
constexpr std::int64_t kLargestDirectInverse = 160;

Context product_context(const Factor& a, const Factor& b, const BuildOptions& build) {
  Graph graph;
  const auto operand = [&](const char* name, const Factor& factor) {
    const ValueId input = graph.add_input(name, {DataType::Float32, {factor.rows, factor.columns}});
    return factor.transposed ? graph.add(Transpose{{1, 0}}, {input}) : input;
  };
  const ValueId left = operand("a", a), right = operand("b", b);
  graph.add_output("product",
                   graph.add(MatMul{}, {left, right, graph.add_constant(Tensor(DataType::Float32, {1}))}));
  return make_engine(compile(std::move(graph), build), {.threads = build.threads}).create_context();
}

Tensor borrowed_tensor(const Factor& factor) {
  return {DataType::Float32,
          {factor.rows, factor.columns},
          Bytes(const_cast<float*>(factor.data), factor.rows * factor.columns * sizeof(float), nullptr)};
}

}  // namespace

Ints counting(std::int64_t count, std::int64_t first) {
  Ints numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Matrix Matrix::picked(const Ints& row_indices, const Ints& column_indices) const {
  Matrix part(std::ssize(row_indices), std::ssize(column_indices));
  float* to = part.values.data();
  for (const std::int64_t row : row_indices)
    for (const std::int64_t column : column_indices) *to++ = (*this)[row][column];
  return part;
}

Matrix Matrix::block(std::int64_t row, std::int64_t column, std::int64_t row_count,
                     std::int64_t column_count) const {
  Matrix part(row_count, column_count);
  for (std::int64_t i = 0; i < row_count; ++i) std::copy_n((*this)[row + i] + column, column_count, part[i]);
  return part;
}

void Matrix::set_block(std::int64_t row, std::int64_t column, const Matrix& part) {
  for (std::int64_t i = 0; i < part.rows; ++i) std::copy_n(part[i], part.columns, (*this)[row + i] + column);
}

Matrix Matrix::transposed() const {
  constexpr std::int64_t kTile = 16;
  Matrix result(columns, rows);
  for (std::int64_t top = 0; top < rows; top += kTile)
    for (std::int64_t j = 0; j < columns; ++j)
      for (std::int64_t i = top; i < std::min(top + kTile, rows); ++i) result[j][i] = (*this)[i][j];
  return result;
}

void Matrix::add(const Matrix& other, float factor) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += factor * other.values[i];
}

Matrix Products::multiply(const Factor& a, const Factor& b) {
  interruption_point();
  const std::int64_t columns = b.transposed ? b.rows : b.columns;
  const double work = static_cast<double>(a.rows * a.columns) * static_cast<double>(columns);
  if (work < kLeastEngineProduct) return small_product(a, b);
  const std::array<std::int64_t, 6> key{a.rows, a.columns, a.transposed, b.rows, b.columns, b.transposed};
  auto context = contexts_.find(key);
  if (context == contexts_.end()) {
    BuildOptions build = build_;
    if (work < kLeastGpuProduct) build.device = Device::Cpu;
    context = contexts_.emplace(key, product_context(a, b, build)).first;
  }
  const Tensor product = context->second.run({borrowed_tensor(a), borrowed_tensor(b)}).front();
  Matrix result;
  result.rows = product.shape()[0];
  result.columns = columns;
  const std::span<const float> values = product.elements<float>();
  result.values.assign(values.begin(), values.end());
  return result;
}

// By halves, so that nearly all the work is in products. For a = [P Q; Q' R], with T = Q' / P and
// S = R - T Q, the inverse is [1/P + T' (1/S) T, -T' (1/S); -(1/S) T, 1/S].
Matrix Products::inverse(const Matrix& a) {
  if (a.rows <= kLargestDirectInverse) {
    Matrix identity(a.rows, a.rows);
    for (std::int64_t i = 0; i < a.rows; ++i) identity[i][i] = 1;
    return divided(identity, a);
  }
  const std::int64_t half = a.rows / 2, rest = a.rows - half;
  Matrix top = inverse(a.block(0, 0, half, half));
  const Matrix below = a.block(half, 0, rest, half), t = multiply(below, top);
  Matrix schur = a.block(half, half, rest, rest);
  schur.add(multiply(t, transpose(below)), -1);
  const Matrix bottom = inverse(schur);
  Matrix corner = multiply(bottom, t);
  top.add(multiply(transpose(t), corner), 1);
  for (float& value : corner.values) value = -value;

  Matrix result(a.rows, a.rows);
  result.set_block(0, 0, top);
  result.set_block(half, 0, corner);
  result.set_block(0, half, corner.transposed());
  result.set_block(half, half, bottom);
  return result;
}

}  // namespace pumice::pruning
