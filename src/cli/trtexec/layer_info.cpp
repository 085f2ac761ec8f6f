#include "cli/trtexec/layer_info.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/files.h"
#include "base/text.h"
#include "cli/trtexec/reports.h"
#include "report/json.h"
#include "report/model_nodes.h"

namespace pumice::trtexec {
namespace {

using report::json_string;

std::string_view format_name(DataType type) {
  switch (type) {
    case DataType::Float32: return "Float";
    case DataType::Float16: return "Half";
    case DataType::Int8: return "Int8";
    case DataType::UInt8: return "UInt8";
    case DataType::Int32: return "Int32";
    case DataType::Int64: return "Int64";
    case DataType::Bool: return "Bool";
    default: return name_of(type);
  }
}

std::string tensor_list_json(const std::vector<LayerTensor>& tensors) {
  std::vector<std::string> items;
  for (const LayerTensor& tensor : tensors) {
    items.push_back(
        fmt::format(R"({{"Name": {}, "Location": "Device", "Dimensions": [{}], "Format/Datatype": "{}"}})",
                    json_string(tensor.name), sizes_text(tensor.shape, ","), format_name(tensor.type)));
  }
  return '[' + join(items, ", ") + ']';
}

std::string window_json(const LayerWindow& window, std::string_view size_key) {
  return fmt::format(
      R"("{}": [{}], "PaddingMode": "kEXPLICIT_ROUND_DOWN", "PrePadding": [{}], "PostPadding": [{}], "Stride": [{}], )",
      size_key, sizes_text(window.size, ","), sizes_text(window.pads_before, ","),
      sizes_text(window.pads_after, ","), sizes_text(window.strides, ","));
}

/// Every convolution here has a bias, if only of zeros.
std::string convolution_json(const Layer& layer, const LayerWindow& window) {
  const std::int64_t filters = layer.output_channels * window.groups;
  const std::string_view type = layer.precision == "int8"   ? "Int8"
                                : layer.precision == "fp16" ? "Half"
                                                            : "Float";
  return fmt::format(
      R"("ParameterType": "{}", {}"Dilation": [{}], "OutMaps": {}, "Groups": {}, "Weights": {{"Type": "{}", "Count": {}}}, "Bias": {{"Type": "Float", "Count": {}}}, "HasBias": 1, )",
      layer.operation == "Conv" ? "Convolution" : "Deconvolution", window_json(window, "Kernel"),
      sizes_text(window.dilations, ","), filters, window.groups, type,
      filters * layer.input_channels * element_count(window.size), filters);
}

/// `after` are the operators that follow the convolution in its layer.
std::string activation_json(std::span<const std::string> after) {
  static const std::map<std::string, std::string> kActivations{
      {"Relu", "RELU"},         {"LeakyRelu", "LEAKY_RELU"},
      {"Clip", "CLIP"},         {"Sigmoid", "SIGMOID"},
      {"Tanh", "TANH"},         {"Elu", "ELU"},
      {"Softplus", "SOFTPLUS"}, {"HardSigmoid", "HARD_SIGMOID"}};
  std::string activation = "NONE";
  for (const std::string& op : after)
    if (kActivations.contains(op)) activation = kActivations.at(op);
  return fmt::format(R"("HasReLU": {:d}, "Activation": "{}", )", activation == "RELU", activation);
}

/// `operators` are those of the layer's nodes, where they are known.
std::string attributes_json(const Layer& layer, std::span<const std::string> operators) {
  const auto is_convolution = [](const std::string& op) { return op.find("Conv") != std::string::npos; };
  const auto convolutions = std::ranges::count_if(operators, is_convolution);
  const auto pool =
      std::ranges::find_if(operators, [](const std::string& op) { return op.ends_with("Pool"); });
  std::string text;
  // No one window describes a kernel that spans several convolutions.
  if (layer.window && layer.operation == "Pool" && convolutions == 0) {
    if (pool != operators.end())
      text = fmt::format(R"("ParameterType": "Pooling", "PoolingType": "{}", )",
                         pool->ends_with("MaxPool") ? "MAX" : "AVERAGE");
    text += window_json(*layer.window, "WindowSize");
  } else if (layer.window && layer.operation != "Pool" && convolutions <= 1) {
    text = convolution_json(layer, *layer.window);
    if (convolutions == 1)
      text += activation_json({std::ranges::find_if(operators, is_convolution) + 1, operators.end()});
  } else if (layer.operation == "Copy") {
    text = R"("ParameterType": "Reformat", "Origin": "REFORMAT", )";
  }
  if (layer.sparsity) text += fmt::format(R"("HasSparseWeights": {:d}, )", layer.sparsity->used);
  if (layer.dla_subgraph >= 0) text += fmt::format(R"("DlaSubgraph": {}, )", layer.dla_subgraph);
  return text;
}

std::string layer_detail_json(const Layer& layer, const report::ModelNodes& nodes) {
  std::vector<std::string> sources, operators;
  for (const std::string& node : layer.nodes) sources.push_back("[ONNX Layer: " + node + "]");
  for (const report::NodeFacts* node : nodes.of(layer)) operators.push_back(node->op_type);
  return fmt::format(
      R"({{"Name": {}, "LayerType": {}, "Inputs": {}, "Outputs": {}, {}"TacticName": {}, "TacticValue": "0x{}", "StreamId": 0, "Metadata": {}}})",
      json_string(fused_name(layer)), json_string(layer.dla_subgraph >= 0 ? "DLA" : layer.operation),
      tensor_list_json(layer.inputs), tensor_list_json(layer.outputs), attributes_json(layer, operators),
      json_string(layer.kernel), fingerprint(layer.kernel).substr(0, 16), json_string(join(sources, "\x1e")));
}

}  // namespace

std::string layer_info_json(const Engine& engine, bool detailed) {
  std::vector<std::string> layers, bindings;
  const auto nodes = detailed ? report::ModelNodes(engine) : report::ModelNodes();
  for (const Layer& layer : engine.layers())
    layers.push_back(detailed ? layer_detail_json(layer, nodes) : json_string(fused_name(layer)));
  for (const auto* ports : {&engine.inputs(), &engine.outputs()}) {
    for (const TensorInfo& port : *ports) bindings.push_back(json_string(port.name));
  }
  return fmt::format("{{\"Layers\": {},\"Bindings\": [{}]}}\n", json_lines(layers), join(bindings, ", "));
}

}  // namespace pumice::trtexec
