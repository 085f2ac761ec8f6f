#pragma once

#include <optional>

#include "ir/graph.h"

namespace pumice {

/// Whether the weights of a Conv or MatMul have at most two non-zeros in each aligned run of four along the
/// reduction: `applied` if so, and otherwise where they do not. Nothing for a node without constant weights.
std::optional<Decision> check_two_of_four(const Graph& graph, const Node& node);

}  // namespace pumice
