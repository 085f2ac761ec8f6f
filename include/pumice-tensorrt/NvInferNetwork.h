// A network under TensorRT's names. NvOnnxParser.h fills it, and nothing else can. Programs include
// NvInfer.h.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "NvInferRuntime.h"

namespace pumice {
class Model;
}

namespace nvonnxparser {
class IParser;
}

namespace nvinfer1 {

namespace detail {

class Build;

/// The first wish of a program that Pumice cannot meet. The build then fails with it.
struct Refusal {
  std::string cause;

  void note(const std::string& call, const char* alternative) {
    if (cause.empty()) cause = "Pumice has no " + call + "; " + alternative;
  }
};

template <class...>
struct Never : std::false_type {};

template <class Item>
Item* itemAt(const std::vector<Item*>& items, int32_t index) noexcept {
  return index >= 0 && static_cast<std::size_t>(index) < items.size() ? items[index] : nullptr;
}

}  // namespace detail

// clang-format off
/// kPLUGIN_V2 stands for every operator that TensorRT has no single layer for.
enum class LayerType : int32_t {
  kCONVOLUTION, kCAST, kACTIVATION, kPOOLING, kLRN, kSCALE, kSOFTMAX, kDECONVOLUTION, kCONCATENATION,
  kELEMENTWISE, kPLUGIN, kUNARY, kPADDING, kSHUFFLE, kREDUCE, kTOPK, kGATHER, kMATRIX_MULTIPLY,
  kRAGGED_SOFTMAX, kCONSTANT, kIDENTITY, kPLUGIN_V2, kSLICE, kSHAPE, kPARAMETRIC_RELU, kRESIZE, kTRIP_LIMIT,
  kRECURRENCE, kITERATOR, kLOOP_OUTPUT, kSELECT, kFILL, kQUANTIZE, kDEQUANTIZE, kCONDITION,
  kCONDITIONAL_INPUT, kCONDITIONAL_OUTPUT, kSCATTER, kEINSUM, kASSERTION, kONE_HOT, kNON_ZERO, kGRID_SAMPLE,
  kNMS, kREVERSE_SEQUENCE, kNORMALIZATION, kPLUGIN_V3, kSQUEEZE, kUNSQUEEZE, kCUMULATIVE, kDYNAMIC_QUANTIZE,
  kATTENTION_INPUT, kATTENTION_OUTPUT, kROTARY_EMBEDDING, kFULLY_CONNECTED, kRNN_V2
};
// clang-format on

/// Only the network's inputs and outputs know their types and shapes, which are those that the model
/// declares.
class ITensor {
 public:
  ITensor(std::string name, detail::Refusal& refusal) : name_(std::move(name)), refusal_(refusal) {}

  const char* getName() const noexcept { return name_.c_str(); }
  DataType getType() const noexcept { return type_; }
  Dims getDimensions() const noexcept { return detail::converted<Dims>(shape_); }
  /// It fixes the sizes that the model leaves open in an input.
  void setDimensions(const Dims& shape) noexcept { shape_ = detail::converted<Dims64>(shape); }
  bool isNetworkInput() const noexcept { return is_input_; }
  bool isNetworkOutput() const noexcept { return is_output_; }
  bool isShapeTensor() const noexcept { return false; }

  /// For INT8 without a calibrator.
  bool setDynamicRange(float least, float most) noexcept {
    range_ = -least > most ? -least : most;
    return true;
  }
  bool dynamicRangeIsSet() const noexcept { return range_ > 0; }
  float getDynamicRangeMin() const noexcept { return -range_; }
  float getDynamicRangeMax() const noexcept { return range_; }

  void setName(const char* name) noexcept {
    if (name != name_) refusal_.note("ITensor::setName", "give the tensor that name in the ONNX model");
  }
  void setType(DataType type) noexcept {
    if (type == type_) return;
    if (!is_input_ && !is_output_)
      refusal_.note("ITensor::setType for a tensor inside the network", "call its layer's setOutputType");
    type_ = type;
    has_chosen_type_ = true;
  }
  void setAllowedFormats(TensorFormats formats) noexcept {
    if (formats % 2 == 0) refusal_.note("format but kLINEAR", "allow that one");
  }

 private:
  friend class detail::Build;
  friend class nvonnxparser::IParser;

  std::string name_;
  detail::Refusal& refusal_;
  DataType type_ = DataType::kFLOAT;
  Dims64 shape_{-1, {}};
  bool is_input_ = false, is_output_ = false, has_chosen_type_ = false;
  float range_ = 0;
};

/// One node of the ONNX model, under that node's name.
class ILayer {
 public:
  const char* getName() const noexcept { return name_.c_str(); }
  LayerType getType() const noexcept { return type_; }
  int32_t getNbInputs() const noexcept { return static_cast<int32_t>(inputs_.size()); }
  int32_t getNbOutputs() const noexcept { return static_cast<int32_t>(outputs_.size()); }
  ITensor* getInput(int32_t index) const noexcept { return detail::itemAt(inputs_, index); }
  ITensor* getOutput(int32_t index) const noexcept { return detail::itemAt(outputs_, index); }

