// The model's own ONNX nodes, which are what TensorRT places.
#pragma once

#include "targets/dla/partition.h"

namespace pumice::dla {

/// One for each ONNX node that is left in a graph whose constants are folded, and to which no other pass has
/// been applied.
std::vector<Unit> onnx_units(const Graph& graph);

}  // namespace pumice::dla
