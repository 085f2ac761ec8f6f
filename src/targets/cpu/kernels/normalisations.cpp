// Softmax and LayerNorm, a row at a time.
#include <algorithm>

#include "base/vectorised.h"
#include "targets/cpu/kernels/kernels.h"
#include "targets/cpu/loops/parallel.h"
#include "targets/cpu/loops/vector_math.h"

namespace pumice::cpu {
namespace {

/// In pieces, so that a long row's rounding errors do not pile up.
template <class Function>
float sum_over_row(const float* row, std::int64_t length, Function function) {
  constexpr std::int64_t kPiece = 512;
  double total = 0;
  for (std::int64_t first = 0; first < length; first += kPiece) {
    const std::int64_t end = std::min(first + kPiece, length);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (std::int64_t i = first; i < end; ++i) sum += function(row[i]);
    total += sum;
  }
  return static_cast<float>(total);
}

void subtract_row_maximum(const float* from, float* to, std::int64_t length) {
  const float highest = vector_math::extreme_of<true>(from, length);
#pragma omp simd
  for (std::int64_t i = 0; i < length; ++i) to[i] = from[i] - highest;
}

/// The exponentials run across the rows, which may be much shorter than a vector.
void softmax_of_block(const float* from, float* to, std::int64_t rows, std::int64_t length) {
  for (std::int64_t row = 0; row < rows; ++row)
    subtract_row_maximum(from + row * length, to + row * length, length);
  const std::int64_t count = rows * length;
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) to[i] = vector_math::softmax_weight(to[i]);
  for (float* row = to; row < to + count; row += length) {
    const float factor = 1 / sum_over_row(row, length, [](float x) { return x; });
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i) row[i] *= factor;
  }
}

void log_softmax_of_block(const float* from, float* to, std::int64_t rows, std::int64_t length) {
  for (std::int64_t row = 0; row < rows; ++row, from += length, to += length) {
    subtract_row_maximum(from, to, length);
    const float shift = std::log(sum_over_row(
        to, length, [](float x) { return vector_math::keep_nan(x, vector_math::floored_exp(x)); }));
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i) to[i] -= shift;
  }
}

struct NormRow {
  const float *from, *scale, *bias;
  float* to;
  std::int64_t length;
};

void normalise_row(const NormRow& row, const LayerNorm& op) {
  const float *from = row.from, *scale = row.scale, *bias = row.bias;
  float* to = row.to;
  const std::int64_t length = row.length;
  const auto count = static_cast<float>(length);
  const float mean = op.subtracts_mean ? sum_over_row(from, length, [](float x) { return x; }) / count : 0;
  const float variance =
      sum_over_row(from, length, [mean](float x) { return (x - mean) * (x - mean); }) / count;
  const float factor = 1 / std::sqrt(variance + op.epsilon);
  if (scale == nullptr) {
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i) to[i] = (from[i] - mean) * factor;
  } else {
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i) to[i] = (from[i] - mean) * factor * scale[i] + bias[i];
  }
}

/// Without `weights`, which are the scale and the bias for one row, it only normalises.
void add_row_normalisation(KernelBuilder& k, const LayerNorm& op, const View& from, const View& to,
                           const std::vector<View>& weights) {
  const std::int64_t length = element_count(std::span(from.sizes).subspan(op.axis));
  k.then([=, rows = from.count() / length, normalise = vectorised<normalise_row>()] {
    const float* scale = weights.empty() ? nullptr : weights[0].data<float>();
    const float* bias = weights.empty() ? nullptr : weights[1].data<float>();
    parallel_for(rows, 4 * length, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin * length; i < end * length; i += length)
        normalise({from.data<float>() + i, scale, bias, to.data<float>() + i, length}, op);
    });
  });
}

/// Nothing if it differs from row to row.
std::optional<View> same_for_each_row(const View& weights, const Ints& sizes, int row_axis) {
  View view = weights.broadcast(sizes);
  for (int axis = 0; axis < row_axis; ++axis) {
    if (view.strides[axis] != 0) return std::nullopt;
    view.sizes[axis] = 1;
  }
  return view;
}

}  // namespace

void softmax_rows(const float* from, float* to, std::int64_t rows, std::int64_t length, bool logarithm) {
  const auto block = logarithm ? vectorised<log_softmax_of_block>() : vectorised<softmax_of_block>();
  const std::int64_t block_rows = ceil_div(2048, length);
  for (std::int64_t row = 0; row < rows; row += block_rows)
    block(from + row * length, to + row * length, std::min(block_rows, rows - row), length);
}

void add_kernel(KernelBuilder& k, const Softmax& op) {
  k.set_name("softmax rows");
  const AxisOrder order = with_axis_last(k.output().order(), op.axis);
  const View from = k.readable(k.input(0), DataType::Float32, order);
  const std::int64_t length = from.sizes[op.axis];
  k.write_dense(k.output(), DataType::Float32, order, [&](const View& to) {
    k.then([=, rows = from.count() / length] {
      parallel_for(rows, 8 * length, [&](std::int64_t begin, std::int64_t end) {
        softmax_rows(from.data<float>() + begin * length, to.data<float>() + begin * length, end - begin,
                     length, op.logarithm);
      });
    });
  });
}

void add_kernel(KernelBuilder& k, const LayerNorm& op) {
  k.set_name("layer norm rows");
  const View& output = k.output();
  const AxisOrder order = row_major(output.rank());
  const View from = k.readable(k.input(0), DataType::Float32, order);
  const std::optional<View> scale = same_for_each_row(k.input(1), output.sizes, op.axis);
  const std::optional<View> bias = same_for_each_row(k.input(2), output.sizes, op.axis);
  if (scale && bias) {
    const std::vector<View> weights{k.readable(*scale, DataType::Float32, order),
                                    k.readable(*bias, DataType::Float32, order)};
    return k.write_dense(output, DataType::Float32, order,
                         [&](const View& to) { add_row_normalisation(k, op, from, to, weights); });
  }
  const View normalised = k.temporary(DataType::Float32, output.sizes, order);
  add_row_normalisation(k, op, from, normalised, {});
  ExprBuilder e;
  const auto operand = [&](int i) { return e.operand(i, DataType::Float32); };
  k.map(e.finish(operand(0) * operand(1) + operand(2)), {normalised, k.input(1), k.input(2)}, output);
}

}  // namespace pumice::cpu
