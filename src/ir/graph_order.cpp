#include <algorithm>

#include "base/errors.h"
#include "base/reversed.h"
#include "ir/graph.h"
#include "ir/node_symbols.h"

namespace pumice {
namespace {

/// Which nodes must run before each node. A large graph does not fit the caches, so it is read once, straight
/// through, into lists that do.
class NodeDependencies {
 public:
  explicit NodeDependencies(const Graph& graph) {
    std::vector<std::optional<NodeId>> setters;
    if (std::any_of(graph.symbols.begin(), graph.symbols.end(),
                    [](const Symbol& symbol) { return symbol.from_data; }))
      setters = symbol_setters(graph);
    // Each of these loops has loads that do not wait for one another, so its misses overlap.
    std::vector<std::span<const ValueId>> inputs(graph.node_count());
    for (int i = 0; i < graph.node_count(); ++i)
      if (!graph.is_removed(NodeId{i})) live_.push_back(NodeId{i});
    for (const NodeId id : live_) inputs[static_cast<int>(id)] = graph.node(id).inputs;
    std::vector<ValueId> read;
    for (const std::span<const ValueId> of_node : inputs)
      for (const ValueId input : of_node) read.push_back(input);
    std::vector<std::optional<NodeId>> producers(read.size());
    for (std::size_t i = 0; i < read.size(); ++i) producers[i] = graph.producer(read[i]);

    auto producer = producers.begin();
    for (int i = 0; i < graph.node_count(); ++i) {
      for (std::size_t input = 0; input < inputs[i].size(); ++input, ++producer)
        if (*producer) before_.push_back(**producer);
      if (!setters.empty() && !graph.is_removed(NodeId{i}))
        for (const int symbol : symbols_used_by(graph, graph.node(NodeId{i})))
          if (symbol < std::ssize(setters) && setters[symbol] && *setters[symbol] < NodeId{i})
            before_.push_back(*setters[symbol]);
      if (std::ssize(before_) > starts_.back() + 1)
        std::sort(before_.begin() + starts_.back(), before_.end(), std::greater<>());
      starts_.push_back(static_cast<int>(before_.size()));
    }
  }

  /// Latest first.
  std::span<const NodeId> of(NodeId id) const {
    const int index = static_cast<int>(id);
    return {before_.data() + starts_[index], before_.data() + starts_[index + 1]};
  }

  // Depth first from each node in turn. A node that a pass added lands just before its first reader.
  std::vector<NodeId> order() const {
    enum class Visit : std::uint8_t { Unseen, Open, Placed };
    std::vector<Visit> state(starts_.size(), Visit::Unseen);
    std::vector<NodeId> result, stack;
    result.reserve(live_.size());
    for (const NodeId root : live_) {
      stack.push_back(root);
      while (!stack.empty()) {
        const NodeId id = stack.back();
        Visit& visit = state[static_cast<int>(id)];
        if (visit == Visit::Unseen) {
          visit = Visit::Open;
          for (const NodeId before : of(id)) {
            ensure(state[static_cast<int>(before)] != Visit::Open, "the graph has a cycle");
            if (state[static_cast<int>(before)] == Visit::Unseen) stack.push_back(before);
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

 private:
  std::vector<NodeId> live_, before_;
  std::vector<int> starts_{0};
};

}  // namespace

std::vector<NodeId> Graph::order() const { return NodeDependencies(*this).order(); }

std::vector<NodeId> Graph::needed_nodes() const {
  const NodeDependencies dependencies(*this);
  std::vector<bool> needed(nodes_.size());
  for (const Output& output : outputs_)
    if (const std::optional<NodeId> last = producer(output.value)) needed[static_cast<int>(*last)] = true;
  std::vector<NodeId> result = dependencies.order();
  for (const NodeId id : reversed(result))
    if (needed[static_cast<int>(id)])
      for (const NodeId before : dependencies.of(id)) needed[static_cast<int>(before)] = true;
  std::erase_if(result, [&](NodeId id) { return !needed[static_cast<int>(id)]; });
  return result;
}

}  // namespace pumice
