// A symbol that comes from data ties the nodes that use it to the node that sets it, as a value would.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace pumice {

/// The symbols in the node's attributes, outputs and subgraphs, perhaps more than once.
std::vector<int> symbols_used_by(const Graph& graph, const Node& node);

/// For each symbol, the node of this graph that sets it, if there is one.
std::vector<std::optional<NodeId>> symbol_setters(const Graph& graph);

}  // namespace pumice
