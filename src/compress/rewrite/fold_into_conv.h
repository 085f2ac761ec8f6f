// Arithmetic that a convolution can take in, with no change to the function.
#pragma once

#include "compress/rewrite/editor.h"

namespace pumice {

/// If the node is a batch norm, or arithmetic with one constant for each channel, and all that reads a Conv
/// or a ConvTranspose, its weights and bias take it in. It gives that convolution, or null. Zeros stay zeros.
const EditNode* fold_affine_into_conv(Editor& editor, const EditNode& node);

}  // namespace pumice
