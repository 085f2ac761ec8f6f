// The candidates of kernels/sm90/stem.cuh: a narrow input's conversion, its convolution and a max pool.
#pragma once

#include "targets/cuda/conv/problem.h"

namespace pumice::cuda {

struct StemProblem {
  /// [N, C, H, W], in any layout and type.
  View source;
  /// What the tensor cores multiply.
  Type stored;
  /// The convolution's own axes.
  FilterAxis y, x;
  /// With the folded filter, on `folded_channels`. It has no input, and its output is the pool's.
  ConvProblem conv;
  std::int64_t folded_channels = 0;
  /// The pool is square, with a stride of 2.
  int window = 3, pad = 0;
};

/// There are none if the filter is too large for shared memory.
std::vector<Candidate> stem_candidates(const std::shared_ptr<const StemProblem>& problem,
                                       const Storage& storage, const Target& target);

}  // namespace pumice::cuda
