// Where a model's Q/DQ nodes go, and with what scales.
#pragma once

#include "compress/quantize/operators.h"

namespace pumice::qdq {

/// It gets one Q/DQ pair.
struct QuantizedTensor {
  float scale = 0;
  /// The ids of the nodes that read it through that pair.
  std::set<int> readers;
};

struct Placement {
  /// The ids of the products that run in INT8.
  std::set<int> layers;
  std::map<std::string, QuantizedTensor> tensors;
};

/// Each of `layers` has constant weights, and data that has one of `scales`.
Placement place_qdq(const Editor& editor, const std::set<int>& layers, const TensorNumbers& scales);

/// A copy of the editor's model, with those nodes.
onnx::edit::Model with_qdq(const Editor& editor, const Placement& placement, bool float_weights);

}  // namespace pumice::qdq
