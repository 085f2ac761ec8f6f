// The user's exceptions to the build's precision.
#pragma once

#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice {

/// Only `*` is special, since names are full of brackets and dots.
bool name_matches(std::string_view pattern, std::string_view name);
/// Whether one of the node's ONNX nodes has that name, in which `*` stands for any text.
bool node_matches(std::string_view pattern, const Node& node);
/// A pattern that matches no node is an error of the flag: "layer-precision".
void check_node_pattern(const Graph& graph, const std::string& flag, const std::string& pattern);

/// The last that matches one of the node's ONNX nodes, or null.
const LayerPrecision* pinned_precision(const Node& node, const BuildOptions& options);

/// A pattern that matches no node is an error.
void check_layer_precisions(const Graph& graph, const BuildOptions& options);

}  // namespace pumice
