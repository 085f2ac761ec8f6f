#include <algorithm>

#include "base/errors.h"
#include "base/reversed.h"
#include "ir/graph.h"
#include "ir/node_symbols.h"

namespace pumice {
namespace {

/// Which nodes must run before a node.
class NodeDependencies {
 public:
  explicit NodeDependencies(const Graph& graph) : graph_(graph) {
    if (std::any_of(graph.symbols.begin(), graph.symbols.end(),
                    [](const Symbol& symbol) { return symbol.from_data; }))
      setters_ = symbol_setters(graph);
  }

  /// Latest first. The list lasts until the next call.
  const std::vector<NodeId>& of(NodeId id) {
    const Node& node = graph_.node(id);
    before_.clear();
    for (const ValueId input : node.inputs)
      if (const std::optional<NodeId> producer = graph_.producer(input)) before_.push_back(*producer);
    if (!setters_.empty())
      for (const int symbol : symbols_used_by(graph_, node))
        if (symbol < std::ssize(setters_) && setters_[symbol] && *setters_[symbol] < id)
          before_.push_back(*setters_[symbol]);
    std::sort(before_.begin(), before_.end(), std::greater<>());
    return before_;
  }

 private:
  const Graph& graph_;
  std::vector<std::optional<NodeId>> setters_;
  std::vector<NodeId> before_;
};

}  // namespace

// Depth first from each node in turn. A node that a pass added lands just before its first reader.
std::vector<NodeId> Graph::order() const {
  enum class Visit : std::uint8_t { Unseen, Open, Placed };
  NodeDependencies dependencies(*this);
  std::vector<Visit> state(nodes_.size(), Visit::Unseen);
  std::vector<NodeId> result, stack;
  for (int root = 0; root < node_count(); ++root) {
    if (!nodes_[root].removed) stack.push_back(NodeId{root});
    while (!stack.empty()) {
      const NodeId id = stack.back();
      Visit& visit = state[static_cast<int>(id)];
      if (visit == Visit::Unseen) {
        visit = Visit::Open;
        for (const NodeId before : dependencies.of(id)) {
          ensure(state[static_cast<int>(before)] != Visit::Open, "the graph has a cycle");
          stack.push_back(before);
        }
        continue;
      }
      if (visit == Visit::Open) result.push_back(id);
      visit = Visit::Placed;
      stack.pop_back();
    }
  }
  return result;
}

std::vector<NodeId> Graph::needed_nodes() const {
  NodeDependencies dependencies(*this);
  std::vector<bool> needed(nodes_.size());
  for (const Output& output : outputs_)
    if (const std::optional<NodeId> last = producer(output.value)) needed[static_cast<int>(*last)] = true;
  std::vector<NodeId> result = order();
  for (const NodeId id : reversed(result))
    if (needed[static_cast<int>(id)])
      for (const NodeId before : dependencies.of(id)) needed[static_cast<int>(before)] = true;
  std::erase_if(result, [&](NodeId id) { return !needed[static_cast<int>(id)]; });
  return result;
}

}  // namespace pumice
