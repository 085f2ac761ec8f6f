// Convolutions, transposed ones, and products with constant weights.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "passes/rewriting.h"
#include "targets/nvdla/compiler/convolution.h"
#include "targets/nvdla/compiler/image_convolution.h"
#include "targets/nvdla/compiler/lowering.h"
#include "targets/nvdla/compiler/moves.h"
#include "targets/nvdla/compiler/rules.h"

namespace pumice::nvdla {
namespace {

/// All but the weights and the sweeps.
Filter grouped_filter(Lowering& lowering, const Node& node, Field channels, Field groups) {
  const Graph& graph = lowering.graph;
  const Field kernels = lowering.result_extent().channels;
  const std::vector<float> bias = to_floats(decoded_constant(graph, node.inputs[2]));
  const Type& weights = graph.type(node.inputs[1]);
  const std::optional<Quantization>& codes = weights.quantization;
  const bool keeps_codes = codes && weights.element == DataType::Int8 && codes->zero_point == 0 &&
                           (!has_channel_scales(weights) || codes->axis == filter_axis(graph, node));
  if (codes && !keeps_codes && lowering.result_format().is_integer())
    lowering.assembler.note(
        kPrecisionRule.applied(fmt::format("{} is quantized anew, since CONV needs INT8 weights about zero, "
                                           "with one scale for each filter at most",
                                           value_text(graph, node.inputs[1]))));
  Filter filter;
  for (Field kernel = 0; kernel < kernels; ++kernel) {
    filter.first_channels.push_back(kernel / (kernels / groups) * (channels / groups));
    filter.bias.push_back(bias[kernel % bias.size()]);
    if (keeps_codes) filter.scales.push_back(codes->scales[kernel % codes->scales.size()]);
  }
  return filter;
}

Tensor transposed(const Tensor& matrix, Field rows, Field columns) {
  constexpr Field kTileRows = 32;
  Tensor result(DataType::Float32, {columns, rows});
  const float* from = matrix.elements<float>().data();
  float* to = result.elements<float>().data();
  for (const Interval tile : pieces_of(rows, kTileRows))
    for (Field column = 0; column < columns; ++column)
      for (Field row = tile.first; row < tile.end(); ++row)
        to[column * rows + row] = from[row * columns + column];
  return result;
}

/// Along an axis of a transposed convolution, input i and tap r meet at i * stride + r * dilation - pad. So
/// the outputs q * stride + phase are an ordinary convolution over q, with some of the taps.
struct Phase {
  Sweep sweep;
  /// The model's tap for each of the sweep's, or -1.
  Ints taps;
};

Phase phase_of(const Sweep& whole, Field phase) {
  std::map<Field, Field> by_shift;
  for (Field tap = 0; tap < whole.taps; ++tap)
    if (const Field distance = phase + whole.pad - tap * whole.dilation; distance % whole.stride == 0)
      by_shift[distance / whole.stride] = tap;
  if (by_shift.empty()) return {{}, {-1}};
  // The shifts are evenly spaced.
  Phase result{{.taps = std::ssize(by_shift), .pad = -by_shift.begin()->first}};
  if (by_shift.size() > 1)
    result.sweep.dilation = std::next(by_shift.begin())->first - by_shift.begin()->first;
  for (const auto& [shift, tap] : by_shift) result.taps.push_back(tap);
  return result;
}

/// [C, K / groups, rows, columns] -> [K, C / groups, the phase's rows, its columns]
Tensor phase_weights(const Tensor& weights, Field groups, const Phase& y, const Phase& x) {
  const Ints& shape = weights.shape();
  const Field channels = shape[0] / groups, kernels = shape[1];
  Tensor result(DataType::Float32, {kernels * groups, channels, y.sweep.taps, x.sweep.taps});
  const float* from = weights.elements<float>().data();
  float* to = result.elements<float>().data();
  for (Field kernel = 0; kernel < kernels * groups; ++kernel)
    for (Field channel = kernel / kernels * channels; channel < (kernel / kernels + 1) * channels; ++channel)
      for (const Field row : y.taps)
        for (const Field column : x.taps)
          *to++ = row < 0 || column < 0
                      ? 0
                      : from[((channel * kernels + kernel % kernels) * shape[2] + row) * shape[3] + column];
  return result;
}

std::pair<Sweep, Sweep> filter_sweeps(const Window& window, const Tensor& weights) {
  return sweeps_of(window, std::span(weights.shape()).subspan(2));
}

void note_ties(Lowering& lowering, const Filter& filter, const Format& input, const Format& output) {
  if (filter.scales.empty() || !input.is_integer()) return;
  const double ratio = double{filter.scales[0]} * input.scale / output.scale;
  const int bits = -std::ilogb(ratio);
  if (bits > 0 && bits <= 10 && std::ldexp(ratio, bits) == 1)
    lowering.assembler.note(
        kPrecisionRule.declined(fmt::format("its scales are powers of two, so about 1 sum in {} lies halfway "
                                            "between two codes; the NVDLA rounds those "
                                            "away from zero, and ONNX to even",
                                            1 << bits)));
}

View lower_product(Lowering& lowering, const View& input, const Filter& filter) {
  const Steps steps = lowering.chain().steps;
  if (!lowering.has_digits()) {
    const View output = lowering.destination();
    note_ties(lowering, filter, input.format, output.format);
    convolve(lowering.assembler, input, filter, steps, output);
    return output;
  }
  const Digits digits = lowering.digit_destinations(high_digit_scale(filter, input.format, steps));
  convolve_to_digits(lowering.assembler, input, filter, steps, digits);
  lowering.assembler.note(kPrecisionRule.applied(fmt::format(
      "it is computed twice, for two INT8 digits with steps of {:.4g} and {:.4g}, which the host adds",
      digits.high.format.scale, digits.low.format.scale)));
  return digits.high;
}

}  // namespace

View lower_conv(Lowering& lowering, const Node& node) {
  const auto& conv = *node.as<pumice::Conv>();
  const Extent extent = lowering.extent_of(node.inputs[0]);
  const Tensor weights = decoded_constant(lowering.graph, node.inputs[1]);
  Filter filter = grouped_filter(lowering, node, extent.channels, conv.groups);
  std::tie(filter.y, filter.x) = filter_sweeps(conv.window, weights);
  filter.weights = weights.reshaped({weights.shape()[0], weights.shape()[1], filter.y.taps, filter.x.taps});
  if (!lowering.has_digits() && suits_image(lowering.assembler.hardware(), filter, extent,
                                            lowering.result_format().precision, lowering.result_extent())) {
    if (const std::optional<View> image = lowering.read_image(node.inputs[0])) {
      const Steps steps = lowering.chain().steps;
      const View output = lowering.destination();
      convolve_image(lowering.assembler, *image, filter, steps, output);
      return output;
    }
  }
  return lower_product(lowering, lowering.read(node.inputs[0]), filter);
}

View lower_matmul(Lowering& lowering, const Node& node) {
  const Graph& graph = lowering.graph;
  const Type& data = graph.type(node.inputs[0]);
  if (data.rank() != 2)
    refuse(kOperatorRule,
           fmt::format("it multiplies along the last axis of {} ({}), and CONV sums over channels",
                       value_text(graph, node.inputs[0]), shape_text(data.shape, graph.symbols)));
  const View input = lowering.read(node.inputs[0]);
  const Extent& extent = input.extent;
  const Field kernels = lowering.result_extent().channels;
  Filter filter = grouped_filter(lowering, node, extent.channels, 1);
  filter.y.taps = extent.height;
  filter.x.taps = extent.width;
  filter.weights =
      transposed(decoded_constant(graph, node.inputs[1]), extent.channels * extent.pixels(), kernels)
          .reshaped({kernels, extent.channels, extent.height, extent.width});
  return lower_product(lowering, input, filter);
}

View lower_conv_transpose(Lowering& lowering, const Node& node) {
  const ConvTranspose& op = *node.as<ConvTranspose>();
  Assembler& assembler = lowering.assembler;
  const View input = lowering.read(node.inputs[0]);
  Tensor weights = decoded_constant(lowering.graph, node.inputs[1]);
  const auto [y, x] = filter_sweeps(op.window, weights);
  weights = weights.reshaped({weights.shape()[0], weights.shape()[1], y.taps, x.taps});
  constexpr Field kRubikMostStride = 32;
  require_at_most(std::max(y.stride, x.stride), kRubikMostStride, "its stride", "the NVDLA");

  const Extent wanted = lowering.result_extent();
  const Format format = lowering.result_format();
  const Field count = y.stride * x.stride, spacing = round_up(wanted.channels, input.atom_channels);
  const Extent coarse{count * spacing, ceil_div(wanted.height, y.stride), ceil_div(wanted.width, x.stride)};
  const Extent whole{wanted.channels, coarse.height * y.stride, coarse.width * x.stride};
  require_at_most(std::max(whole.height, whole.width), kLongestSide, "its size in whole strides",
                  "an engine");
  const View output = whole == wanted ? lowering.destination() : assembler.scratch(whole, format);
  const View stacked = count == 1 ? output : assembler.scratch(coarse, format);

  std::vector<View> phases;
  Filter filter = grouped_filter(lowering, node, input.extent.channels, op.groups);
  for (Field index = 0; index < count; ++index) {
    const Phase rows = phase_of(y, index / x.stride), columns = phase_of(x, index % x.stride);
    filter.weights = phase_weights(weights, op.groups, rows, columns);
    if (!input.format.is_integer() && std::min(rows.taps[0], columns.taps[0]) < 0) assembler.note_spreading();
    filter.y = rows.sweep;
    filter.x = columns.sweep;
    phases.push_back(stacked.channels({index * spacing, wanted.channels}));
    convolve(assembler, input, filter, {}, phases.back());
  }
  if (count == 1) return output;

  const bool uses_rubik = assembler.hardware().has_extras && coarse.channels <= kLongestSide;
  assembler.note(kOperatorRule.applied(
      fmt::format("it runs as {} convolutions, one for each phase of its stride, which {} interleaves", count,
                  uses_rubik ? "RUBIK" : "SDP")));
  if (uses_rubik) {
    assembler.add(
        Rubik{stacked.cube(), output.cube(), RubikMode::Contract, format.precision, x.stride, y.stride});
  } else {
    interleave(assembler, phases, y.stride, x.stride, output);
  }
  return output.crop({0, wanted.height}, {0, wanted.width});
}

}  // namespace pumice::nvdla
