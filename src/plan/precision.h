#pragma once

#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice {

/// Chooses the storage of each float value, after fusion. The graph's inputs and outputs keep their types.
///
/// A Conv or MatMul multiplies in FP16 exactly where its weights (input 1) are then Float16, and in INT8
/// where data and weights are both quantized. A target rounds the data of an FP16 product, if it is wider,
/// as it lays it out. Biases and other small constants stay Float32.
void assign_precision(Graph& graph, const BuildOptions& options, Device device);

}  // namespace pumice
