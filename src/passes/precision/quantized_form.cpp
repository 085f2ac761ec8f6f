#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "passes/precision/int8.h"
#include "passes/precision/layer_precisions.h"
#include "passes/precision/precision.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kInt8Form(
    "int8-form",
    "An INT8 or FP8 kernel needs quantized data, and constant 8-bit weights about zero with one scale, "
    "or one for each output channel. Other products run in floating point on the same values.");
const Rule kRoundTrip(
    "int8-round-trip",
    "A tensor between INT8 layers is stored as floats where its readers do not all quantize it "
    "with one scale.");

std::optional<Decision> why_not_int8_form(const Graph& graph, const Node& node, const BuildOptions& options) {
  const auto declined = [&](std::string_view why, std::string fix = {}) {
    return kInt8Form.declined(fmt::format("it runs in floating point, because {}", why), std::move(fix));
  };
  const Type &data = graph.type(node.inputs[0]), &weights = graph.type(node.inputs[1]);
  const std::string name = value_text(graph, node.inputs[1]);
  if (const LayerPrecision* pinned = pinned_precision(node, options);
      pinned && !takes_scales(pinned->precision))
    return declined(fmt::format("of --layer-precision {}", in_quotes(pinned->pattern)));
  if (node.as<ConvTranspose>()) return declined("this device has no INT8 transposed convolution");
  if (!data.quantization)
    return declined(fmt::format("{} has no scale", value_text(graph, node.inputs[0])),
                    "put Q/DQ nodes on that tensor too, as `pumice quantize` does");
  if (data.element != DataType::Int8 && data.element != DataType::Float8)
    return declined(fmt::format("{} must stay {}", value_text(graph, node.inputs[0]), name_of(data.element)));
  if (!graph.constant(node.inputs[1])) return declined(fmt::format("{} is not a constant", name));
  if (!weights.quantization)
    return declined(fmt::format("{} is not quantized", name),
                    "put Q/DQ nodes on the weights, or use --precision int8");
  if (weights.element != data.element || weights.quantization->zero_point != 0)
    return declined(fmt::format("{} is {} with the zero point {}", name, name_of(weights.element),
                                weights.quantization->zero_point),
                    "quantize the weights symmetrically, to the type of the data");
  if (has_channel_scales(weights) && weights.quantization->axis != filter_axis(graph, node))
    return declined(fmt::format("{} has scales along axis {}, and its output channels are axis {}", name,
                                weights.quantization->axis, filter_axis(graph, node)),
                    "quantize the weights for each output channel");
  return std::nullopt;
}

bool takes_codes(const Node& node) {
  return node.as<Conv>() || node.as<MatMul>() || node.as<Pointwise>() || node.as<Loops>() ||
         node.as<Reduce>() || node.as<Pool>() || node.as<Reshape>() || node.as<Transpose>() ||
         node.as<Slice>() || node.as<Concat>() || node.as<Pad>() || node.as<Gather>();
}

class QuantizedIsolator {
 public:
  QuantizedIsolator(Graph& graph, const BuildOptions& options) : graph_(graph), options_(options) {}

  void isolate(NodeId id) {
    const Node& node = graph_.node(id);
    if (is_product(node) && (is_quantized(node.inputs[0]) || is_quantized(node.inputs[1]))) {
      if (std::optional<Decision> obstacle = why_not_int8_form(graph_, node, options_)) {
        graph_.origin(id).record(std::move(*obstacle));
        for (const int input : {0, 1}) read_as_float(id, input);
      }
    }
    if (is_product(node)) read_as_float(id, 2);
    if (takes_codes(node) || node.as<If>() || node.as<Loop>()) return;
    for (int input = 0; input < std::ssize(node.inputs); ++input) read_as_float(id, input);
    for (const ValueId output : node.outputs) {
      if (!is_quantized(output)) continue;
      graph_.replace_uses(output, add_conversion(graph_, output, graph_.type(output), {}));
      set_storage(graph_, output, {});
    }
  }

 private:
  bool is_quantized(ValueId value) const { return graph_.type(value).quantization.has_value(); }

  void read_as_float(NodeId id, int input) {
    const ValueId value = graph_.node(id).inputs[input];
    if (!is_quantized(value)) return;
    const auto [entry, is_new] = floats_.emplace(value, value);
    if (is_new)
      entry->second = graph_.constant(value)
                          ? graph_.add_constant(decoded_constant(graph_, value), graph_.value(value).name)
                          : add_conversion(graph_, value, {}, {});
    set_input(graph_, id, input, entry->second);
  }

  Graph& graph_;
  const BuildOptions& options_;
  std::map<ValueId, ValueId> floats_;
};

/// Why the readers of a float do not let its producer write codes. Empty if none of them quantizes it.
std::string round_trip_cause(const Graph& graph, ValueId value) {
  std::vector<std::string> wants;
  bool requantized = false;
  if (graph.is_output(value)) wants.emplace_back("it is an output");
  for (const NodeId id : graph.users(value)) {
    const Node& reader = graph.node(id);
    const std::optional<Quantization>& result = graph.type(reader.output()).quantization;
    const bool quantizes = result && only_quantizes(graph, reader);
    requantized = requantized || result.has_value();
    if (wants.size() < 4)
      wants.push_back(quantizes ? fmt::format("{} quantizes it with the scale {:.6g}", node_text(reader),
                                              result->scales[0])
                                : fmt::format("{} reads it without a scale", node_text(reader)));
  }
  return requantized ? join(wants, "; ") : "";
}

}  // namespace

void isolate_quantized_values(Graph& graph, const BuildOptions& options) {
  QuantizedIsolator isolator(graph, options);
  for (const NodeId id : graph.order()) isolator.isolate(id);
}

void explain_float_round_trips(Graph& graph) {
  for (const NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    if (node.inputs.empty() || node.outputs.size() != 1 || !graph.type(node.inputs[0]).quantization) continue;
    const Type& type = graph.type(node.output());
    const std::string cause =
        is_float(type.element) && !type.quantization ? round_trip_cause(graph, node.output()) : "";
    if (cause.empty()) continue;
    // Against codes that are written once and read once by each reader.
    const double bytes = optimum_bytes(graph, node.output());
    const double extra =
        (bytes - bytes / size_of(type.element)) * static_cast<double>(1 + graph.users(node.output()).size());
    Decision decision = kRoundTrip.declined(
        fmt::format("{} is stored as {}, which moves at least {} more: {}", value_text(graph, node.output()),
                    name_of(type.element), bytes_text(extra), cause),
        "give every reader of that tensor Q/DQ nodes of one scale, or let the engine share the scales: "
        "`pumice strip-qdq MODEL -o OUT.onnx --cache CACHE`, then build with --precision int8 --calib CACHE");
    decision.extra_bytes = extra;
    graph.origin(id).record(std::move(decision));
  }
}

}  // namespace pumice
