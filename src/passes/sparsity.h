#pragma once

#include <optional>

#include "ir/graph.h"

namespace pumice {

/// Whether the weights of a Conv or MatMul have at most two non-zeros in each aligned group of four along the
/// reduction: `applied` if so, and otherwise where they do not. Nothing for a node without constant weights.
std::optional<Decision> check_two_of_four(const Graph& graph, const Node& node);

/// The same, but also for a MatMul whose weights are its left operand.
std::optional<Decision> find_two_of_four(const Graph& graph, const Node& node);

/// Sparsity::Force: of each group of four, keeps the two largest weights. It tells `notice` how much it
/// removed.
void force_two_of_four(Graph& graph, const Notice& notice);

}  // namespace pumice
