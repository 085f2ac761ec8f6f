#pragma once

#include <functional>

#include "ir/graph.h"

namespace pumice {

/// Visits the graph, and each graph within it.
inline void for_each_graph(const Graph& graph, const std::function<void(const Graph&)>& visit) {
  visit(graph);
  for (const NodeId id : graph.order()) {
    if (const auto* loop = graph.node(id).as<Loop>()) for_each_graph(*loop->body.graph, visit);
    if (const auto* choice = graph.node(id).as<If>()) {
      for_each_graph(*choice->then_branch.graph, visit);
      for_each_graph(*choice->else_branch.graph, visit);
    }
  }
}

}  // namespace pumice
