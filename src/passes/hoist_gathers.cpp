// gather(f(x, a)) -> f(gather(x), gather(a)), and gather(conv(x, w, b)) -> conv(x, gather(w), gather(b)).
// Channel-pruned networks select channels between a batch norm and its activation. With the selection first,
// both run as one step, on the channels that are kept.
#include <fmt/core.h>

#include <algorithm>

#include "passes/constant_gather.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kHoistGather("hoist-gather",
                        "A selection of channels moves before the step that computes them, so that the "
                        "channels that it drops are never computed.");

bool can_select_before(const Graph& graph, const Node& node, int axis) {
  const auto is_constant = [&](ValueId input) { return graph.constant(input) != nullptr; };
  if (const auto* conv = node.as<Conv>())
    return axis == 1 && conv->groups == 1 && conv->epilogue.empty() && is_constant(node.inputs[1]) &&
           is_constant(node.inputs[2]) && !has_channel_scales(graph.type(node.inputs[1]));
  // With two computed inputs there would be two Gathers for one.
  return node.as<Pointwise>() && !is_conversion(graph, node) &&
         std::count_if(node.inputs.begin(), node.inputs.end(), is_constant) + 1 == std::ssize(node.inputs);
}

bool hoist_gather(Graph& graph, NodeId id) {
  const Node& gather = graph.node(id);
  const std::optional<Ints> indices = constant_indices(graph, gather);
  if (!indices || graph.type(gather.inputs[1]).rank() != 1) return false;
  const ValueId whole = gather.inputs[0];
  const int axis = gather.as<Gather>()->axis;
  const Dim length = graph.type(whole).shape[axis];
  const std::optional<NodeId> before = graph.producer(whole);
  if (!before || graph.only_user(whole) != id || !length.is_static() ||
      std::ssize(*indices) > length.value() ||
      !keeps_values(graph.type(gather.output()), graph.type(whole)) ||
      !can_select_before(graph, graph.node(*before), axis))
    return false;

  const Node& node = graph.node(*before);
  const auto select_along = [&](ValueId input, int input_axis) {
    const ValueId selected = graph.add(Gather{input_axis}, {input, gather.inputs[1]},
                                       graph.constant(input) ? Origin{} : gather.origin);
    if (graph.constant(input)) graph.value(selected).name = graph.value(input).name;
    return selected;
  };
  std::vector<ValueId> inputs = node.inputs;
  if (node.as<Conv>()) {
    for (const int input : {1, 2}) inputs[input] = select_along(inputs[input], 0);
  } else {
    for (ValueId& input : inputs) {
      const int input_axis = axis - (graph.type(whole).rank() - graph.type(input).rank());
      if (input_axis >= 0 && graph.type(input).shape[input_axis] != 1)
        input = select_along(input, input_axis);
    }
  }
  graph.rewrite(*before, node.op, std::move(inputs));
  take_over_output(graph, *before, id);
  if (node.as<Conv>()) graph.origin(*before).absorb(gather.origin);
  graph.origin(*before).record(
      kHoistGather.applied(fmt::format("it computes only the {} of {} channels that {} keeps",
                                       indices->size(), length.value(), node_text(gather))));
  graph.remove(id);
  return true;
}

}  // namespace

bool hoist_gathers(Graph& graph) {
  return rewrite_each_node(graph, [&](NodeId id) { return hoist_gather(graph, id); });
}

}  // namespace pumice
