#pragma once

#include <algorithm>

#include "targets/cpu/kernels/kernel_builder.h"
#include "targets/cpu/kernels/onednn.h"

namespace pumice::cpu {

/// The last two axes of a view of floats, of which one is dense.
struct MatrixStack {
  View view;
  std::int64_t pitch = 0;
  bool transposed = false;

  static std::optional<MatrixStack> of(const View& view) {
    if (!view.holds(DataType::Float32)) return std::nullopt;
    for (const bool transposed : {false, true}) {
      const int dense = view.rank() - (transposed ? 2 : 1), other = view.rank() - (transposed ? 1 : 2);
      const std::int64_t pitch = view.sizes[other] == 1 ? view.sizes[dense] : view.strides[other];
      if ((view.strides[dense] == 1 || view.sizes[dense] == 1) && pitch >= view.sizes[dense])
        return MatrixStack{view, pitch, transposed};
    }
    return std::nullopt;
  }

  float* start(std::int64_t index) const {
    return view.data<float>() + offset_of(view, view.rank() - 2, index);
  }
  onednn::Matrix matrix(std::int64_t index) const { return {start(index), pitch, transposed}; }
};

/// With the leading axes of the node's output.
inline MatrixStack readable_stack(KernelBuilder& k, View view) {
  if (!MatrixStack::of(view)) view = k.readable(view, DataType::Float32, row_major(view.rank()));
  Ints sizes = k.output().sizes;
  std::copy(view.sizes.end() - 2, view.sizes.end(), sizes.end() - 2);
  return *MatrixStack::of(view.broadcast(sizes));
}

/// The output, if products can be written to it.
inline std::optional<MatrixStack> writable_stack(const KernelBuilder& k) {
  const std::optional<MatrixStack> stack = MatrixStack::of(k.output());
  return stack && !stack->transposed ? stack : std::nullopt;
}

}  // namespace pumice::cpu
