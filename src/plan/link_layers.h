#pragma once

#include <vector>

#include "ir/graph.h"
#include "pumice/layer.h"

namespace pumice {

/// A view, or a Concat whose pieces are written in place, costs no layer, so no layer writes its result. This
/// puts the tensors behind such a result among its readers' inputs instead, so that the layers form a graph.
/// `graph` is what the target was given.
void link_layers(const Graph& graph, std::vector<Layer>& layers);

}  // namespace pumice
