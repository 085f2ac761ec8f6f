#include <bit>
#include <unordered_map>

#include "base/record_fields.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kCommonNodes("common-nodes", "Of nodes that compute the same from the same inputs, one stays.");

template <class Field>
void mix_into(std::uint64_t& hash, const Field& field) {
  if constexpr (std::is_integral_v<Field> || std::is_enum_v<Field>) {
    hash = std::rotl((hash ^ static_cast<std::uint64_t>(field)) * 0x9e3779b97f4a7c15, 29);
  } else if constexpr (std::is_same_v<Field, Custom>) {
    // Their inputs tell such nodes apart well enough.
  } else if constexpr (std::is_floating_point_v<Field>) {
    mix_into(hash, std::bit_cast<std::uint64_t>(double{field}));
  } else if constexpr (std::is_same_v<Field, Dim>) {
    mix_into(hash, field.is_static() ? field.value() : -1);
  } else if constexpr (detail::kIs<Field, std::vector>) {
    for (const auto& item : field) mix_into(hash, item);
  } else if constexpr (detail::kIs<Field, std::optional>) {
    if (field) mix_into(hash, *field);
  } else if constexpr (!std::is_same_v<Field, Subgraph>) {
    const_cast<Field&>(field).fields(
        [&](std::string_view /*key*/, const auto& inner) { mix_into(hash, inner); });
  }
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
