// Rewrites of the graph, one to a file. Each keeps the graph's function, costs time in proportion to the
// graph's size, and records what it did or declined to do.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace pumice {

/// What every target wants: constants folded; batch norm, bias, scale and padding folded into Conv and
/// MatMul; spelled-out activations recognised; views that cancel and dead code removed.
void simplify(Graph& graph);

void remove_dead_code(Graph& graph);

/// Merges a Pointwise into the only Pointwise that reads it.
void fuse_pointwise(Graph& graph);

/// Why the target cannot run `fused`, or nothing if it can. The node is a proposal: it is not in the graph,
/// though its inputs and its output are.
using EpilogueCheck = std::function<std::optional<Decision>(const Graph& graph, const Node& fused)>;

/// Moves Pointwise nodes into the epilogue of the Conv, MatMul or Loops that they follow. An add of two such
/// results goes to the one that is computed last. Run it before fuse_pointwise().
void fuse_epilogues(Graph& graph, const EpilogueCheck& check);

/// Spells out each Softmax, LayerNorm and Attention in simpler primitives, unless the target keeps it whole.
void expand_composites(Graph& graph, const std::function<bool(const Graph&, const Node&)>& keeps_whole);

/// A ConvTranspose with constant weights becomes a Conv that computes every phase of the stride as
/// further channels, and the moves that interleave them.
void conv_transpose_to_conv(Graph& graph);

}  // namespace pumice
