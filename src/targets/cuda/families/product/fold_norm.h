#pragma once

#include "targets/cuda/families/product/product.h"

namespace pumice::cuda {

/// Has a bound product read the input of `norm`, whose scale and bias go into its own weights and bias.
Obstacle fold_norm(Lowering& lowering, const Node& norm, Product& product);

}  // namespace pumice::cuda
