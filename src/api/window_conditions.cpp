#include "api/window_conditions.h"

#include <algorithm>

namespace pumice {

void add_window_conditions(const Graph& graph, std::vector<ShapeCondition>& conditions) {
  if (graph.symbols.empty()) return;
  for (const NodeId id : graph.needed_nodes()) {
    const Node& node = graph.node(id);
    const auto* conv = node.as<Conv>();
    const auto* pool = node.as<Pool>();
    if (conv == nullptr && pool == nullptr) continue;
    const Window& window = conv != nullptr ? conv->window : pool->window;
    for (std::size_t axis = 0; axis < window.strides.size(); ++axis) {
      const Dim filter = conv != nullptr ? graph.type(node.inputs[1]).shape[axis + 2] : pool->filter[axis];
      const Dim extent = (filter - 1) * window.dilations[axis] + 1;
      const Dim padded = graph.type(node.inputs[0]).shape[axis + 2] + window.pads_begin[axis] +
                         window.pads_end[axis] + (pool != nullptr ? pool->overhang[axis] : 0);
      if ((padded - extent).lower_bound(graph.symbols) >= 0) continue;
      std::vector<int> used;
      (padded - extent).list_symbols(used);
      const auto is_known = [&](const ShapeCondition& known) {
        return known.is_window && known.a == padded && known.b == extent;
      };
      if (std::ranges::none_of(used, [&](int symbol) { return graph.symbols[symbol].from_data; }) &&
          std::ranges::none_of(conditions, is_known))
        conditions.push_back({padded, extent, node.origin.name(), true});
    }
  }
}

}  // namespace pumice
