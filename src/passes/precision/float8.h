#pragma once

#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice {

/// For a target with no FP8: each FP8 tensor becomes a float one that holds the same values.
void spell_out_float8(Graph& graph);

/// Refuses FP8 at the model's outputs, and FP8 or BF16 on a DLA.
void check_narrow_floats(const Graph& graph, const BuildOptions& options);

}  // namespace pumice
