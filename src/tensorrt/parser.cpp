#include "NvOnnxParser.h"
#include "common.h"
#include "tensorrt/shared/translation.h"

namespace nvonnxparser {

using nvinfer1::ITensor;

template <class Open>
bool IParser::fillNetwork(const Open& open) noexcept {
  const auto tensor_named = [&](const std::string& name) {
    return name.empty() ? nullptr
                        : &network_.tensors_.try_emplace(name, name, network_.refusal_).first->second;
  };
  const auto declare = [&](const pumice::DeclaredTensor& declared, bool ITensor::*role) {
    ITensor* tensor =
        &network_.tensors_.try_emplace(declared.name, declared.name, network_.refusal_).first->second;
    tensor->type_ = nvinfer1::detail::tensorrt_type(declared.type).value_or(nvinfer1::DataType::kFLOAT);
    if (declared.has_rank) tensor->shape_ = nvinfer1::detail::dims_of(declared.shape);
    tensor->*role = true;
    return tensor;
  };
  try {
    if (network_.model_)
      nvinfer1::detail::refuse("usage", "the network has a model already",
                               "parse each model into a network of its own");
    const auto model = std::make_shared<pumice::Model>(open());
    if (model->is_engine())
      nvinfer1::detail::refuse("model-not-onnx", "the data is an engine, and not an ONNX model",
                               "load it with IRuntime");
    for (const pumice::DeclaredTensor& output : model->outputs())
      network_.outputs_.push_back(declare(output, &ITensor::is_output_));
    for (const pumice::DeclaredTensor& input : model->inputs())
      network_.inputs_.push_back(declare(input, &ITensor::is_input_));
    for (const pumice::NodeInfo& node : model->nodes()) {
      nvinfer1::ILayer& layer = network_.layers_.emplace_back();
      layer.name_ = node.name;
      layer.type_ = pumice::tensorrt::layer_type_of(node.op_type);
      for (const std::string& name : node.inputs) layer.inputs_.push_back(tensor_named(name));
      for (const std::string& name : node.outputs) layer.outputs_.push_back(tensor_named(name));
    }
    network_.model_ = model;
    return true;
  } catch (const std::exception& error) {
    const auto* own = dynamic_cast<const pumice::Error*>(&error);
    const bool is_unsupported = own != nullptr && own->kind() == pumice::ErrorKind::Unsupported;
    error_.code_ = is_unsupported ? ErrorCode::kUNSUPPORTED_NODE : ErrorCode::kMODEL_DESERIALIZE_FAILED;
    error_.text_ = error.what();
    logger_.log(nvinfer1::ILogger::Severity::kERROR, error.what());
    return false;
  }
}

bool IParser::parse(const void* model, std::size_t size, const char* path) noexcept {
  return fillNetwork([&] {
    return pumice::Model(pumice::Bytes::copy_of(model, model != nullptr ? size : 0), {},
                         path != nullptr ? path : "");
  });
}

bool IParser::parseFromFile(const char* path, int) noexcept {
  return fillNetwork([&] { return pumice::Model(path != nullptr ? path : ""); });
}

}  // namespace nvonnxparser
