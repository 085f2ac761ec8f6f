#include "targets/dla/jetson/onnx_units.h"

#include "passes/rewriting.h"

namespace pumice::dla {

std::vector<Unit> onnx_units(const Graph& graph) {
  std::vector<Unit> units;
  std::vector<int> unit_of(graph.node_count(), -1);
  const auto writer_of = [&](ValueId value) {
    const std::optional<NodeId> producer = graph.producer(value);
    return producer ? unit_of[static_cast<int>(*producer)] : -1;
  };
  const auto has_sources_of = [&](int unit, const Node& node) {
    return unit >= 0 && graph.node(units[unit].nodes.front()).origin.sources == node.origin.sources;
  };
  for (const NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    const int last = static_cast<int>(units.size()) - 1;
    // Names need not be unique. Only a node's results have names, so it ends with its first named value. The
    // later results of a Split, say, are then units of their own, which does no harm.
    const bool goes_on =
        has_sources_of(last, node) && graph.value(graph.node(units[last].nodes.back()).output()).name.empty();
    int unit = last + 1;
    if (is_conversion(graph, node) && has_sources_of(writer_of(node.inputs[0]), node)) {
      unit = writer_of(node.inputs[0]);  // It gives an output its declared type.
    } else if (goes_on) {
      unit = last;
    } else {
      units.emplace_back();
    }
    units[unit].nodes.push_back(id);
    unit_of[static_cast<int>(id)] = unit;
  }
  return units;
}

}  // namespace pumice::dla
