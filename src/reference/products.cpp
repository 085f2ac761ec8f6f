// Conv, ConvTranspose and MatMul. Each is a sum of rows of weights times columns of data, a few columns at a
// time so that the inner loop vectorises. Floats and quantized codes are summed as doubles, which is exact
// for the codes; plain integers wrap.
#include <algorithm>
#include <array>

#include "reference/primitives.h"

namespace pumice::reference {
namespace {

constexpr std::int64_t kProductColumns = 32;

/// One side of a product, and the scales that its sums still need.
template <class Sum>
struct Factor {
  std::vector<Sum> values;
  std::vector<float> scales{1};

  double scale(std::int64_t channel) const { return scales[scales.size() == 1 ? 0 : channel]; }
};

template <class Sum>
std::vector<Sum> widened(const Tensor& tensor) {
  const Tensor wide = tensor.cast(std::is_same_v<Sum, double> ? DataType::Float64 : DataType::Int64);
  return {wide.elements<Sum>().begin(), wide.elements<Sum>().end()};
}

/// Scales can wait until after the sum if there is one, or one for each index along `channel_axis`.
template <class Sum>
Factor<Sum> read_factor(const Call& call, int input, int channel_axis) {
  const std::optional<Quantization>& quantization = call.input_type(input).quantization;
  if (!quantization || (quantization->scales.size() != 1 && quantization->axis != channel_axis))
    return {widened<Sum>(call.input(input))};
  Factor<Sum> factor{widened<Sum>(call.stored[input]), quantization->scales};
  for (Sum& code : factor.values) code -= quantization->zero_point;
  return factor;
}

template <class Sum>
using ColumnSums = std::array<Sum, kProductColumns>;

template <class Sum>
ColumnSums<Sum> row_times_columns(const Sum* row, const std::vector<ColumnSums<Sum>>& columns) {
  ColumnSums<Sum> sums{};
  for (std::size_t k = 0; k < columns.size(); ++k)
    for (std::int64_t j = 0; j < kProductColumns; ++j) sums[j] += row[k] * columns[k][j];
  return sums;
}

Number finished_sum(double sum, double scale, double bias) { return {.real = sum * scale + bias}; }
Number finished_sum(std::uint64_t sum, double /*scale*/, std::uint64_t bias) {
  return {.integer = static_cast<std::int64_t>(sum + bias)};
}

Ints spatial_sizes(const Ints& shape) { return {shape.begin() + 2, shape.end()}; }

/// Which input pixel each output pixel reads through each tap of the filter.
struct TapGeometry {
  Ints input, filter, output, pads;
  const Window& window;
  bool transposed;

  /// For [tap][pixel - first]. It is -1 in the padding, and beyond the last pixel.
  Ints sources(std::int64_t first) const {
    Ints result(element_count(filter) * kProductColumns, -1), pixel(output.size()), tap(filter.size());
    for (std::size_t axis = output.size(); axis-- > 0; first /= output[axis])
      pixel[axis] = first % output[axis];
    std::int64_t column = 0;
    do {
      std::int64_t row = 0;
      do {
        result[row++ * kProductColumns + column] = source(pixel, tap);
      } while (advance(tap, filter));
    } while (++column < kProductColumns && advance(pixel, output));
    return result;
  }

