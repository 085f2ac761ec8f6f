#pragma once

#include "passes/passes.h"

namespace pumice {

/// fuse_pointwise(), for a target that cannot run every expression.
void fuse_pointwise_where(Graph& graph, const EpilogueCheck& check);

}  // namespace pumice
