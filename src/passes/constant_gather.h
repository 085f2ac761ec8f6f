#pragma once

#include <optional>

#include "ir/graph.h"

namespace pumice {

/// A Gather's indices, counted from the start, if they are a constant list or scalar that is always in range.
inline std::optional<Ints> constant_indices(const Graph& graph, const Node& node) {
  const auto* gather = node.as<Gather>();
  const Tensor* tensor = gather != nullptr ? graph.constant(node.inputs[1]) : nullptr;
  if (tensor == nullptr || tensor->rank() > 1 || tensor->count() == 0) return std::nullopt;
  const Dim& length = graph.type(node.inputs[0]).shape[gather->axis];
  const std::int64_t least = length.lower_bound(graph.symbols);
  Ints indices = to_ints(*tensor);
  for (std::int64_t& index : indices) {
    if (index < 0 && length.is_static()) index += least;
    if (index < 0 || index >= least) return std::nullopt;
  }
  return indices;
}

}  // namespace pumice
