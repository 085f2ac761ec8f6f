#include "passes/precision/layer_precisions.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "ir/subgraphs.h"
#include "passes/precision/precision.h"

namespace pumice {

bool name_matches(std::string_view pattern, std::string_view name) {
  const std::size_t first_star = pattern.find('*'), last_star = pattern.rfind('*');
  if (first_star == std::string_view::npos) return pattern == name;
  const std::string_view head = pattern.substr(0, first_star), tail = pattern.substr(last_star + 1);
  if (name.size() < head.size() + tail.size() || !name.starts_with(head) || !name.ends_with(tail))
    return false;
  name = name.substr(head.size(), name.size() - head.size() - tail.size());
  for (std::size_t star = first_star; star < last_star;) {
    const std::size_t next = pattern.find('*', star + 1);
    const std::string_view part = pattern.substr(star + 1, next - star - 1);
    const std::size_t found = name.find(part);
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + part.size());
    star = next;
  }
  return true;
}

bool node_matches(std::string_view pattern, const Node& node) {
  return std::any_of(node.origin.sources.begin(), node.origin.sources.end(),
                     [&](const Source& source) { return name_matches(pattern, source.name); });
}

const LayerPrecision* pinned_precision(const Node& node, const BuildOptions& options) {
  const LayerPrecision* last = nullptr;
  for (const LayerPrecision& entry : options.layer_precisions)
    if (node_matches(entry.pattern, node)) last = &entry;
  return last;
}

Precision precision_of(const Node& node, const BuildOptions& options) {
  const LayerPrecision* pinned = pinned_precision(node, options);
  return pinned != nullptr ? pinned->precision : options.precision;
}

void check_node_pattern(const Graph& graph, const std::string& flag, const std::string& pattern) {
  bool matched = false;
  std::string example;
  for_each_graph(graph, [&](const Graph& inner) {
    for (const NodeId id : inner.order()) {
      matched = matched || node_matches(pattern, inner.node(id));
      if (example.empty()) example = inner.node(id).origin.name();
    }
  });
  if (!matched)
    bad_input(
        flag, fmt::format("--{} {} matches no node of the model", flag, in_quotes(pattern)),
        fmt::format("give a node's whole name, such as {}, with * for any text; `pumice explain` lists them",
                    in_quotes(example)));
}

void check_layer_precisions(const Graph& graph, const BuildOptions& options) {
  for (const LayerPrecision& entry : options.layer_precisions)
    check_node_pattern(graph, "layer-precision", entry.pattern);
}

}  // namespace pumice
