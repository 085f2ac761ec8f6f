// From a graph to a plan.
#pragma once

#include "engine/plan.h"
#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice {

/// Chooses the device, and hands the graph to its target. For a DLA see targets/dla/compile.h.
Plan compile(Graph graph, const BuildOptions& options);

}  // namespace pumice
