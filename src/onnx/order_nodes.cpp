// ONNX asks for nodes in order, but edited models often break that, and ONNX Runtime runs them.
#include <unordered_map>

#include "base/errors.h"
#include "base/text.h"
#include "onnx/model.h"

namespace pumice::onnx {
namespace {

/// A name that is read, and what reads it.
using Reads = std::map<std::string, std::string>;

constexpr int kGiven = -1;
constexpr const char* kEditAdvice =
    "export the model again; if it was edited, check the edit with onnx.checker";

class NodeSorter {
 public:
  explicit NodeSorter(ModelGraph& graph) : graph_(graph), needs_(graph.nodes.size()) {}

  /// Gives the names that the graph takes from those around it.
  Reads sort() {
    find_producers();
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) find_needs(i);
    for (const Declaration& output : graph_.outputs) {
      if (!producers_.contains(output.name)) outer_.emplace(output.name, "the graph's list of outputs");
    }
    std::vector<ModelNode> sorted;
    for (const int index : depth_first_order()) sorted.push_back(std::move(graph_.nodes[index]));
    graph_.nodes = std::move(sorted);
    return std::move(outer_);
  }

 private:
  void find_producers() {
    for (const Declaration& input : graph_.inputs) {
      if (!producers_.emplace(input.name, kGiven).second) defined_twice(input.name, "the list of inputs");
    }
    for (const StoredTensor& tensor : graph_.initializers) producers_.emplace(tensor.name, kGiven);
    for (int i = 0; i < std::ssize(graph_.nodes); ++i) {
      for (const std::string& name : graph_.nodes[i].outputs) {
        if (!name.empty() && !producers_.emplace(name, i).second)
          defined_twice(name, describe(graph_.nodes[i]));
      }
    }
  }

  [[noreturn]] static void defined_twice(const std::string& name, const std::string& definer) {
    bad_input("duplicate-tensor", fmt::format("{} defines tensor {} a second time", definer, in_quotes(name)),
              kEditAdvice);
  }

  void find_needs(std::size_t index) {
    ModelNode& node = graph_.nodes[index];
    const auto is_local = [&](const std::string& name) {
      const auto found = producers_.find(name);
      if (found != producers_.end() && found->second != kGiven) needs_[index].push_back(found->second);
      return found != producers_.end();
    };
    for (const std::string& name : node.inputs) {
      if (!name.empty() && !is_local(name)) outer_.emplace(name, describe(node));
    }
    for (Attribute& attribute : node.attributes) {
      for (ModelGraph& inner : attribute.graphs) {
        for (const auto& read : NodeSorter(inner).sort()) {
          if (!is_local(read.first)) outer_.insert(read);
        }
      }
    }
  }

  /// Nodes that are in order stay so. The stack is our own, since a chain may be any length.
  std::vector<int> depth_first_order() {
    enum class State : char { Waiting, Open, Placed };
    std::vector<State> states(needs_.size(), State::Waiting);
    std::vector<int> order, path;
    for (int root = 0; root < std::ssize(needs_); ++root) {
      if (states[root] == State::Waiting) path.push_back(root);
      while (!path.empty()) {
        const int node = path.back();
        states[node] = State::Open;
        if (needs_[node].empty()) {
          states[node] = State::Placed;
          order.push_back(node);
          path.pop_back();
          continue;
        }
        const int needed = needs_[node].back();
        needs_[node].pop_back();
        if (states[needed] == State::Open) refuse_cycle(path, needed);
        if (states[needed] == State::Waiting) path.push_back(needed);
      }
    }
    return order;
  }

  [[noreturn]] void refuse_cycle(const std::vector<int>& path, int first) const {
    constexpr std::size_t kMostNamed = 8;
    std::vector<std::string> names{describe(graph_.nodes[first])};
    for (auto node = path.rbegin(); *node != first && names.size() <= kMostNamed; ++node) {
      names.push_back(names.size() < kMostNamed ? describe(graph_.nodes[*node]) : "...");
    }
    names.push_back(names.front());
    bad_input("graph-cycle", "the graph has a cycle: " + join(names, " -> "), kEditAdvice);
  }

  ModelGraph& graph_;
  std::unordered_map<std::string, int> producers_;
  std::vector<std::vector<int>> needs_;
  Reads outer_;
};

}  // namespace

void order_nodes(ModelGraph& graph) {
  const Reads dangling = NodeSorter(graph).sort();
  if (dangling.empty()) return;
  bad_input("dangling-input",
            fmt::format("{} reads tensor {}, which no input, initializer or node defines",
                        dangling.begin()->second, in_quotes(dangling.begin()->first)),
            kEditAdvice);
}

}  // namespace pumice::onnx
