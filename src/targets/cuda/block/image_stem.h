// The plans of kernels/sm80/stem.cuh: a narrow input's conversion, its convolution, and perhaps a max pool.
#pragma once

#include "targets/cuda/conv/problem.h"

namespace pumice::cuda {

/// All that its kernels and their times depend on. It is known before anything is laid out.
struct ImageStemShape {
  std::int64_t channels = 0, outputs = 0;
  int element_bytes = 2;
  FilterAxis y, x;
  /// The pool is square, with a stride of 2. Without one the window is 0.
  int window = 0, pad = 0;
  Dim count, out_height, out_width;
  /// Of its input and its result, and the instructions of the epilogue for one result.
  double bytes = 0, epilogue_instructions = 0;
};

struct ImageStem {
  ImageStemShape shape;
  /// [N, C, H, W], in any layout and type.
  View source;
  /// What the tensor cores multiply.
  Type stored;
  /// It has no input, and its output is the pool's.
  ConvProblem conv;
};

/// A Candidate that still lacks its tensors.
struct ImageStemPlan {
  Candidate candidate;
  std::function<KernelCall(const std::shared_ptr<const ImageStem>&, Storage&)> write;
};

/// There are none if the filter does not fit a thread block's registers.
std::vector<ImageStemPlan> image_stem_plans(const ImageStemShape& shape, const Storage& storage,
                                            const Target& target);

}  // namespace pumice::cuda
