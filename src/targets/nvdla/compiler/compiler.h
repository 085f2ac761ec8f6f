// From a graph of primitives to loadables for the open NVDLA.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ir/graph.h"
#include "pumice/options.h"
#include "targets/nvdla/loadable/hardware.h"
#include "targets/nvdla/runtime/runner.h"

namespace pumice::nvdla {

/// The part of a graph that is to be one loadable.
struct Piece {
  /// Each after those that it reads. No path may leave them and come back.
  std::vector<NodeId> nodes;
  /// What the nodes read from outside, apart from constants, and what is needed of their results.
  std::vector<ValueId> inputs, outputs;
};

struct CompiledPiece {
  Executable executable;
  /// One for each node that takes any work, with its time estimated for the optimum batch.
  std::vector<Layer> layers;
  /// About the loadable as a whole, and about nodes that cost no layer.
  std::vector<Decision> decisions;
  /// Of one sample's activations, and of the weights and other constants.
  std::int64_t arena_bytes = 0, live_bytes = 0, constant_bytes = 0;
};

/// A layer runs in INT8 where the options or the model's Q/DQ nodes ask for it and its tensors have scales,
/// and otherwise in FP16 if the hardware has that. One loadable may mix the two.
class Compiler {
 public:
  /// Whether a node may go to the DLA at all. One that may not is fused with nothing.
  using Offered = std::function<bool(const Node&)>;

  /// Takes a simplified graph, and fuses in it what runs as one layer. No value changes its type, so what is
  /// left out of the pieces can go to any other target as it is. The graph must outlive the compiler, and
  /// stay as the constructor leaves it. `options.calib` has been through usable_scales().
  Compiler(Graph& graph, const Hardware& hardware, const BuildOptions& options, const Offered& offered = {});

  /// Applied, or declined with the true cause and its numbers. It holds however the graph is cut into pieces.
  const Decision& can_compile(NodeId node) const;
  /// A view or a change of storage. A piece of such nodes alone compiles, but only copies its input.
  bool only_relabels(NodeId node) const;

  /// can_compile() must have accepted each node.
  CompiledPiece compile(const Piece& piece) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// All of a graph's nodes, with its inputs and its outputs.
Piece whole_graph(const Graph& graph);

}  // namespace pumice::nvdla
