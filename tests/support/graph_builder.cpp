#include "support/graph_builder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "support/tensors.h"

namespace pumice::test {
namespace {

Ints for_each_axis(const Ints& list, int count) { return list.size() == 1 ? Ints(count, list[0]) : list; }

Window window_from(const WindowSpec& spec, int axes) {
  Window window{.strides = for_each_axis(spec.stride, axes), .dilations = for_each_axis(spec.dilation, axes)};
  const Ints size = for_each_axis(spec.size, axes), pads = for_each_axis(spec.pads, 2 * axes);
  for (int axis = 0; axis < axes; ++axis) {
    const std::int64_t half = (size[axis] - 1) * window.dilations[axis] / 2;
    window.pads_begin.emplace_back(pads.empty() ? half : pads[axis]);
    window.pads_end.emplace_back(pads.empty() ? half : pads[axes + axis]);
  }
  return window;
}

Ints filter_shape(std::int64_t first, std::int64_t second, const WindowSpec& spec, int axes) {
  Ints shape = for_each_axis(spec.size, axes);
  shape.insert(shape.begin(), {first, second});
  return shape;
}

std::int64_t stride_of_axis(const Ints& shape, int axis) {
  return element_count(std::span(shape).subspan(axis + 1));
}

/// Keeps the two largest of each group of four along `axis`.
void prune_to_two_of_four(const Tensor& weights, int axis) {
  const auto values = weights.elements<float>();
  const std::int64_t step = stride_of_axis(weights.shape(), axis), channels = weights.shape()[axis];
  for (std::int64_t i = 0; i < weights.count(); ++i) {
    const std::int64_t channel = i / step % channels;
    if (channel % 4 != 0) continue;
    std::vector<float*> run;
    for (std::int64_t j = 0; j < 4 && channel + j < channels; ++j) run.push_back(&values[i + j * step]);
    std::sort(run.begin(), run.end(), [](float* a, float* b) { return std::abs(*a) > std::abs(*b); });
    for (std::size_t j = 2; j < run.size(); ++j) *run[j] = 0;
  }
}

Quantization scales_along(const Tensor& weights, int axis) {
  const std::int64_t step = stride_of_axis(weights.shape(), axis), count = weights.shape()[axis];
  Quantization quantization{.scales = std::vector<float>(count, 1e-6F), .axis = axis};
  const auto values = weights.elements<float>();
  for (std::int64_t i = 0; i < weights.count(); ++i) {
    float& scale = quantization.scales[i / step % count];
    scale = std::max(scale, std::abs(values[i]) / 127);
  }
  return quantization;
}

}  // namespace

std::string GraphBuilder::next_name(const std::string& stem) {
  return stem + std::to_string(++name_counts_[stem]);
}

Graph GraphBuilder::finish(const std::vector<ValueId>& outputs) {
  for (const ValueId output : outputs) graph.add_output("y" + std::to_string(graph.outputs().size()), output);
  graph.validate();
  return graph;
}

Dim GraphBuilder::symbol(std::string name, std::int64_t min, std::int64_t opt, std::int64_t max) {
  graph.symbols.push_back({.name = std::move(name), .min = min, .opt = opt, .max = max});
  return Dim::symbol(static_cast<int>(graph.symbols.size()) - 1);
}

Dim GraphBuilder::data_symbol(std::string name, std::int64_t max) {
  Dim size = symbol(std::move(name), 0, max, max);
  graph.symbols.back().from_data = true;
  return size;
}

ValueId GraphBuilder::input(Shape shape, DataType type) {
  return graph.add_input("x" + std::to_string(graph.inputs().size()),
                         {.element = type, .shape = std::move(shape)});
}

ValueId GraphBuilder::constant(Tensor tensor) {
  return graph.add_constant(std::move(tensor), next_name("constant"));
}

ValueId GraphBuilder::scalar(double value, DataType type) { return constant(tensor_of({}, {value}, type)); }

ValueId GraphBuilder::random(Ints shape, double low, double high) {
  return constant(random_tensor(DataType::Float32, std::move(shape), 1000 + seed_++, low, high));
}

ValueId GraphBuilder::weights(Ints shape, int filter_axis, int channel_axis, WeightsSpec spec) {
  const double summed = static_cast<double>(element_count(shape)) / static_cast<double>(shape[filter_axis]);
  const double limit = std::sqrt(3 / std::max(summed, 1.0));
  const Tensor values = random_tensor(DataType::Float32, shape, 1000 + seed_++, -limit, limit);
  if (spec.sparse) prune_to_two_of_four(values, channel_axis);
  if (!spec.quantized) return graph.add_constant(values, next_name("weights"));

  const Type type{spec.codes, to_shape(shape), scales_along(values, filter_axis)};
  const ValueId codes = graph.add_constant(encode(values, type), next_name("weights"));
  graph.value(codes).type = type;
  return dequantize(codes);
}

std::vector<ValueId> GraphBuilder::node_outputs(Op op, std::vector<ValueId> inputs, const std::string& stem) {
  const std::string type(name_of(op)), name = next_name(stem.empty() ? lower_case(type) : stem);
  const NodeId id =
      graph.add_node(std::move(op), std::move(inputs), Origin{.sources = {{name, type, graph.node_count()}}});
  std::vector<ValueId> outputs = graph.node(id).outputs;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    graph.value(outputs[i]).name = name + "_out" + (i == 0 ? "" : std::to_string(i));
  return outputs;
}

ValueId GraphBuilder::node(Op op, std::vector<ValueId> inputs, const std::string& stem) {
  return node_outputs(std::move(op), std::move(inputs), stem).front();
}

ValueId GraphBuilder::pointwise(std::vector<ValueId> inputs, const Formula& formula,
                                const std::string& stem) {
  ExprBuilder e;
  std::vector<Scalar> operands;
  operands.reserve(inputs.size());
  for (const ValueId input : inputs)
    operands.push_back(e.operand(static_cast<int>(operands.size()), graph.type(input).computed_as()));
  return node(Pointwise{e.finish(formula(operands))}, std::move(inputs), stem);
}

ValueId GraphBuilder::op(ScalarOp op, std::vector<ValueId> inputs) {
  const auto formula = [op](std::span<const Scalar> x) { return apply(op, {x.begin(), x.end()}); };
  return pointwise(std::move(inputs), formula, lower_case(name_of(op)));
}

ValueId GraphBuilder::leaky_relu(ValueId x, double slope) {
  return pointwise(
      {x},
      [=](auto in) {
        return apply(ScalarOp::LeakyRelu, {in[0], slope});
      },
      "leakyrelu");
}

ValueId GraphBuilder::clip(ValueId x, double low, double high) {
  return pointwise(
      {x}, [=](auto in) { return clamp(in[0], low, high); }, "clip");
}

ValueId GraphBuilder::batch_norm(ValueId x) {
  Ints sizes(shape(x).size() - 1, 1);
  sizes[0] = shape(x)[1].value();
  return pointwise(
      {x, random(sizes, 0.5, 1.5), random(sizes, -0.5, 0.5)}, [](auto in) { return in[0] * in[1] + in[2]; },
      "norm");
}

ValueId GraphBuilder::cast(ValueId x, DataType type) {
  const ValueId result = pointwise(
      {x}, [=](auto in) { return pumice::cast(in[0], type); }, "cast");
  graph.value(result).type.element = type;
  return result;
}

ValueId GraphBuilder::quantize(ValueId x, float scale, std::int32_t zero_point, DataType type) {
  const ValueId codes = node(Pointwise{identity_expr(DataType::Float32)}, {x}, "quantize");
  graph.value(codes).type.element = type;
  graph.value(codes).type.quantization = Quantization{.scales = {scale}, .zero_point = zero_point};
  return codes;
}

ValueId GraphBuilder::dequantize(ValueId x) {
  return node(Pointwise{identity_expr(DataType::Float32)}, {x}, "dequantize");
}

ValueId GraphBuilder::qdq(ValueId x, float scale, std::int32_t zero_point, DataType type) {
  return dequantize(quantize(x, scale, zero_point, type));
}

ValueId GraphBuilder::conv(ValueId x, const ConvSpec& spec) {
  const int axes = graph.type(x).rank() - 2;
  const Ints sizes = filter_shape(spec.filters, shape(x)[1].value() / spec.groups, spec.window, axes);
  return node(Conv{.window = window_from(spec.window, axes), .groups = spec.groups},
              {x, weights(sizes, 0, 1, spec.weights), random({spec.filters}, -0.25, 0.25)});
}

ValueId GraphBuilder::conv_transpose(ValueId x, const ConvSpec& spec) {
  const int axes = graph.type(x).rank() - 2;
  const Ints sizes = filter_shape(shape(x)[1].value(), spec.filters / spec.groups, spec.window, axes);
  return node(ConvTranspose{.window = window_from(spec.window, axes), .groups = spec.groups},
              {x, weights(sizes, 1, 0, spec.weights), random({spec.filters}, -0.25, 0.25)});
}

ValueId GraphBuilder::linear(ValueId x, std::int64_t columns, WeightsSpec spec) {
  return node(MatMul{},
              {x, weights({shape(x).back().value(), columns}, 1, 0, spec), random({columns}, -0.25, 0.25)});
}

ValueId GraphBuilder::matmul(ValueId a, ValueId b) {
  return node(MatMul{}, {a, b, constant(Tensor(graph.type(a).computed_as(), {1}))});
}

Pool GraphBuilder::pool_op(ValueId x, Reducer reducer, const WindowSpec& window) const {
  const int axes = graph.type(x).rank() - 2;
  return {.reducer = reducer,
          .filter = for_each_axis(window.size, axes),
          .window = window_from(window, axes),
          .overhang = Shape(axes, 0)};
}

ValueId GraphBuilder::max_pool(ValueId x, const WindowSpec& window) {
  return node(pool_op(x, Reducer::Max, window), {x});
}

ValueId GraphBuilder::mean_pool(ValueId x, const WindowSpec& window, bool counts_padding) {
  Pool pool = pool_op(x, Reducer::Mean, window);
  pool.mean_counts_padding = counts_padding;
  return node(pool, {x});
}

ValueId GraphBuilder::global_mean(ValueId x) {
  Ints axes(shape(x).size() - 2);
  std::iota(axes.begin(), axes.end(), 2);
  return reduce(x, Reducer::Mean, axes);
}

ValueId GraphBuilder::reduce(ValueId x, Reducer reducer, Ints axes) {
  return node(Reduce{reducer, std::move(axes)}, {x});
}

ValueId GraphBuilder::reshape(ValueId x, Shape shape) { return node(Reshape{std::move(shape)}, {x}); }

ValueId GraphBuilder::flatten(ValueId x) {
  return reshape(x, {shape(x)[0], product(std::span(shape(x)).subspan(1))});
}

ValueId GraphBuilder::transpose(ValueId x, Ints order) { return node(Transpose{std::move(order)}, {x}); }

ValueId GraphBuilder::slice(ValueId x, int axis, const Dim& start, const Dim& size, std::int64_t step) {
  Slice slice{.starts = Shape(shape(x).size(), 0), .sizes = shape(x), .steps = Ints(shape(x).size(), 1)};
  slice.starts[axis] = start;
  slice.sizes[axis] = size;
  slice.steps[axis] = step;
  return node(slice, {x});
}

ValueId GraphBuilder::concat(std::vector<ValueId> inputs, int axis) {
  return node(Concat{axis}, std::move(inputs));
}

std::vector<Tensor> random_inputs(const Graph& graph, std::uint64_t seed, Ints symbol_values) {
  for (std::size_t i = symbol_values.size(); i < graph.symbols.size(); ++i)
    symbol_values.push_back(graph.symbols[i].opt);
  std::vector<Tensor> inputs;
  for (const ValueId input : graph.inputs()) {
    const Type& type = graph.type(input);
    inputs.push_back(
        random_tensor(type.element, evaluate(type.shape, symbol_values), seed * 100 + inputs.size()));
  }
  return inputs;
}

}  // namespace pumice::test
