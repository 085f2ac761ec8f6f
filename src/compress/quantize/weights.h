#pragma once

#include <vector>

#include "pumice/tensor.h"

namespace pumice::qdq {

/// For each index along `axis`, the largest magnitude over 127, as a build from a calibration cache has it.
/// A channel of zeros takes the smallest of the others.
std::vector<float> channel_scales(const Tensor& weights, int axis);

}  // namespace pumice::qdq
