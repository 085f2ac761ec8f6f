// What is settled about a graph before it is cut into pieces, so that no cut changes what a node can do.
#pragma once

#include <vector>

#include "targets/nvdla/compiler/compiler.h"
#include "targets/nvdla/compiler/scales.h"

namespace pumice::nvdla {

struct NodeFacts {
  Decision verdict;
  Precision precision = Precision::Fp16;
  /// Why it is not the precision that was asked for.
  std::optional<Decision> precision_note;
  /// It takes no operation of its own.
  bool relabels = false;
  /// Its result has no scale, so it leaves the loadable in two digits: see wide_sums.h.
  bool has_digits = false;
  /// How its result lies in memory.
  Extent extent;
  Format format;
};

class Analysis {
 public:
  Analysis(const Graph& graph, const Hardware& hardware, const BuildOptions& options,
           const Compiler::Offered& offered);

  const Graph& graph;
  const Hardware& hardware;
  const Scales scales;

  const NodeFacts& facts(NodeId node) const { return facts_[static_cast<int>(node)]; }
  /// The cube that holds a sample of the value, in row-major order.
  Extent extent_of(ValueId value) const;
  /// In which a node of that precision reads or computes the value.
  Format format_of(ValueId value, Precision precision) const;

 private:
  const NodeFacts* accepted_producer(ValueId value) const;
  void settle_relabel(const Node& node, NodeFacts& facts) const;
  Extent reshaped_extent(const Node& node) const;

  std::vector<NodeFacts> facts_;
};

/// The inputs that are not constants, each once.
std::vector<ValueId> computed_inputs(const Graph& graph, const Node& node);

/// Refuses a tensor that is no batch of cubes, of real numbers.
Extent checked_extent(const Graph& graph, ValueId value);

/// Whether the options, the model or the hardware ask for INT8. The scales may yet be missing.
bool wants_int8(const Graph& graph, const Node& node, const Hardware& hardware, const BuildOptions& options);

}  // namespace pumice::nvdla
