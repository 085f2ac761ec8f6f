// The attributes that convolutions and pools share.
#pragma once

#include "onnx/call.h"

namespace pumice::onnx {

/// The number of spatial axes of x [N, C, spatial...].
int spatial_rank(Array x);
/// Strides, dilations and the pads as they are listed.
Window listed_window(const Call& c, int spatial_axes);
/// With auto_pad worked out, for a filter that moves over `x`.
Window sliding_window(const Call& c, Array x, const Ints& filter);

inline std::int64_t dilated(std::int64_t filter, std::int64_t dilation) {
  return (filter - 1) * dilation + 1;
}

}  // namespace pumice::onnx
