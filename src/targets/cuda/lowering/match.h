// Finds the nodes of a fusion, and keeps the reason if they nearly match.
#pragma once

#include "targets/cuda/lowering/lowering.h"

namespace pumice::cuda {

/// The node that computes `value`, if one reader alone needs it.
std::optional<NodeId> private_producer(const Graph& graph, ValueId value);

/// Where a value's elements are copied to by the Reshapes and Transposes that alone read it.
struct LaterPlace {
  /// The last of them is a copy.
  std::vector<NodeId> nodes;
  /// It has the elements in the value's order. Its shape is the value's or, where no view has that, the first
  /// node's.
  View view;
};
std::optional<LaterPlace> later_place(Lowering& lowering, ValueId value);

/// A node that only quantizes a value, and where it writes.
struct LaterCodes {
  NodeId node{};
  /// It reports what the value's readers would have.
  View view;
};
/// Of the first such reader of `value`.
std::optional<LaterCodes> later_codes(Lowering& lowering, ValueId value);

/// A line of nodes, which grows backwards from its last one through each node's first input.
class Match {
 public:
  using Test = std::function<bool(const Node&)>;

  Match(const Graph& graph, NodeId last) : graph_(&graph), nodes_{last} {}

  /// The earliest comes first.
  const std::vector<NodeId>& nodes() const { return nodes_; }
  const Node& front() const { return graph_->node(nodes_.front()); }
  /// The first thing that rules the fusion out.
  const Obstacle& obstacle() const { return obstacle_; }

  /// Takes in the node that makes `value` if it passes the test, and gives it. If others read that value too,
  /// the match goes on, with that as its obstacle.
  const Node* take(ValueId value, const Test& test);
  const Node* take_before(const Test& test) { return take(front().inputs[0], test); }
  /// The same for a node that the fusion can do without, which is left out if others read its result.
  const Node* take_if_private(ValueId value, const Test& test);

  /// Proposes the nodes, or gives the obstacle to the layer of `subject`. See Lowering::propose.
  void propose(Lowering& lowering, const Rule& rule, NodeId subject,
               const std::function<Obstacle()>& lower) const {
    lowering.propose(rule, subject, nodes_, [&] { return obstacle_ ? obstacle_ : lower(); });
  }

  /// `why` is the obstacle unless `holds`.
  void require(bool holds, std::string why) {
    if (!holds && !obstacle_) obstacle_ = std::move(why);
  }

 private:
  const Graph* graph_;
  std::vector<NodeId> nodes_;
  Obstacle obstacle_;
};

}  // namespace pumice::cuda
