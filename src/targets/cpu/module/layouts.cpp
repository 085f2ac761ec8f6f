#include "targets/cpu/module/layouts.h"

#include "targets/cpu/kernels/kernels.h"

namespace pumice::cpu {
namespace {

/// The order that a node's kernel reads and writes without a copy, if it has only one.
std::optional<AxisOrder> native_order(const Node& node, int rank) {
  if (node.as<Conv>() || node.as<Pool>()) return channels_last(rank);
  if (node.as<MatMul>() || node.as<LayerNorm>() || node.as<Scatter>() || sizes_own_outputs(node))
    return row_major(rank);
  return std::nullopt;
}

}  // namespace

LayoutWishes::LayoutWishes(const Graph& graph, std::span<const NodeId> nodes, const Ints& optimum)
    : graph_(graph), optimum_(optimum), wishes_(graph.value_count()) {
  for (std::size_t i = nodes.size(); i-- > 0;) {
    const Node& node = graph.node(nodes[i]);
    for (const ValueId output : node.outputs)
      if (graph.is_output(output)) wish(output, row_major(graph.type(output).rank()));
    pass_back(node);
  }
}

void LayoutWishes::pass_back(const Node& node) {
  if (node.outputs.empty()) return;
  const int rank = graph_.type(node.output()).rank();
  const std::optional<AxisOrder> native = native_order(node, rank);
  const std::optional<AxisOrder> wanted = native ? native : wish_of(node.output());
  if (!wanted) return;
  if (const auto* transpose = node.as<Transpose>()) {
    AxisOrder order = *wanted;
    for (std::int64_t& axis : order) axis = transpose->order[axis];
    wish(node.inputs[0], order);
  } else if (node.as<Reshape>()) {
    if (const std::optional<AxisOrder> order = order_before_reshape(node, *wanted))
      wish(node.inputs[0], *order);
  } else if (native || node.as<Pointwise>() || node.as<Concat>()) {
    for (const ValueId input : node.inputs)
      if (graph_.type(input).rank() == rank) wish(input, *wanted);
  }
}

std::optional<AxisOrder> LayoutWishes::order_before_reshape(const Node& node, const AxisOrder& order) const {
  const Shape& shape = graph_.type(node.output()).shape;
  const std::optional<Shape> strides =
      reshaped_strides(shape, dense_strides(shape, order), graph_.type(node.inputs[0]).shape);
  if (!strides) return std::nullopt;
  return order_of_strides(evaluate(*strides, optimum_));
}

AxisOrder LayoutWishes::choose(const Node& node, ValueId output,
                               const std::optional<AxisOrder>& followed) const {
  const int rank = graph_.type(output).rank();
  if (graph_.is_output(output)) return row_major(rank);
  if (const std::optional<AxisOrder> native = native_order(node, rank)) return *native;
  const std::optional<AxisOrder>& wanted = wish_of(output);
  if (node.as<Reshape>()) return wanted && order_before_reshape(node, *wanted) ? *wanted : row_major(rank);
  if (node.as<Attention>()) return with_axis_last(wanted.value_or(row_major(rank)), rank - 1);
  if (const auto* softmax = node.as<Softmax>())
    return with_axis_last(followed.value_or(row_major(rank)), softmax->axis);
  return wanted ? *wanted : followed.value_or(row_major(rank));
}

}  // namespace pumice::cpu
