// Small networks with seeded weights, which between them use each family of kernels.
#pragma once

#include "onnx/import.h"

namespace pumice::cli {

enum class BuiltInNetwork : std::uint8_t { Residual, SparseResidual, Depthwise, Detector, Transformer };

std::string_view network_name(BuiltInNetwork network);
onnx::ModelFile built_in_network(BuiltInNetwork network);

}  // namespace pumice::cli
