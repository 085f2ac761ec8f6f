// Where a model's Q/DQ nodes go, and with what scales.
#pragma once

#include "compress/quantize/operators.h"
#include "compress/rewrite/codes.h"

namespace pumice::qdq {

/// It gets one Q/DQ pair.
struct QuantizedTensor {
  /// As a calibration cache has it: the range over 127, for FP8 too.
  float scale = 0;
  /// The ids of the nodes that read it through that pair.
  std::set<int> readers;
  /// The model gives it as an output, through that pair too.
  bool is_output = false;
};

struct Placement {
  /// The ids of the products that run in 8 bits.
  std::set<int> layers;
  std::map<std::string, QuantizedTensor> tensors;
  /// The scales of the tensors that get no pair. A DLA needs them once the pairs are stripped.
  TensorNumbers spare_scales;
  Codes codes = kInt8Codes;
};

/// Each of `layers` has constant weights, and data that has one of `scales`. An open NVDLA stores every
/// layer's result as codes, so for such a target each gets a pair.
Placement place_qdq(const Editor& editor, const std::set<int>& layers, const TensorNumbers& scales,
                    const BuildOptions& build);

/// A copy of the editor's model, with those nodes.
onnx::edit::Model with_qdq(const Editor& editor, const Placement& placement, bool float_weights);
/// Placement::spare_scales, of a model that with_qdq() wrote. Any other has none.
TensorNumbers spare_scales_of(const onnx::edit::Model& model);

}  // namespace pumice::qdq
