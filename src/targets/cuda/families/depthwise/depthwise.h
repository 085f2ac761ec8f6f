// The depthwise kernel on tensor cores, and what it shares with the plain one.
#pragma once

#include "targets/cuda/problem/problem.h"

namespace pumice::cuda {

/// The input, the filter's geometry and the output's size.
void write_depthwise_geometry(KernelWriter& writer, const ConvProblem& problem);

/// There are none unless it is in FP16, or in INT8 with 8-bit results, and has strides of 1 or 2 and no
/// dilation.
std::vector<Candidate> tensor_core_depthwise_candidates(const ConvProblem& problem, const Storage& storage,
                                                        const Target& target);

/// A kernel that also multiplies the means of its results by a matrix, but for a last sum.
struct SqueezingDepthwise {
  Candidate candidate;
  /// [image, unit, part], whose means over the parts are the product, with its bias.
  View parts;
};
/// `product` has the matrix, in FP16. The kernel may spread a NaN to other channels of its pixel.
std::optional<SqueezingDepthwise> squeezing_depthwise(const ConvProblem& problem,
                                                      const std::shared_ptr<const ConvProblem>& product,
                                                      Storage& storage, const Target& target);

}  // namespace pumice::cuda
