// Each primitive's meaning as Loops, for a target that has no kernel of its own for it.
#pragma once

#include "ir/graph.h"

namespace pumice {

/// Loops over the node's own inputs that give its output, epilogue and all. There are such for Conv,
/// ConvTranspose, MatMul, Pointwise, Reduce, Pool, Reshape, Transpose, Slice, Concat, Pad, Gather and Loops.
///
/// An axis that a primitive leaves alone is loaded at its bare Coordinate, so that targets can vectorise it.
std::optional<Loops> as_loops(const Graph& graph, const Node& node);

}  // namespace pumice
