// The INT8 steps of assign_precision(). Each works on one fused graph, not on its subgraphs.
#pragma once

#include <set>

#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice {

/// Quantizes the data and weights of each Conv and MatMul that is to run in INT8 and has a scale.
void apply_scales(Graph& graph, const BuildOptions& options, const std::set<NodeId>& in_floats);

/// Puts a conversion between a quantized value and any node that cannot take it as it is.
void isolate_quantized_values(Graph& graph, const BuildOptions& options);

/// Records each place where a float is stored between two quantized values.
void explain_float_round_trips(Graph& graph);

}  // namespace pumice
