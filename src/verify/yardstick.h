// What computes the right answers: the reference interpreter, or a device in FP32.
#pragma once

#include <functional>

#include "ir/graph.h"
#include "pumice/verify.h"

namespace pumice::verifying {

/// Gives `visit` the values of each of `wanted`, as computed, with its place in that list.
void run_yardstick(const Graph& graph, const std::vector<Tensor>& inputs, const std::vector<ValueId>& wanted,
                   const VerifyOptions& options, const std::function<void(int, const Tensor&)>& visit);

}  // namespace pumice::verifying
