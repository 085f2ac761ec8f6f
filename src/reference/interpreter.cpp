#include "reference/interpreter.h"

#include <algorithm>

#include "base/errors.h"
#include "base/interruption.h"
#include "base/text.h"
#include "ir/custom_operators.h"
#include "ir/run_checks.h"
#include "ir/storage.h"
#include "reference/primitives.h"

namespace pumice::reference {
namespace {

using TensorList = std::vector<Tensor>;

Tensor restored(const Tensor& stored, const Type& from, const Type& to) {
  return same_storage(from, to) ? stored : encode(decode(stored, from), to);
}

void bind_symbols(const Shape& shape, const Ints& sizes, Ints& symbols) {
  for (std::size_t axis = 0; axis < std::min(shape.size(), sizes.size()); ++axis)
    if (const std::optional<int> symbol = shape[axis].as_symbol()) symbols.at(*symbol) = sizes[axis];
}

TensorList run_with_symbols(const Graph& graph, std::span<const Tensor> inputs, Ints& symbols,
                            const Observer& observe) {
  std::vector<std::optional<Tensor>> values(graph.value_count());
  std::vector<std::size_t> reads(graph.value_count());
  const auto read = [&](ValueId id) {
    return graph.constant(id) ? *graph.constant(id) : values[static_cast<int>(id)].value();
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) values[static_cast<int>(graph.inputs()[i])] = inputs[i];

  for (const NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    TensorList operands;
    for (const ValueId input : node.inputs) {
      operands.push_back(read(input));
      if (++reads[static_cast<int>(input)] == graph.users(input).size() && !graph.is_output(input))
        values[static_cast<int>(input)].reset();
    }
    const TensorList results = run_node(graph, node, operands, symbols);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (observe) observe(node.outputs[i], results[i]);
      values[static_cast<int>(node.outputs[i])] = results[i];
    }
  }
  TensorList outputs;
  for (const Output& output : graph.outputs()) outputs.push_back(read(output.value));
  return outputs;
}

/// Takes and gives values as they are computed, since each side of a subgraph has its own storage.
TensorList run_subgraph(const Graph& graph, TensorList inputs, Ints& symbols) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Type& type = graph.type(graph.inputs()[i]);
    inputs[i] = encode(inputs[i], type).reshaped(evaluate(type.shape, symbols));
  }
  TensorList outputs = run_with_symbols(graph, inputs, symbols, {});
  for (std::size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = decode(outputs[i], graph.type(graph.outputs()[i].value));
  return outputs;
}

TensorList decoded_inputs(const Call& call, int first) {
  TensorList inputs;
  for (int i = first; i < std::ssize(call.stored); ++i) inputs.push_back(call.input(i));
  return inputs;
}

TensorList compute(const Call& call, const If& op) {
  const Subgraph& branch = to_ints(call.stored[0])[0] != 0 ? op.then_branch : op.else_branch;
  return run_subgraph(*branch.graph, decoded_inputs(call, 1), call.symbols);
}

TensorList compute(const Call& call, const Custom& op) {
  const auto custom = require_custom_operator(op.name, call.node.origin.name());
  const TensorList inputs = decoded_inputs(call, 0);
  TensorList outputs;
  for (const Type& result : op.results)
    outputs.emplace_back(result.element, evaluate(result.shape, call.symbols));
  call_plugin(op.name, [&] { custom->run(inputs, outputs, op.attributes); });
  return outputs;
}

Tensor stacked(const Call& call, const TensorList& parts, const Type& type) {
  Ints shape = parts.empty() ? evaluate(type.shape, call.symbols) : parts[0].shape();
  shape.insert(shape.begin(), std::ssize(parts));
  Tensor result(type.computed_as(), shape);
  std::byte* next = result.bytes().data();
  for (const Tensor& part : parts) {
    if (part.shape() != parts[0].shape())
      throw Error(ErrorKind::RunFailed, "shape-mismatch",
                  fmt::format("Loop {} cannot stack {} on {}", in_quotes(call.node.origin.name()),
                              shape_text(part.shape()), shape_text(parts[0].shape())),
                  "make the loop's body give the same shapes on every trip");
    next = std::copy_n(part.bytes().data(), part.bytes().size(), next);
  }
  return result;
}

