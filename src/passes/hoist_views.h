#pragma once

#include "ir/graph.h"

namespace pumice {

/// For a target on which views are free: rewrites the chains that frameworks put around attention, so that
/// they need no copy. Run it after simplify() and before fuse_epilogues().
void hoist_views(Graph& graph);

}  // namespace pumice
