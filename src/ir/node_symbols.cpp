#include "ir/node_symbols.h"

#include <algorithm>

#include "ir/field_leaves.h"

namespace pumice {
namespace {

template <class Field>
void list_field_symbols(const Field& field, std::vector<int>& indices) {
  for_each_leaf(field, [&]<class Leaf>(const Leaf& leaf) {
    if constexpr (std::is_same_v<Leaf, Dim>) {
      leaf.list_symbols(indices);
    } else if constexpr (std::is_same_v<Leaf, Subgraph>) {
      const Graph& inner = *leaf.graph;
      for (int i = 0; i < inner.node_count(); ++i)
        if (!inner.is_removed(NodeId{i}))
          for (const int index : symbols_used_by(inner, inner.node(NodeId{i}))) indices.push_back(index);
    }
  });
}

bool may_set_symbols(const Node& node) {
  return node.as<NonZero>() || node.as<NonMaxSuppression>() || node.as<If>() || node.as<Loop>();
}

}  // namespace

std::vector<int> symbols_used_by(const Graph& graph, const Node& node) {
  std::vector<int> indices;
  std::visit([&](const auto& op) { list_field_symbols(op, indices); }, node.op);
  for (const ValueId output : node.outputs) list_field_symbols(graph.type(output).shape, indices);
  return indices;
}

std::vector<std::optional<NodeId>> symbol_setters(const Graph& graph) {
  std::vector<std::optional<NodeId>> setters(graph.symbols.size());
  for (int i = 0; i < graph.node_count(); ++i) {
    const Node& node = graph.node(NodeId{i});
    if (graph.is_removed(NodeId{i}) || !may_set_symbols(node)) continue;
    std::vector<int> known;
    for (const ValueId input : node.inputs) list_field_symbols(graph.type(input).shape, known);
    for (const ValueId output : node.outputs) {
      for (const Dim& size : graph.type(output).shape) {
        const std::optional<int> index = size.as_symbol();
        if (index && *index < std::ssize(setters) && graph.symbols[*index].from_data && !setters[*index] &&
            std::find(known.begin(), known.end(), *index) == known.end())
          setters[*index] = NodeId{i};
      }
    }
  }
  return setters;
}

}  // namespace pumice
