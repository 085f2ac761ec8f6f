#include "targets/common/describe_layer.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/element_types.h"
#include "base/text.h"
#include "passes/rewriting.h"
#include "passes/sparsity.h"
#include "runtime/activation.h"

namespace pumice {
namespace {

const Rule kSparseLeftOperand(
    "sparse-left-operand",
    "A matrix product has sparse kernels only for weights that are its right operand.");

std::string storage_precision(const Type& type) { return std::string(element_type(type.element).precision); }

std::string layer_precision_name(const Graph& graph, const Node& node) {
  if (is_product(node)) return storage_precision(graph.type(node.inputs[1]));
  // The model's own output type says nothing of how the layer runs.
  const bool judge_by_input =
      !node.inputs.empty() && graph.is_output(node.output()) && is_lossy(graph.type(node.inputs[0]));
  return storage_precision(graph.type(judge_by_input ? node.inputs[0] : node.output()));
}

/// For a node that stands for none of the model's.
std::string added_node_name(const Graph& graph, const Node& node) {
  const Value& output = graph.value(node.output());
  if (!is_conversion(graph, node)) return output.name.empty() ? std::string(name_of(node.op)) : output.name;
  const std::string& input = graph.value(node.inputs[0]).name;
  return (input.empty() ? "convert" : input) + " to " + storage_precision(output.type);
}

double optimum_count(const Graph& graph, std::span<const Dim> sizes) {
  double count = 1;
  for (const Dim& size : sizes) count *= static_cast<double>(size.optimum(graph.symbols));
  return count;
}

double arithmetic_terms(const Expr& expr) {
  return static_cast<double>(std::count_if(expr.terms.begin(), expr.terms.end(), [](const Term& term) {
    return arity_of(term.op) > 0 && is_float(term.type);
  }));
}

double useful_operations(const Graph& graph, const Node& node) {
  const auto shape = [&](int input) { return std::span<const Dim>(graph.type(node.inputs[input]).shape); };
  const auto count = [&](std::span<const Dim> sizes) { return optimum_count(graph, sizes); };
  const double outputs = count(graph.type(node.output()).shape);
  if (node.as<Conv>()) return 2 * outputs * count(shape(1).subspan(1));
  if (node.as<ConvTranspose>()) return 2 * count(shape(0)) * count(shape(1).subspan(1));
  if (node.as<MatMul>()) return 2 * outputs * count(shape(0).last(1));
  if (node.as<Attention>()) return 2 * (count(shape(0)) + outputs) * count(shape(1).subspan(2, 1));
  if (const auto* pointwise = node.as<Pointwise>()) return outputs * arithmetic_terms(pointwise->expr);
  if (const auto* pool = node.as<Pool>()) return outputs * static_cast<double>(element_count(pool->filter));
  if (const auto* loops = node.as<Loops>())
    return outputs *
           (count(loops->reduced) * (arithmetic_terms(loops->body) + (loops->reduced.empty() ? 0 : 1)) +
            arithmetic_terms(loops->epilogue));
  if (node.as<Softmax>() || node.as<LayerNorm>()) return 5 * outputs;
  return node.as<Reduce>() || node.as<Cumulative>() || node.as<TopK>() ? count(shape(0)) : 0;
}

double traffic_bytes(const Graph& graph, const Node& node) {
  double bytes = 0;
  for (const ValueId output : node.outputs) bytes += optimum_bytes(graph, output);
  // These read only what they give.
  if (node.as<Slice>() || node.as<Gather>()) return 2 * bytes;
  for (const ValueId input : std::set(node.inputs.begin(), node.inputs.end()))
    bytes += optimum_bytes(graph, input);
  return bytes;
}

std::vector<LayerTensor> layer_tensors(const Graph& graph, std::span<const ValueId> ids) {
  std::vector<LayerTensor> tensors;
  for (const ValueId id : ids)
    if (!graph.constant(id)) tensors.push_back(layer_tensor(graph, id));
  return tensors;
}

void count_channels(const Graph& graph, const Node& node, Layer& layer) {
  if (!is_product(node) || !graph.constant(node.inputs[1])) return;
  const Ints& weights = graph.constant(node.inputs[1])->shape();
  if (const auto* conv = node.as<Conv>()) {
    layer.input_channels = weights[1];
    layer.output_channels = weights[0] / conv->groups;
  } else if (const auto* transposed = node.as<ConvTranspose>()) {
    layer.input_channels = weights[0] / transposed->groups;
    layer.output_channels = weights[1];
  } else {
    layer.input_channels = weights[weights.size() - 2];
    layer.output_channels = weights.back();
  }
}

std::optional<LayerWindow> layer_window(const Graph& graph, const Node& node) {
  const auto optimum = [&](std::span<const Dim> sizes) {
    Ints values;
    for (const Dim& size : sizes) values.push_back(size.optimum(graph.symbols));
    return values;
  };
  const auto described = [&](Ints size, const Window& window, std::int64_t groups) {
    return LayerWindow{std::move(size),          window.strides, window.dilations, optimum(window.pads_begin),
                       optimum(window.pads_end), groups};
  };
  const auto filter = [&] { return optimum(std::span(graph.type(node.inputs[1]).shape).subspan(2)); };
  if (const auto* conv = node.as<Conv>()) return described(filter(), conv->window, conv->groups);
  if (const auto* op = node.as<ConvTranspose>()) return described(filter(), op->window, op->groups);
  if (const auto* pool = node.as<Pool>()) return described(pool->filter, pool->window, 1);
  return std::nullopt;
}

}  // namespace

LayerTensor layer_tensor(const Graph& graph, ValueId id) {
  const Value& value = graph.value(id);
  LayerTensor tensor{activation_name(value.name, static_cast<int>(id)), value.type.element};
  for (const Dim& size : value.type.shape) tensor.shape.push_back(size.optimum(graph.symbols));
  return tensor;
}

Layer describe_layer(const Graph& graph, const Node& node) {
  Layer layer{.name = node.origin.name(),
              .operation = std::string(name_of(node.op)),
              .decisions = node.origin.decisions};
  for (const Source& source : node.origin.sources) layer.nodes.push_back(source.name);
  if (layer.name.empty()) layer.name = added_node_name(graph, node);
  layer.precision = layer_precision_name(graph, node);
  layer.padded_operations = layer.operations = useful_operations(graph, node);
  layer.bytes = traffic_bytes(graph, node);
  layer.inputs = layer_tensors(graph, node.inputs);
  layer.outputs = layer_tensors(graph, node.outputs);
  count_channels(graph, node, layer);
  layer.window = layer_window(graph, node);
  if (std::optional<Decision> pattern = find_two_of_four(graph, node)) {
    layer.sparsity = LayerSparsity{.pattern = pattern->applied};
    layer.decisions.push_back(std::move(*pattern));
    if (layer.sparsity->pattern && !graph.constant(node.inputs[1]))
      layer.decisions.push_back(kSparseLeftOperand.declined(
          "its weights are the left operand", "export the product as x times the transposed weights"));
  }
  return layer;
}

}  // namespace pumice
