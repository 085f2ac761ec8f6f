// A product of each image's means with constant weights, and the kernel that runs it.
#pragma once

#include "targets/cuda/lowering/match.h"
#include "targets/cuda/problem/problem.h"

namespace pumice::cuda {

struct PooledShape {
  Dim count, pixels;
  std::int64_t channels = 0, outputs = 0;
  int input_bytes = 0, weight_bytes = 0;
};

/// Takes in the Reshapes before the match's first node, and the global mean before them, which it gives.
const Node* take_global_mean(const Graph& graph, Match& match);
/// Nothing unless the product takes the means of each of `images` as one row.
std::optional<PooledShape> pooled_shape(const Graph& graph, const Type& images, const Node& product);

/// `activation` is applied to the means, if it is not empty. It reads only the accumulator.
std::vector<Candidate> pooled_candidates(const PooledShape& shape, const View& input, const Expr& activation,
                                         const std::shared_ptr<const ConvProblem>& problem,
                                         const Storage& storage, const Target& target);

}  // namespace pumice::cuda
