#include "cli/trtexec/layer_info.h"

#include <algorithm>
#include <map>

#include "base/files.h"
#include "base/text.h"
#include "cli/trtexec/json.h"
#include "cli/trtexec/reports.h"
#include "report/model_nodes.h"

namespace pumice::trtexec {
namespace {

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

Json tensors_json(const std::vector<LayerTensor>& tensors) {
  Json list = Json::array();
  for (const LayerTensor& tensor : tensors)
    list.push_back({{"Name", tensor.name},
                    {"Location", "Device"},
                    {"Dimensions", tensor.shape},
                    {"Format/Datatype", format_name(tensor.type)}});
  return list;
}

void add_window(Json& json, const LayerWindow& window, const std::string& size_key) {
  json[size_key] = window.size;
  json["PaddingMode"] = "kEXPLICIT_ROUND_DOWN";
  json["PrePadding"] = window.pads_before;
  json["PostPadding"] = window.pads_after;
  json["Stride"] = window.strides;
}

/// Every convolution here has a bias, if only of zeros.
void add_convolution(Json& json, const Layer& layer, const LayerWindow& window) {
  const std::int64_t filters = layer.output_channels * window.groups;
  const std::string_view type = layer.precision == "int8"   ? "Int8"
                                : layer.precision == "fp16" ? "Half"
                                                            : "Float";
  json["ParameterType"] = layer.operation == "Conv" ? "Convolution" : "Deconvolution";
  add_window(json, window, "Kernel");
  json["Dilation"] = window.dilations;
  json["OutMaps"] = filters;
  json["Groups"] = window.groups;
  json["Weights"] = {{"Type", type}, {"Count", filters * layer.input_channels * element_count(window.size)}};
  json["Bias"] = {{"Type", "Float"}, {"Count", filters}};
  json["HasBias"] = 1;
}

/// `after` are the operators that follow the convolution in its layer.
void add_activation(Json& json, std::span<const std::string> after) {
  static const std::map<std::string, std::string> kActivations{
      {"Relu", "RELU"},         {"LeakyRelu", "LEAKY_RELU"},
      {"Clip", "CLIP"},         {"Sigmoid", "SIGMOID"},
      {"Tanh", "TANH"},         {"Elu", "ELU"},
      {"Softplus", "SOFTPLUS"}, {"HardSigmoid", "HARD_SIGMOID"}};
  std::string activation = "NONE";
  for (const std::string& op : after)
    if (kActivations.contains(op)) activation = kActivations.at(op);
  json["HasReLU"] = activation == "RELU" ? 1 : 0;
  json["Activation"] = activation;
}

/// `operators` are those of the layer's nodes, where they are known.
void add_attributes(Json& json, const Layer& layer, std::span<const std::string> operators) {
  const auto is_convolution = [](const std::string& op) { return op.find("Conv") != std::string::npos; };
  const auto convolutions = std::ranges::count_if(operators, is_convolution);
  const auto pool =
      std::ranges::find_if(operators, [](const std::string& op) { return op.ends_with("Pool"); });
  // No one window describes a kernel that spans several convolutions.
  if (layer.window && layer.operation == "Pool" && convolutions == 0) {
    if (pool != operators.end()) {
      json["ParameterType"] = "Pooling";
      json["PoolingType"] = pool->ends_with("MaxPool") ? "MAX" : "AVERAGE";
    }
    add_window(json, *layer.window, "WindowSize");
  } else if (layer.window && layer.operation != "Pool" && convolutions <= 1) {
    add_convolution(json, layer, *layer.window);
    if (convolutions == 1)
      add_activation(json, {std::ranges::find_if(operators, is_convolution) + 1, operators.end()});
  } else if (layer.operation == "Copy") {
    json["ParameterType"] = "Reformat";
    json["Origin"] = "REFORMAT";
  }
  if (layer.sparsity) json["HasSparseWeights"] = layer.sparsity->used ? 1 : 0;
  if (layer.dla_subgraph >= 0) json["DlaSubgraph"] = layer.dla_subgraph;
}

Json layer_detail_json(const Layer& layer, const report::ModelNodes& nodes) {
  std::vector<std::string> sources, operators;
  for (const std::string& node : layer.nodes) sources.push_back("[ONNX Layer: " + node + "]");
  for (const report::NodeFacts* node : nodes.of(layer)) operators.push_back(node->op_type);
  Json json{{"Name", fused_name(layer)},
            {"LayerType", layer.dla_subgraph >= 0 ? "DLA" : layer.operation},
            {"Inputs", tensors_json(layer.inputs)},
            {"Outputs", tensors_json(layer.outputs)}};
  add_attributes(json, layer, operators);
  json["TacticName"] = layer.kernel;
  json["TacticValue"] = "0x" + fingerprint(layer.kernel).substr(0, 16);
  json["StreamId"] = 0;
  json["Metadata"] = join(sources, "\x1e");
  return json;
}

}  // namespace

std::string layer_info_json(const Engine& engine, bool detailed) {
  const auto nodes = detailed ? report::ModelNodes(engine) : report::ModelNodes();
  std::vector<std::string> layers, bindings;
  for (const Layer& layer : engine.layers())
    layers.push_back(json_line(detailed ? layer_detail_json(layer, nodes) : Json(fused_name(layer))));
  for (const auto* ports : {&engine.inputs(), &engine.outputs()}) {
    for (const TensorInfo& port : *ports) bindings.push_back(port.name);
  }
  // The log shows this too, where each layer needs a line of its own.
  return "{\"Layers\": " + json_list(layers) + ",\"Bindings\": " + json_line(bindings) + "}\n";
}

}  // namespace pumice::trtexec
