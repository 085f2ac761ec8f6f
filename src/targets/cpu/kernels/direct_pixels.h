// Computing a few pixels of a 3x3 convolution directly, where Winograd's method would spoil them.
#pragma once

#include "targets/cpu/kernels/outliers.h"
#include "targets/cpu/kernels/winograd.h"

namespace pumice::cpu {

/// `filters` are row-major floats, as the model has them.
void compute_directly(const WinogradOperands& operands, const TileGrid& grid, const Tensor& filters,
                      std::span<const Pixel> pixels);

}  // namespace pumice::cpu
