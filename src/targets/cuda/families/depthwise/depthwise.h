// What the two depthwise kernels share.
#pragma once

#include "targets/cuda/problem/problem.h"

namespace pumice::cuda {

/// The input, the filter's geometry and the output's size.
void write_depthwise_geometry(KernelWriter& writer, const ConvProblem& problem);

/// There are none unless it is in FP16, with strides of 1 or 2 and no dilation.
std::vector<Candidate> tensor_core_depthwise_candidates(const ConvProblem& problem, const Storage& storage,
                                                        const Target& target);

}  // namespace pumice::cuda
