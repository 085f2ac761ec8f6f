// Limits that a tensor's numbers keep to, whatever the model's inputs are. A NaN may always be among them.
#pragma once

#include <cmath>
#include <functional>

#include "ir/graph.h"

namespace pumice {

struct Bounds {
  double least = -INFINITY, most = INFINITY;

  double magnitude() const { return std::max(-least, most); }
};

/// Of the node's first output, from those of its inputs that are not constants.
Bounds bounds_of_result(const Graph& graph, const Node& node, const std::function<Bounds(ValueId)>& of_input);

/// Whether an infinity anywhere in a product's data is sure to make one of its sums plus infinity or NaN.
/// It is false for a narrow layer before a convolution.
bool turns_infinities_both_ways(const Graph& graph, const Node& product);

}  // namespace pumice
