// The plain interpreter: it folds constants, and is the yardstick for every device. It has loops of its own
// for each primitive, so that it shares nothing with as_loops() or a target.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace pumice::reference {

/// One node on stored tensors, giving stored tensors. It sets the symbols that the node defines.
std::vector<Tensor> run_node(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                             Ints& symbol_values);

using Observer = std::function<void(ValueId, const Tensor&)>;

/// Inputs and outputs are in the graph's order. `observe` sees each value as it is computed.
std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs, const Observer& observe = {});

}  // namespace pumice::reference