TensorList compute(const Call& call, const Loop& op) {
  const Graph& body = *op.body.graph;
  TensorList state = decoded_inputs(call, 0);
  const std::int64_t most_trips = to_ints(state[0])[0];
  std::vector<TensorList> stacks(body.outputs().size() - 1 - op.carried);
  std::int64_t trip = 0;
  for (; trip < most_trips && to_ints(state[1])[0] != 0; ++trip) {
    state[0] = int64_tensor({}, {&trip, 1});
    const TensorList results = run_subgraph(body, state, call.symbols);
    std::copy_n(results.begin(), 1 + op.carried, state.begin() + 1);
    for (std::size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(results[1 + op.carried + i]);
  }
  TensorList results(state.begin() + 2, state.begin() + 2 + op.carried);
  for (const TensorList& stack : stacks)
    results.push_back(stacked(call, stack, body.type(body.outputs()[1 + results.size()].value)));
  return results;
}

template <class Primitive>
TensorList run_primitive(const Call& call, const Primitive& op) {
  const Type& first = call.graph.type(call.node.output());
  if constexpr (requires { pick(call, op, call.stored[0]); }) {
    const Type& from = call.input_type(0);
    if (has_channel_scales(from)) return {encode(pick(call, op, call.input(0)), first)};
    return {restored(pick(call, op, call.stored[0]), from, first)};
  } else {
    TensorList results{compute(call, op)};
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = encode(results[i], call.graph.type(call.node.outputs[i]));
    return results;
  }
}

void check_assumed_sizes(const Call& call) {
  if (call.symbols.empty() || call.node.as<Loop>()) return;
  for (const auto& [a, b] : assumed_equal(call.node.op, call.graph.types(call.node.inputs)))
    if (a.evaluate(call.symbols) != b.evaluate(call.symbols))
      bad_input(
          "input-shape",
          fmt::format("with these inputs, sizes that {} needs to be equal are {} and {}",
                      in_quotes(call.node.origin.name()), a.evaluate(call.symbols), b.evaluate(call.symbols)),
          "give inputs of a shape that the model can take");
}

}  // namespace

void Call::index_out_of_range() const { run_check_failed(RunCheck::Index, node.origin.name()); }

TensorList run_node(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                    Ints& symbol_values) {
  interruption_point();
  const Call call{graph, node, inputs, symbol_values};
  check_assumed_sizes(call);
  TensorList results = std::visit([&](const auto& op) { return run_primitive(call, op); }, node.op);
  for (std::size_t i = 0; i < results.size(); ++i)
    bind_symbols(graph.type(node.outputs[i]).shape, results[i].shape(), symbol_values);
  return results;
}

TensorList run(const Graph& graph, std::span<const Tensor> inputs, const Observer& observe) {
  if (inputs.size() != graph.inputs().size())
    bad_input("input-count",
              fmt::format("the model takes {} inputs, not {}", graph.inputs().size(), inputs.size()),
              "give one tensor for each input");
  Ints symbols;
  for (const Symbol& symbol : graph.symbols) symbols.push_back(symbol.max);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    bind_symbols(graph.type(graph.inputs()[i]).shape, inputs[i].shape(), symbols);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Value& input = graph.value(graph.inputs()[i]);
    if (inputs[i].type() != input.type.element || inputs[i].shape() != evaluate(input.type.shape, symbols))
      bad_input("input-shape",
                fmt::format("input {} is {} {}, but the model takes {} {}", in_quotes(input.name),
                            name_of(inputs[i].type()), shape_text(inputs[i].shape()),
                            name_of(input.type.element), shape_text(input.type.shape, graph.symbols)),
                "give a tensor of that type and shape");
  }
  return run_with_symbols(graph, inputs, symbols, observe);
}

}  // namespace pumice::reference