  std::int64_t source(const Ints& pixel, const Ints& tap) const {
    std::int64_t position = 0;
    for (std::size_t axis = 0; axis < input.size(); ++axis) {
      const std::int64_t stride = window.strides[axis],
                         shift = tap[axis] * window.dilations[axis] - pads[axis];
      if (transposed && (pixel[axis] - shift) % stride != 0) return -1;
      const std::int64_t at = transposed ? (pixel[axis] - shift) / stride : pixel[axis] * stride + shift;
      if (at < 0 || at >= input[axis]) return -1;
      position = position * input[axis] + at;
    }
    return position;
  }
};

/// `w` is [K, C / groups, filter...].
template <class Sum>
Tensor convolve(const Call& call, const Factor<Sum>& w, const Window& window, std::int64_t groups,
                bool transposed) {
  const Ints &x_shape = call.stored[0].shape(), shape = call.output_shape();
  const TapGeometry geometry{spatial_sizes(x_shape),
                             spatial_sizes(call.stored[1].shape()),
                             spatial_sizes(shape),
                             evaluate(window.pads_begin, call.symbols),
                             window,
                             transposed};
  const Factor<Sum> x = read_factor<Sum>(call, 0, -1);
  const std::vector<Sum> bias = widened<Sum>(call.input(2));
  const std::int64_t channels = x_shape[1] / groups, filters = shape[1] / groups,
                     taps = element_count(geometry.filter), plane = element_count(geometry.input),
                     pixels = element_count(geometry.output);

  Tensor result(call.input_type(0).computed_as(), shape);
  const Elements out(result);
  std::vector<ColumnSums<Sum>> columns(channels * taps);
  for (std::int64_t first = 0; first < pixels; first += kProductColumns) {
    const Ints sources = geometry.sources(first);
    for (std::int64_t image_group = 0; image_group < shape[0] * groups; ++image_group) {
      for (std::int64_t row = 0; row < channels * taps; ++row) {
        const Sum* channel = x.values.data() + (image_group * channels + row / taps) * plane;
        const std::int64_t* source = &sources[row % taps * kProductColumns];
        for (std::int64_t j = 0; j < kProductColumns; ++j)
          columns[row][j] = source[j] < 0 ? 0 : channel[source[j]];
      }
      for (std::int64_t filter = 0; filter < filters; ++filter) {
        const std::int64_t k = image_group % groups * filters + filter;
        const ColumnSums<Sum> sums = row_times_columns(w.values.data() + k * channels * taps, columns);
        for (std::int64_t j = 0; j < std::min(kProductColumns, pixels - first); ++j)
          out.set((image_group * filters + filter) * pixels + first + j,
                  finished_sum(sums[j], x.scale(0) * w.scale(k), bias[k]));
      }
    }
  }
  return result;
}

template <class Sum>
Tensor convolve_transposed(const Call& call, const ConvTranspose& op) {
  const Ints& shape = call.stored[1].shape();
  const std::int64_t channels = shape[0] / op.groups, taps = element_count(spatial_sizes(shape));
  const Factor<Sum> stored = read_factor<Sum>(call, 1, op.groups == 1 ? 1 : -1);
  Factor<Sum> w{{}, stored.scales};
  for (const std::int64_t offset : strided_offsets({op.groups, shape[1], channels, taps},
                                                   {channels * shape[1] * taps, taps, shape[1] * taps, 1}))
    w.values.push_back(stored.values[offset]);
  return convolve(call, w, op.window, op.groups, true);
}

/// Where each of the output's matrices finds its own in `operand`.
Ints matrix_offsets(const Ints& operand, const Ints& shape) {
  Ints strides = broadcast_strides(operand, shape.size());
  strides.resize(shape.size() - 2);
  return strided_offsets({shape.begin(), shape.end() - 2}, strides);
}

template <class Sum>
Tensor multiply_matrices(const Call& call) {
  const Ints shape = call.output_shape();
  const std::int64_t rows = shape[shape.size() - 2], width = shape.back(),
                     depth = call.stored[0].shape().back();
  const Factor<Sum> a = read_factor<Sum>(call, 0, -1),
                    b = read_factor<Sum>(call, 1, call.stored[1].rank() - 1);
  const std::vector<Sum> bias = widened<Sum>(call.input(2));
  const Ints a_offsets = matrix_offsets(call.stored[0].shape(), shape);
  const Ints b_offsets = matrix_offsets(call.stored[1].shape(), shape);

  Tensor result(call.input_type(0).computed_as(), shape);
  const Elements out(result);
  std::vector<ColumnSums<Sum>> columns(depth);
  for (std::int64_t matrix = 0; matrix < std::ssize(a_offsets); ++matrix) {
    for (std::int64_t first = 0; first < width; first += kProductColumns) {
      const std::int64_t count = std::min(kProductColumns, width - first);
      for (std::int64_t k = 0; k < depth; ++k)
        std::copy_n(b.values.data() + b_offsets[matrix] + k * width + first, count, columns[k].begin());
      for (std::int64_t row = 0; row < rows; ++row) {
        const ColumnSums<Sum> sums =
            row_times_columns(a.values.data() + a_offsets[matrix] + row * depth, columns);
        for (std::int64_t n = first; n < first + count; ++n)
          out.set((matrix * rows + row) * width + n,
                  finished_sum(sums[n - first], a.scale(0) * b.scale(n), bias[bias.size() == 1 ? 0 : n]));
      }
    }
  }
  return result;
}

bool sums_reals(const Call& call) { return is_float(call.input_type(0).computed_as()); }

}  // namespace

Tensor compute(const Call& call, const Conv& op) {
  const Tensor sums =
      sums_reals(call) ? convolve(call, read_factor<double>(call, 1, 0), op.window, op.groups, false)
                       : convolve(call, read_factor<std::uint64_t>(call, 1, 0), op.window, op.groups, false);
  return evaluate_expr(call, op.epilogue, &sums);
}

Tensor compute(const Call& call, const ConvTranspose& op) {
  return sums_reals(call) ? convolve_transposed<double>(call, op)
                          : convolve_transposed<std::uint64_t>(call, op);
}

Tensor compute(const Call& call, const MatMul& op) {
  const Tensor sums =
      sums_reals(call) ? multiply_matrices<double>(call) : multiply_matrices<std::uint64_t>(call);
  return evaluate_expr(call, op.epilogue, &sums);
}

}  // namespace pumice::reference
