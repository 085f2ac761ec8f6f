// Reading a tensor between its elements.
#pragma once

#include "onnx/arrays.h"

namespace pumice::onnx {

/// One element along an axis, and its share of the result. A tap that stands alone has no weight.
struct Tap {
  Scalar index;
  std::optional<Scalar> weight;
};
using Taps = std::vector<Tap>;

/// The indices are Int32, and may lie outside the axis.
Taps linear_taps(Scalar position);
Taps cubic_taps(Scalar position, double coefficient);
/// Keys' cubic kernel at a distance that is not negative.
Scalar cubic_weight(Scalar distance, double coefficient);

/// The weighted sum over every combination of one tap from each axis, in the weights' type.
Scalar interpolate(Formula& f, Array x, const std::vector<Taps>& axes);

}  // namespace pumice::onnx
