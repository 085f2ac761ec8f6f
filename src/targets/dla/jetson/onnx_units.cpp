#include "targets/dla/jetson/onnx_units.h"

#include "passes/rewriting.h"

namespace pumice::dla {
namespace {

std::int64_t source_index(const Node& node) {
  return node.origin.sources.empty() ? -1 : node.origin.sources.front().index;
}

/// TensorRT makes a layer of each part of a Split.
bool is_split_part(const Node& node) {
  return node.as<Slice>() && !node.origin.sources.empty() && node.origin.sources.front().op_type == "Split";
}

}  // namespace

std::vector<Unit> onnx_units(const Graph& graph) {
  std::vector<Unit> units;
  std::vector<int> unit_of(graph.node_count(), -1);
  const auto writer_of = [&](ValueId value) {
    const std::optional<NodeId> producer = graph.producer(value);
    return producer ? unit_of[static_cast<int>(*producer)] : -1;
  };
  const auto has_source_of = [&](int unit, const Node& node) {
    return unit >= 0 && source_index(graph.node(units[unit].nodes.front())) == source_index(node);
  };
  for (const NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    const int last = static_cast<int>(units.size()) - 1;
    int unit = last + 1;
    if (is_conversion(graph, node) && has_source_of(writer_of(node.inputs[0]), node)) {
      unit = writer_of(node.inputs[0]);  // It gives an output its declared type.
    } else if (has_source_of(last, node) && !is_split_part(node)) {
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
