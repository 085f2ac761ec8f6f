// The DLA target. It makes several segments, so it fills in the plan itself.
#pragma once

#include "engine/plan.h"
#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice::dla {

/// `graph` is as it was imported, and `options` are settled. `host` runs what falls back, on this machine.
void compile(Graph graph, const BuildOptions& options, Device host, Plan& plan);

}  // namespace pumice::dla
