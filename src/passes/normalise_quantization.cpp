#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kWideCodes("wide-codes",
                      "An activation that is quantized to more than 8 bits is rounded as the model says, and "
                      "kept as a float.");

bool normalise_activation(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const ValueId value = node.output();
  Type type = graph.type(value);
  if (!type.quantization || type.element == DataType::Int8 || type.element == DataType::Float8 ||
      graph.is_output(value) || node.as<If>() || node.as<Loop>())
    return false;
  if (type.element == DataType::UInt8) {
    type.element = DataType::Int8;
    type.quantization->zero_point -= 128;
    set_storage(graph, value, type);
    return true;
  }
  set_storage(graph, value, {});
  ExprBuilder e;
  Origin origin{.sources = node.origin.sources};
  origin.record(kWideCodes.applied(
      fmt::format("{} is quantized to {}", value_text(graph, value), name_of(type.element))));
  graph.replace_uses(value, graph.add(Pointwise{e.finish(as_stored(e.operand(0, DataType::Float32), type))},
                                      {value}, origin));
  return true;
}

/// The same real values as Int8 codes about zero, if they fit.
std::optional<ValueId> symmetric_weights(Graph& graph, ValueId weights) {
  Type type = graph.type(weights);
  if (size_of(type.element) != 1 || is_float(type.element)) return std::nullopt;
  const Tensor codes = graph.constant(weights)->cast(DataType::Int32);
  for (std::int32_t& code : codes.elements<std::int32_t>()) {
    code -= type.quantization->zero_point;
    if (code < -128 || code > 127) return std::nullopt;
  }
  type.quantization->zero_point = 0;
  return add_constant_as(graph, codes.cast(DataType::Int8), type, graph.value(weights).name);
}

class ConstantNormaliser {
 public:
  explicit ConstantNormaliser(Graph& graph) : graph_(graph) {}

  bool normalise_inputs(NodeId id) {
    const Node& node = graph_.node(id);
    std::vector<ValueId> inputs = node.inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Type& type = graph_.type(inputs[i]);
      if (!graph_.constant(inputs[i])) continue;
      // Blocks serve only a matrix product that sums along them.
      const bool has_other_blocks = type.quantization && type.quantization->block > 0 &&
                                    !(node.as<MatMul>() && type.quantization->axis == 0);
      if (type.quantization && is_product(node) && i == 1 && !has_other_blocks) {
        if (type.element != DataType::Int8 || type.quantization->zero_point != 0)
          inputs[i] = symmetric(inputs[i]);
      } else if (type.quantization || (is_lossy(type) && is_product(node) && i == 2)) {
        inputs[i] = real(inputs[i]);
      }
    }
    if (inputs == node.inputs) return false;
    graph_.rewrite(id, node.op, std::move(inputs));
    return true;
  }

 private:
  ValueId symmetric(ValueId weights) {
    const auto [entry, is_new] = symmetric_.emplace(weights, weights);
    if (is_new) entry->second = symmetric_weights(graph_, weights).value_or(weights);
    return entry->second;
  }

  ValueId real(ValueId constant) {
    const auto [entry, is_new] = real_.emplace(constant, constant);
    if (is_new)
      entry->second = graph_.add_constant(decoded_constant(graph_, constant), graph_.value(constant).name);
    return entry->second;
  }

  Graph& graph_;
  std::map<ValueId, ValueId> symmetric_, real_;
};

}  // namespace

bool normalise_quantization(Graph& graph) {
  ConstantNormaliser constants(graph);
  return rewrite_each_node(graph, [&](NodeId id) {
    const bool changed = constants.normalise_inputs(id);
    return (!graph.node(id).outputs.empty() && normalise_activation(graph, id)) || changed;
  });
}

}  // namespace pumice
