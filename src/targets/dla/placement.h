// Where each node of a model would run on a DLA target, without compiling it.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice::dla {

struct NodePlacement {
  Source node;
  /// Counted from 0. It is -1 for a node that falls back.
  int subgraph = -1;
  /// Why it falls back. It is empty for a node on the DLA.
  std::vector<Decision> causes;
  /// The faults that have been reported for its shape on this DLA.
  std::vector<Decision> warnings;
};

struct Placement {
  /// "xavier", and the release whose rules were used: "4.4.1". An open NVDLA has no release.
  std::string target, jetpack;
  int subgraphs = 0;
  /// Of one run on the target: the DLA's layers, those that fall back, and the copies between them.
  double estimated_ms = 0;
  /// In the order in which they run. A node that gives a constant, or changes nothing, is not listed.
  std::vector<NodePlacement> nodes;
};

/// `graph` is what onnx::import_model() gives for the same options, whose device is Dla. Layers fall back
/// even if the options forbid it.
Placement place(Graph graph, const BuildOptions& options);

}  // namespace pumice::dla
