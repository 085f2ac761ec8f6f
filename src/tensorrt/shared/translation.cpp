#include "tensorrt/shared/translation.h"

#include <algorithm>
#include <array>
#include <set>

namespace pumice::tensorrt {
namespace {

Precision permitted_precision(const BuilderSettings& settings, bool has_gpu) {
  if (settings.int8) return Precision::Int8;
  if (settings.fp16) return Precision::Fp16;
  if (settings.bf16) return Precision::Bf16;
  return settings.tf32 && has_gpu ? Precision::Tf32 : Precision::Fp32;
}

/// Layers of other integers keep their types anyway.
std::optional<Precision> widest_of(const std::vector<nvinfer1::DataType>& types) {
  constexpr std::array kWidestFirst{std::pair(nvinfer1::DataType::kFLOAT, Precision::Fp32),
                                    std::pair(nvinfer1::DataType::kBF16, Precision::Bf16),
                                    std::pair(nvinfer1::DataType::kHALF, Precision::Fp16),
                                    std::pair(nvinfer1::DataType::kINT8, Precision::Int8)};
  for (const auto& [type, precision] : kWidestFirst)
    if (std::ranges::count(types, type) != 0) return precision;
  return std::nullopt;
}

std::set<std::string> computing_nodes(Model& model, const BuildOptions& options) {
  model.options() = {.device = options.device,
                     .shapes = options.shapes,
                     .min_shapes = options.min_shapes,
                     .max_shapes = options.max_shapes,
                     .plan_only = true,
                     .gpu = options.gpu};
  const Engine planned = model.build();
  std::set<std::string> names;
  for (const Layer& layer : planned.layers()) names.insert(layer.nodes.begin(), layer.nodes.end());
  return names;
}

}  // namespace

BuildOptions options_for(const BuilderSettings& settings, std::optional<int> gpu) {
  const int level = std::clamp(settings.optimization_level, 0, 5);
  BuildOptions options{.device = gpu ? Device::Cuda : Device::Cpu,
                       .precision = permitted_precision(settings, gpu.has_value()),
                       .sparsity = settings.sparse_weights ? Sparsity::Auto : Sparsity::Off,
                       .tune = level > 0,
                       .gpu = gpu.value_or(0)};
  // The default level is 3, and each one above it doubles the search.
  options.candidates = std::max(1, (options.candidates << level) / 8);
  return options;
}

std::vector<LayerPrecision> layer_precisions(Model& model, const BuildOptions& options,
                                             const LayerTypes& asked) {
  std::vector<LayerPrecision> pinned;
  for (const auto& [node, types] : asked)
    if (const std::optional<Precision> precision = widest_of(types)) pinned.push_back({node, *precision});
  if (pinned.empty()) return pinned;
  const std::set<std::string> computing = computing_nodes(model, options);
  std::erase_if(pinned, [&](const LayerPrecision& each) { return !computing.contains(each.pattern); });
  return pinned;
}

nvinfer1::LayerType layer_type_of(const std::string& op_type) {
  using nvinfer1::LayerType;
  static const std::map<LayerType, std::string> kOperators{
      {LayerType::kACTIVATION,
       "Celu Clip Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Sigmoid Softplus Softsign Tanh "
       "ThresholdedRelu"},
      {LayerType::kCAST, "Cast CastLike"},
      {LayerType::kCONCATENATION, "Concat"},
      {LayerType::kCONDITION, "If"},
      {LayerType::kCONSTANT, "Constant"},
      {LayerType::kCONVOLUTION, "Conv"},
      {LayerType::kCUMULATIVE, "CumSum"},
      {LayerType::kDECONVOLUTION, "ConvTranspose"},
      {LayerType::kDEQUANTIZE, "DequantizeLinear"},
      {LayerType::kEINSUM, "Einsum"},
      {LayerType::kELEMENTWISE,
       "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Xor"},
      {LayerType::kFILL,
       "ConstantOfShape RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range"},
      {LayerType::kGATHER, "Gather GatherElements GatherND"},
      {LayerType::kGRID_SAMPLE, "GridSample"},
      {LayerType::kIDENTITY, "Dropout Identity"},
      {LayerType::kLRN, "LRN"},
      {LayerType::kMATRIX_MULTIPLY, "Gemm MatMul"},
      {LayerType::kNMS, "NonMaxSuppression"},
      {LayerType::kNON_ZERO, "NonZero"},
      {LayerType::kNORMALIZATION, "GroupNormalization InstanceNormalization LayerNormalization"},
      {LayerType::kONE_HOT, "OneHot"},
      {LayerType::kPARAMETRIC_RELU, "PRelu"},
      {LayerType::kPOOLING, "AveragePool MaxPool"},
      {LayerType::kQUANTIZE, "QuantizeLinear"},
      {LayerType::kRECURRENCE, "GRU LSTM Loop RNN Scan"},
      {LayerType::kREDUCE,
       "GlobalAveragePool GlobalMaxPool ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd "
       "ReduceSum"},
      {LayerType::kRESIZE, "Resize Upsample"},
      {LayerType::kSCALE, "BatchNormalization"},
      {LayerType::kSCATTER, "ScatterElements ScatterND"},
      {LayerType::kSELECT, "Where"},
      {LayerType::kSHAPE, "Shape Size"},
      {LayerType::kSHUFFLE, "DepthToSpace Flatten Reshape SpaceToDepth Squeeze Transpose Unsqueeze"},
      {LayerType::kSLICE, "Expand Pad Slice Split Tile"},
      {LayerType::kSOFTMAX, "LogSoftmax Softmax"},
      {LayerType::kTOPK, "ArgMax ArgMin TopK"},
      {LayerType::kUNARY,
       "Abs Ceil Cos Erf Exp Floor IsInf IsNaN Log Neg Not Reciprocal Round Sign Sin Sqrt Tan"}};
  for (const auto& [type, names] : kOperators)
    if ((' ' + names + ' ').find(' ' + op_type + ' ') != std::string::npos) return type;
  return LayerType::kPLUGIN_V2;
}

bool needs_wider_engine(std::string_view error_id) {
  return error_id == "fp16-overflow" || error_id == "fp16-underflow" || error_id == "nan-spread";
}

}  // namespace pumice::tensorrt
