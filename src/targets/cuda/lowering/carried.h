// Carried outputs that only add to their inputs, as a decoder's cache does, and so can lie in the same
// memory.
#pragma once

#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice::cuda {

/// An output, by its number, that may lie in the buffer of an input.
struct InPlaceUpdate {
  int input = 0, output = 0;
};

/// Stores what lies between each such input and its output as those two are stored, and says why any other
/// carried output needs a copy.
void store_updates_as_ports(Graph& graph, const BuildOptions& options);
std::vector<InPlaceUpdate> in_place_updates(const Graph& graph, const BuildOptions& options);

}  // namespace pumice::cuda
