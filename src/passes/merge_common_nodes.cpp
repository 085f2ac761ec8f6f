#include <bit>
#include <unordered_map>

#include "ir/field_leaves.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kCommonNodes("common-nodes", "Of nodes that compute the same from the same inputs, one stays.");

template <class Leaf>
std::uint64_t bits_to_hash(const Leaf& leaf) {
  if constexpr (std::is_floating_point_v<Leaf>) {
    return std::bit_cast<std::uint64_t>(double{leaf});
  } else if constexpr (std::is_same_v<Leaf, std::string>) {
    return std::hash<std::string>()(leaf);
  } else if constexpr (std::is_same_v<Leaf, Dim>) {
    return leaf.is_static() ? leaf.value() : -1;
  } else if constexpr (std::is_same_v<Leaf, Subgraph>) {
    return 0;
  } else {
    return static_cast<std::uint64_t>(leaf);
  }
}

template <class Field>
void mix_into(std::uint64_t& hash, const Field& field) {
  for_each_leaf(field, [&](const auto& leaf) {
    hash = std::rotl((hash ^ bits_to_hash(leaf)) * 0x9e3779b97f4a7c15, 29);
  });
}

std::uint64_t node_hash(const Graph& graph, const Node& node) {
  std::uint64_t hash = node.op.index();
  std::visit([&](const auto& op) { mix_into(hash, op); }, node.op);
  mix_into(hash, node.inputs);
  for (const ValueId output : node.outputs) mix_into(hash, graph.type(output));
  return hash;
}

}  // namespace

bool merge_common_nodes(Graph& graph) {
  std::unordered_map<std::uint64_t, NodeId> seen;
  seen.reserve(graph.node_count());
  RemovedNodes merged;
  const bool changed = rewrite_each_node(graph, [&](NodeId id) {
    const Node& node = graph.node(id);
    const auto [entry, is_first] = seen.emplace(node_hash(graph, node), id);
    const Node& twin = graph.node(entry->second);
    if (is_first || twin.inputs != node.inputs || twin.op != node.op ||
        graph.types(twin.outputs) != graph.types(node.outputs))
      return false;
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      graph.replace_uses(node.outputs[i], twin.outputs[i]);
    merged.add(node);
    graph.remove(id);
    return true;
  });
  merged.record(graph, kCommonNodes, "removed for repeating another");
  return changed;
}

}  // namespace pumice
