// From TensorRT's terms to Pumice's. This folder is compiled into the C++ library and into the Python
// extension, so that a program gets the same engine in either language.
#pragma once

#include "pumice-tensorrt/NvInferNetwork.h"
#include "pumice/model.h"

namespace pumice::tensorrt {

struct BuilderSettings {
  bool int8 = false, fp16 = false, bf16 = false, tf32 = false, sparse_weights = false;
  int optimization_level = 0;
};

/// It sets the device, the precision, the sparsity and the search for kernels. No `gpu` means the CPU.
BuildOptions options_for(const BuilderSettings& settings, std::optional<int> gpu);

/// By node, the types that a program has asked of its layer and of that layer's outputs.
using LayerTypes = std::map<std::string, std::vector<nvinfer1::DataType>>;

/// A layer has one precision, so it gets the widest that was asked. Nodes that are folded away get none. To
/// find those, this replaces the model's options with the device and the shapes of `options`.
std::vector<LayerPrecision> layer_precisions(Model& model, const BuildOptions& options,
                                             const LayerTypes& asked);

/// The kind of layer that TensorRT's parser makes of an ONNX operator.
nvinfer1::LayerType layer_type_of(const std::string& op_type);

/// Whether the error of an enqueued run is one that Context::run() mends, by building a wider engine.
bool needs_wider_engine(std::string_view error_id);

}  // namespace pumice::tensorrt
