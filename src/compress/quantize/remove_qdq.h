// Taking a model's Q/DQ nodes out, and keeping what they said.
#pragma once

#include "compress/quantize/operators.h"
#include "pumice/rewrite.h"

namespace pumice::qdq {

struct RemovedQdq {
  /// Symmetric, by the names that the tensors now have.
  TensorNumbers scales;
  /// The ids of the products whose data and weights were both quantized.
  std::set<int> int8_layers;
  int nodes = 0;
};

/// It refuses a model that computes on codes, or gives them as an output.
RemovedQdq remove_qdq(Editor& editor, RewriteReport& report);

}  // namespace pumice::qdq
