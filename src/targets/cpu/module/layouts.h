// The order of axes in which each value is best written.
#pragma once

#include "ir/graph.h"
#include "targets/cpu/loops/view.h"

namespace pumice::cpu {

/// What the readers of each value would like, found by walking the graph backwards. Convolutions and pools
/// want channels last, so that nothing between two of them needs a copy.
class LayoutWishes {
 public:
  LayoutWishes(const Graph& graph, std::span<const NodeId> nodes, const Ints& optimum);

  /// `followed` is the order of the node's largest input with the output's rank, if it has one.
  AxisOrder choose(const Node& node, ValueId output, const std::optional<AxisOrder>& followed) const;

 private:
  void pass_back(const Node& node);
  void wish(ValueId value, AxisOrder order) { wishes_[static_cast<int>(value)] = std::move(order); }
  const std::optional<AxisOrder>& wish_of(ValueId value) const { return wishes_[static_cast<int>(value)]; }
  /// The order of a Reshape's input whose memory is also its output in `order`, if there is one.
  std::optional<AxisOrder> order_before_reshape(const Node& node, const AxisOrder& order) const;

  const Graph& graph_;
  const Ints& optimum_;
  std::vector<std::optional<AxisOrder>> wishes_;
};

}  // namespace pumice::cpu
