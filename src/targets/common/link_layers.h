#pragma once

#include <vector>

#include "ir/graph.h"
#include "pumice/layer.h"

namespace pumice {

/// A view, or a Concat whose pieces are written in place, costs no layer, so no layer writes its result. This
/// puts the tensors behind such a result among its readers' inputs instead, so that the layers form a graph.
/// A layer that reads a copy which was made for it lists that copy.
void link_layers(const Graph& graph, std::vector<Layer>& layers);

/// What a copy of a tensor is called, where it is made for the node with this origin.
std::string copy_name(const std::string& tensor, const Origin& reader);

}  // namespace pumice
