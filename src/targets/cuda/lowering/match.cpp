#include "targets/cuda/lowering/match.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/reversed.h"
#include "passes/rewriting.h"

namespace pumice::cuda {

std::optional<NodeId> private_producer(const Graph& graph, ValueId value) {
  return graph.users(value).size() == 1 && !graph.is_output(value) ? graph.producer(value) : std::nullopt;
}

std::optional<LaterPlace> later_place(Lowering& lowering, ValueId value) {
  constexpr std::size_t kMostNodes = 4;
  const Graph& graph = lowering.graph();
  std::vector<NodeId> nodes;
  std::optional<LaterPlace> furthest;
  for (auto next = graph.only_user(value); next && nodes.size() < kMostNodes;
       next = graph.only_user(graph.node(*next).output())) {
    const Node& last = graph.node(*next);
    if ((last.as<Reshape>() == nullptr && last.as<Transpose>() == nullptr) ||
        !same_storage(graph.type(last.output()), graph.type(value)))
      break;
    nodes.push_back(*next);
    if (!lowering.has_jobs(last)) continue;
    std::optional<View> view = lowering.view(last.output());
    for (const NodeId id : reversed(nodes)) {
      const Node& node = graph.node(id);
      const auto* transpose = node.as<Transpose>();
      const std::optional<View> earlier = transpose != nullptr
                                              ? transposed(*view, inverse_order(transpose->order))
                                              : reshaped(*view, graph.type(node.inputs[0]).shape);
      if (earlier || id != nodes.front()) view = earlier;
      if (!view) return furthest;
    }
    furthest = {nodes, *view};
  }
  return furthest;
}

std::optional<LaterCodes> later_codes(Lowering& lowering, ValueId value) {
  const Graph& graph = lowering.graph();
  for (const NodeId id : graph.users(value)) {
    const Node& reader = graph.node(id);
    const Type& codes = graph.type(reader.output());
    // A conversion that shares its kernel with a Concat's copy must run as it is.
    const auto is_concat = [&](NodeId user) { return graph.node(user).as<Concat>() != nullptr; };
    if (!is_conversion(graph, reader) || !codes.quantization || has_channel_scales(codes) ||
        graph.type(value).quantization || std::ranges::any_of(graph.users(value), is_concat))
      continue;
    View view = lowering.view(reader.output());
    if (graph.value(value).watch == OverflowWatch::Reads) view.watch = OverflowWatch::Sources;
    return LaterCodes{id, view};
  }
  return std::nullopt;
}

const Node* Match::take(ValueId value, const Test& test) {
  const std::optional<NodeId> producer = graph_->producer(value);
  if (!producer || !test(graph_->node(*producer))) return nullptr;
  if (!private_producer(*graph_, value)) {
    const std::vector<NodeId>& users = graph_->users(value);
    const auto other = std::ranges::find_if(users, [&](NodeId user) { return user != nodes_.front(); });
    require(false, fmt::format("{} must reach memory, because {}", value_text(*graph_, value),
                               other != users.end()       ? node_text(graph_->node(*other)) + " reads it too"
                               : graph_->is_output(value) ? "it is an output"
                                                          : "it is read twice"));
  }
  nodes_.insert(nodes_.begin(), *producer);
  return &front();
}

const Node* Match::take_if_private(ValueId value, const Test& test) {
  return private_producer(*graph_, value) ? take(value, test) : nullptr;
}

}  // namespace pumice::cuda
