// Measures the ranges of a graph's tensors by running it.
#pragma once

#include <span>

#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice {

/// Runs the simplified graph on seeded inputs, if the options let any of it be FP16, and fills in its
/// `seeded_ranges`. The work is bounded, so it may reach only the start of a large graph.
void probe_ranges(Graph& graph, const BuildOptions& options);

/// Runs the simplified graph on the CPU. A Loop whose length comes from data ends after `most_trips`.
TensorNumbers ranges_of_run(const Graph& graph, std::span<const Tensor> inputs, int threads,
                            std::optional<std::int64_t> most_trips = {});

}  // namespace pumice
