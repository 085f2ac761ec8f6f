// Adds the nodes that find the largest finite magnitude of each float tensor, also within If and Loop bodies.
#pragma once

#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice {

/// A value that has no name in the model is found under the ONNX nodes that make it or read it.
std::optional<float> range_of(const Graph& graph, ValueId value, const TensorNumbers& ranges);

/// The names under which range_of() finds a tensor.
using RangeKeys = std::vector<std::string>;

struct TappedGraph {
  /// Its one output is a list of largest magnitudes.
  Graph graph;
  /// One for each place in that list.
  std::vector<RangeKeys> keys;
};
/// A Loop whose length comes from data ends after `most_trips`.
TappedGraph with_all_ranges(const Graph& graph, std::optional<std::int64_t> most_trips);

/// The graph with a further output for each tensor within an If or a Loop. That output has the tensor's
/// name, and holds its largest magnitude.
Graph with_inner_ranges(const Graph& graph);

}  // namespace pumice
