#pragma once

#include "engine/plan.h"
#include "ir/graph.h"

namespace pumice {

/// Where the engine's range of shapes lets a convolution's or a pool's input be smaller than its window.
void add_window_conditions(const Graph& graph, std::vector<ShapeCondition>& conditions);

}  // namespace pumice
