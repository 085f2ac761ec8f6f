#pragma once

#include "ir/graph.h"

namespace pumice {

/// The graph for the first sample of its batch. Its tensors have the ranges that the whole batch's have, and
/// nothing more is promised: it has no outputs, and lacks whatever follows a node that cannot be cut down.
Graph for_one_sample(const Graph& graph);

}  // namespace pumice
