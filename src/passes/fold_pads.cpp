// conv(pad(x, 0)) -> conv(x) with wider borders. Only zeros on the spatial axes can move.
#include <fmt/core.h>

#include <algorithm>

#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kPadIntoConv(
    "pad-into-conv",
    "Zero padding of the spatial axes becomes part of the convolution or mean pool after it.");

std::optional<Decision> why_pad_stays(const Pad& pad) {
  if (pad.mode != Pad::Mode::Constant)
    return kPadIntoConv.declined("a window pads with zeros, and this pads with the tensor's own values",
                                 "export with zero padding, if accuracy allows");
  if (pad.fill != 0)
    return kPadIntoConv.declined(fmt::format("a window pads with zeros, and this pads with {}", pad.fill),
                                 "export with zero padding, if accuracy allows");
  if (pad.begin[0] != 0 || pad.end[0] != 0 || pad.begin[1] != 0 || pad.end[1] != 0)
    return kPadIntoConv.declined(
        "a window pads only the spatial axes, and this pads the batch or the channels");
  return std::nullopt;
}

/// The window that can take on zero padding, if `op` has one.
Window* zero_padded_window(Op& op) {
  if (auto* conv = std::get_if<Conv>(&op)) return &conv->window;
  Pool& pool = std::get<Pool>(op);
  const auto is_zero = [](const Shape& pads) { return pads == Shape(pads.size(), 0); };
  if (pool.reducer != Reducer::Mean ||
      !(pool.mean_counts_padding || (is_zero(pool.window.pads_begin) && is_zero(pool.window.pads_end))))
    return nullptr;
  pool.mean_counts_padding = true;
  return &pool.window;
}

bool fold_pad(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const Node* padding =
      node.as<Conv>() || node.as<Pool>() ? producer_as<Pad>(graph, node.inputs[0]) : nullptr;
  if (padding == nullptr) return false;
  Op op = node.op;
  Window* window = zero_padded_window(op);
  if (window == nullptr) return false;
  const ValueId padded = node.inputs[0];
  const Pad& pad = *padding->as<Pad>();
  if (std::optional<Decision> obstacle = why_pad_stays(pad)) {
    obstacle->extra_bytes = 2 * optimum_bytes(graph, padded);
    graph.origin(graph.producer(padded).value()).record(*obstacle);
    return false;
  }

  for (std::size_t axis = 0; axis < window->strides.size(); ++axis) {
    window->pads_begin[axis] = window->pads_begin[axis] + pad.begin[axis + 2];
    window->pads_end[axis] = window->pads_end[axis] + pad.end[axis + 2];
  }
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = padding->inputs[0];
  if (!keeps_values(graph.type(inputs[0]), graph.type(padded)))
    inputs[0] = add_conversion(graph, inputs[0], graph.type(padded), padding->origin);
  graph.rewrite(id, std::move(op), std::move(inputs));
  graph.origin(id).record(
      kPadIntoConv.applied(fmt::format("{} is part of the window's padding", node_text(*padding))));
  remove_unread(graph, padded, id);
  return true;
}

}  // namespace

bool fold_pads(Graph& graph) {
  return rewrite_each_node(graph, [&](NodeId id) { return fold_pad(graph, id); });
}

}  // namespace pumice
