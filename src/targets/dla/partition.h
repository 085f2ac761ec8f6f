// Cutting a graph into what runs on the DLA and what falls back. Each step is near-linear, and none makes a
// cycle.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace pumice::dla {

/// Primitives that stay together: those of one ONNX node for a Jetson, and one for an open NVDLA.
struct Unit {
  std::vector<NodeId> nodes;
  /// Why it falls back. With none it may go to the DLA.
  std::vector<Decision> causes;
  /// --layer-device asks for the DLA, or for the fallback device.
  bool wants_dla = false, wants_fallback = false;
  /// A size that comes from data is known only within one segment, so all that depends on one is in the last.
  bool runs_last = false;
};

/// Indices of units, rising. The units themselves are listed each after those that it reads.
using UnitSet = std::vector<int>;

/// The units that have no cause, in few subgraphs. A subgraph is connected through the tensors that its units
/// read and write, unless `joins_unconnected`.
std::vector<UnitSet> find_subgraphs(const Graph& graph, std::span<const Unit> units, bool joins_unconnected);

struct Stage {
  UnitSet units;
  /// Among those given, or -1 for units that fall back.
  int subgraph = -1;
};

/// The subgraphs and, in few stages between them, all other units, in an order in which they can run.
std::vector<Stage> order_stages(const Graph& graph, std::span<const Unit> units,
                                std::span<const UnitSet> subgraphs);

/// A part of a graph, with the values that cross its border.
struct Cut {
  std::vector<NodeId> nodes;
  /// Constants are not among the inputs.
  std::vector<ValueId> inputs, outputs;
};

Cut cut_of(const Graph& graph, std::vector<NodeId> nodes);
Cut cut_of(const Graph& graph, std::span<const Unit> units, const UnitSet& chosen);
/// As a graph of its own, which shares the constants.
Graph extract(const Graph& graph, const Cut& cut);

}  // namespace pumice::dla
