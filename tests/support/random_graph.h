// Seeded random networks, for properties that must hold of every graph.
#pragma once

#include "support/graph_builder.h"

namespace pumice::test {

struct RandomGraphSpec {
  std::uint64_t seed = 1;
  /// Each adds a few nodes.
  int steps = 12;
  /// The batch is the graph's first symbol, from 1 to 4.
  bool dynamic_batch = false;
  /// With Q/DQ nodes and quantized weights. Values then jump by a step where a sum lies near a tie.
  bool quantized = false;
};

/// Gives the outputs: whatever no node reads. Values stay near 1 and, unless quantized, change continuously
/// with the inputs, so that one tolerance fits every seed.
std::vector<ValueId> add_random_network(GraphBuilder& builder, const RandomGraphSpec& spec);

Graph random_graph(const RandomGraphSpec& spec);

}  // namespace pumice::test
