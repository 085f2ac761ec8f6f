// The arithmetic of the attribute "auto_pad", along one axis.
#pragma once

#include <string_view>

#include "ir/dim.h"

namespace pumice::onnx {

/// How many elements a filter covers in all, when it is laid down `count` times.
inline Dim covered_by(const Dim& count, std::int64_t filter, std::int64_t stride, std::int64_t dilation) {
  return (count - 1) * stride + (filter - 1) * dilation + 1;
}

/// The padding that "SAME" needs on both sides together. It is negative where the filter leaves the end out.
inline Dim same_padding(const Dim& size, std::int64_t filter, std::int64_t stride, std::int64_t dilation) {
  return covered_by(ceil_div(size, Dim(stride)), filter, stride, dilation) - size;
}

/// The share of `total` that goes before the data.
inline Dim padding_before(const Dim& total, std::string_view auto_pad) {
  return auto_pad == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
}

}  // namespace pumice::onnx