  void setPrecision(DataType type) noexcept {
    precision_ = type;
    has_precision_ = true;
  }
  DataType getPrecision() const noexcept { return precision_; }
  bool precisionIsSet() const noexcept { return has_precision_; }
  void resetPrecision() noexcept { has_precision_ = false; }
  /// A layer has one precision here, which is the widest of these and of its own.
  void setOutputType(int32_t index, DataType type) noexcept { output_types_[index] = type; }

 private:
  friend class detail::Build;
  friend class nvonnxparser::IParser;

  std::string name_;
  LayerType type_ = LayerType::kPLUGIN_V2;
  std::vector<ITensor*> inputs_, outputs_;
  DataType precision_ = DataType::kFLOAT;
  bool has_precision_ = false;
  std::map<int32_t, DataType> output_types_;
};

// A program that adds a layer is told so as it compiles.
// NOLINTBEGIN(bugprone-macro-parentheses): it declares a function.
#define PUMICE_NO_LAYER(call)                                                                 \
  template <class... Arguments>                                                               \
  ILayer* call(Arguments&&...) {                                                              \
    static_assert(detail::Never<Arguments...>::value,                                         \
                  "Pumice has no INetworkDefinition::" #call                                  \
                  ", and builds no network layer by layer; put the layer in the ONNX model"); \
    return nullptr;                                                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)

class INetworkDefinition : public detail::Owned {
 public:
  int32_t getNbInputs() const noexcept { return static_cast<int32_t>(inputs_.size()); }
  int32_t getNbOutputs() const noexcept { return static_cast<int32_t>(outputs_.size()); }
  int32_t getNbLayers() const noexcept { return static_cast<int32_t>(layers_.size()); }
  ITensor* getInput(int32_t index) const noexcept { return detail::itemAt(inputs_, index); }
  ITensor* getOutput(int32_t index) const noexcept { return detail::itemAt(outputs_, index); }
  ILayer* getLayer(int32_t index) const noexcept {
    return index >= 0 && index < getNbLayers() ? &layers_[index] : nullptr;
  }
  bool hasImplicitBatchDimension() const noexcept { return false; }
  void setName(const char* name) noexcept { name_ = name; }
  const char* getName() const noexcept { return name_.c_str(); }

  void markOutput(ITensor& tensor) noexcept {
    if (!tensor.isNetworkOutput())
      refusal_.note("INetworkDefinition::markOutput", "list the tensor among the ONNX model's outputs");
  }
  void unmarkOutput(ITensor& tensor) noexcept {
    if (tensor.isNetworkOutput())
      refusal_.note("INetworkDefinition::unmarkOutput", "take the tensor out of the ONNX model's outputs");
  }

  // clang-format off
  PUMICE_NO_LAYER(addActivation) PUMICE_NO_LAYER(addCast) PUMICE_NO_LAYER(addConcatenation)
  PUMICE_NO_LAYER(addConstant) PUMICE_NO_LAYER(addConvolution) PUMICE_NO_LAYER(addConvolutionNd)
  PUMICE_NO_LAYER(addDeconvolutionNd) PUMICE_NO_LAYER(addElementWise) PUMICE_NO_LAYER(addFullyConnected)
  PUMICE_NO_LAYER(addGather) PUMICE_NO_LAYER(addIdentity) PUMICE_NO_LAYER(addInput)
  PUMICE_NO_LAYER(addMatrixMultiply) PUMICE_NO_LAYER(addNMS) PUMICE_NO_LAYER(addPluginV2)
  PUMICE_NO_LAYER(addPluginV3) PUMICE_NO_LAYER(addPooling) PUMICE_NO_LAYER(addPoolingNd)
  PUMICE_NO_LAYER(addReduce) PUMICE_NO_LAYER(addResize) PUMICE_NO_LAYER(addScale) PUMICE_NO_LAYER(addShape)
  PUMICE_NO_LAYER(addShuffle) PUMICE_NO_LAYER(addSlice) PUMICE_NO_LAYER(addSoftMax) PUMICE_NO_LAYER(addTopK)
  PUMICE_NO_LAYER(addUnary)

 private:
  friend class detail::Build;
  friend class nvonnxparser::IParser;
  // clang-format on

  std::string name_;
  /// Null until a parser has read one.
  std::shared_ptr<pumice::Model> model_;
  std::map<std::string, ITensor> tensors_;
  std::vector<ITensor*> inputs_, outputs_;
  mutable std::deque<ILayer> layers_;
  detail::Refusal refusal_;
};

#undef PUMICE_NO_LAYER

}  // namespace nvinfer1
