#pragma once

#include "ir/graph.h"
#include "pumice/layer.h"

namespace pumice {

/// What the graph alone says of a node: names, operation, precision, work, traffic, decisions, and whether
/// its weights are 2:4. The target adds the device, the kernel, the time and the rest of the sparsity.
Layer describe_layer(const Graph& graph, const Node& node);

LayerTensor layer_tensor(const Graph& graph, ValueId id);

}  // namespace pumice
