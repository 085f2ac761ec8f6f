#pragma once

#include <vector>

#include "compress/rewrite/codes.h"

namespace pumice::qdq {

/// For each index along `axis`, the largest magnitude over the largest code, as a build from a calibration
/// cache has it. A channel of zeros takes the smallest of the others.
std::vector<float> channel_scales(const Tensor& weights, int axis, const Codes& codes);

}  // namespace pumice::qdq
