// Quantizing moves towards the inputs, and dequantizing towards the outputs, until each lies inside a node
// that does arithmetic. No real value changes, except that roundings to 16-bit floats beside them are
// dropped.
#include <fmt/core.h>

#include <algorithm>

#include "base/reversed.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kMoveQuantization("move-quantization",
                             "A layer reads and writes quantized tensors as they are, and their scales pass "
                             "through pooling, concatenation, views and nearest resizing.");

bool remove_dequantize(Graph& graph, NodeId id, RemovedNodes& removed) {
  const Node& node = graph.node(id);
  if (!is_conversion(graph, node) || !graph.type(node.inputs[0]).quantization ||
      graph.type(node.output()).quantization)
    return false;
  if (!graph.is_output(node.output())) {
    graph.replace_uses(node.output(), node.inputs[0]);
    removed.add(node);
    graph.remove(id);
    return true;
  }
  // It stays, for the output alone.
  const std::vector<NodeId> readers = graph.users(node.output());
  for (const NodeId reader : readers) {
    std::vector<ValueId> inputs = graph.node(reader).inputs;
    std::replace(inputs.begin(), inputs.end(), node.output(), node.inputs[0]);
    graph.rewrite(reader, graph.node(reader).op, std::move(inputs));
  }
  return !readers.empty();
}

/// The quantized storage that `value` could have for all that `reader` would notice.
const Type* storage_wanted_by(const Graph& graph, const Node& reader, ValueId value) {
  if (reader.outputs.size() != 1 || !graph.type(reader.output()).quantization) return nullptr;
  if (!reader.as<Concat>() && !is_conversion(graph, reader)) {
    const std::vector<ValueId> selected = selected_inputs(graph, reader);
    if (selected.empty() || selected[0] != value) return nullptr;
  }
  return &graph.type(reader.output());
}

bool quantize_at_producer(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (node.outputs.size() != 1 || node.as<If>() || node.as<Loop>()) return false;
  const ValueId value = node.output();
  if (graph.type(value).quantization || graph.is_output(value)) return false;
  const Type* wanted = nullptr;
  for (const NodeId reader : graph.users(value)) {
    const Type* storage = storage_wanted_by(graph, graph.node(reader), value);
    if (storage == nullptr || (wanted != nullptr && !same_storage(*wanted, *storage))) return false;
    wanted = storage;
  }
  if (wanted == nullptr) return false;
  set_storage(graph, value, *wanted);
  graph.origin(id).record(
      kMoveQuantization.applied(fmt::format("it writes {} as INT8, with the scale {:.6g}",
                                            value_text(graph, value), wanted->quantization->scales[0])));
  return true;
}

/// Where a float must stay, a reader that wants codes takes them from a node that makes them anyway.
bool share_quantize(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (!is_conversion(graph, node) || !graph.type(node.output()).quantization ||
      graph.type(node.inputs[0]).quantization)
    return false;
  const ValueId real = node.inputs[0];
  constexpr std::size_t kMostReaders = 32;
  if (graph.users(real).size() > kMostReaders) return false;
  bool shared = false;
  for (const NodeId reader : std::vector(graph.users(real))) {
    const Node& other = graph.node(reader);
    const Type* wanted = is_conversion(graph, other) ? nullptr : storage_wanted_by(graph, other, real);
    if (wanted == nullptr || !same_storage(*wanted, graph.type(node.output()))) continue;
    std::vector<ValueId> inputs = other.inputs;
    std::replace(inputs.begin(), inputs.end(), real, node.output());
    graph.rewrite(reader, other.op, std::move(inputs));
    shared = true;
  }
  return shared;
}

bool keep_codes_through(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const std::vector<ValueId> selected = selected_inputs(graph, node);
  if (selected.empty() || graph.type(node.output()).quantization || graph.is_output(node.output()))
    return false;
  const Type& storage = graph.type(selected[0]);
  const auto matches = [&](ValueId input) { return same_storage(graph.type(input), storage); };
  if (!storage.quantization || has_channel_scales(storage) ||
      !std::all_of(selected.begin(), selected.end(), matches))
    return false;
  set_storage(graph, node.output(), storage);
  graph.origin(id).record(kMoveQuantization.applied(
      fmt::format("it moves INT8 codes, which keep the scale {:.6g}", storage.quantization->scales[0])));
  return true;
}

}  // namespace

bool move_quantization(Graph& graph) {
  RemovedNodes removed;
  bool changed = rewrite_each_node(graph, [&](NodeId id) { return remove_dequantize(graph, id, removed); });
  const std::vector<NodeId> order = graph.order();
  for (const NodeId id : reversed(order))
    if (quantize_at_producer(graph, id)) changed = true;
  const bool moved_down = rewrite_each_node(graph, [&](NodeId id) {
    const Node& node = graph.node(id);
    if (!is_conversion(graph, node) || !graph.type(node.output()).quantization ||
        !same_storage(graph.type(node.inputs[0]), graph.type(node.output())))
      return keep_codes_through(graph, id) || share_quantize(graph, id);
    graph.replace_uses(node.output(), node.inputs[0]);
    removed.add(node);
    graph.remove(id);
    return true;
  });
  removed.record(graph, kMoveQuantization, "of quantizing or dequantizing done inside other layers");
  return changed || moved_down;
}

}  // namespace pumice
