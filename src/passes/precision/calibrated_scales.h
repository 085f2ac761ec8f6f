// Checking a calibration against the model as it was imported, while every tensor still has its name.
#pragma once

#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice {

/// A Concat's parts may have ranges so unlike that one scale would round a part to zero. This takes the
/// scales of such a tensor, and of its views, out of `scales`, and says why.
std::vector<Decision> drop_mixed_ranges(const Graph& graph, TensorNumbers& scales);

/// `options.calib` without mixed ranges, and shared between tensors that hold the same elements. Scales that
/// are for another model are an error.
TensorNumbers usable_scales(Graph& graph, const BuildOptions& options);

}  // namespace pumice
