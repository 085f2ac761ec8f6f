// Lowering a graph node by node.
#include <algorithm>

#include "base/errors.h"
#include "base/interruption.h"
#include "base/text.h"
#include "onnx/limits.h"
#include "onnx/operator_table.h"

namespace pumice::onnx {
namespace {

/// Marks an error whose message already names its node.
struct NodeError : Error {
  using Error::Error;
};

class NestingLevel {
 public:
  explicit NestingLevel(Import& import) : import_(import) {
    if (import.depth > kDeepestNesting) {
      bad_input("model-too-deep",
                fmt::format("subgraphs and functions nest more than {} deep", kDeepestNesting),
                "flatten the model");
    }
    ++import.depth;
  }
  NestingLevel(const NestingLevel&) = delete;
  NestingLevel& operator=(const NestingLevel&) = delete;
  ~NestingLevel() { --import_.depth; }

 private:
  Import& import_;
};

/// Whether the first input is quantized, and so is each other one of its element type, in the same way.
bool shares_quantization(const Call& call) {
  if (!call.has(0) || !call.inputs[0].tensor || !call.inputs[0].tensor->type().quantization) return false;
  const Type& first = call.inputs[0].tensor->type();
  return std::all_of(call.inputs.begin(), call.inputs.end(), [&](const Item& item) {
    if (!item.tensor) return true;
    const Type& type = item.tensor->type();
    return type.element == first.element ? type.quantization == first.quantization : !type.quantization;
  });
}

/// How the model stores the results that the primitives compute as Float32.
std::optional<Type> float_storage(const Call& call) {
  for (const Item& item : call.inputs) {
    if (item.tensor && (call.passes_quantized || is_float(item.tensor->element())))
      return item.tensor->type();
  }
  return std::nullopt;
}

}  // namespace

Scope::Scope(Builder& builder, const Opsets& opsets, const Call* caller)
    : builder_(builder),
      opsets_(opsets),
      caller_(caller),
      prefix_(caller ? caller->scope.prefix_ + caller->node.name + "/" : "") {}

Scope::Scope(Builder& builder, const Scope& outer, const std::string& prefix)
    : builder_(builder),
      opsets_(outer.opsets_),
      outer_(&outer),
      caller_(outer.caller_),
      prefix_(outer.prefix_ + prefix) {}

const Attribute* Scope::function_attribute(const std::string& name) const {
  if (!caller_) return nullptr;
  if (const Attribute* given = caller_->attribute(name)) return given;
  for (const Attribute& fallback : builder_.import().model.function_for(caller_->node)->defaults) {
    if (fallback.name == name) return &fallback;
  }
  return nullptr;
}

Item Scope::find(const std::string& name) const {
  if (name.empty()) return {};
  for (const Scope* scope = this; scope; scope = scope->outer_) {
    if (const auto found = scope->items_.find(name); found != scope->items_.end()) return found->second;
  }
  bad_input("dangling-input", fmt::format("tensor {} is not defined where it is read", in_quotes(name)),
            "export the model again");
}

void Scope::define(const std::string& name, const Item& item) {
  items_[name] = item;
  if (!item.tensor) return;
  std::string& value_name = item.tensor->builder->graph().value(item.tensor->id).name;
  if (value_name.empty()) value_name = prefix_ + name;
}

Items Scope::lower(const ModelGraph& graph, const Items& inputs) {
  const NestingLevel level(builder_.import());
  if (inputs.size() > graph.inputs.size()) {
    reject(fmt::format("it gives {} inputs to a graph that takes {}", inputs.size(), graph.inputs.size()));
  }
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    items_[graph.inputs[i].name] = i < inputs.size() ? inputs[i] : Item();
  }
  for (const StoredTensor& stored : graph.initializers) {
    if (items_[stored.name].tensor) continue;
    Item item = builder_.constant(load_tensor(stored, builder_.import().file.external));
    item.was_packed = static_cast<int>(item.tensor->element()) != stored.element;
    define(stored.name, item);
  }
  // The node that holds this graph goes on afterwards.
  const Origin holder = builder_.origin();
  for (const ModelNode& node : graph.nodes) lower_node(node);
  builder_.begin_node(holder);
  Items outputs;
  for (const Declaration& output : graph.outputs) outputs.push_back(find(output.name));
  return outputs;
}

void Scope::lower_node(const ModelNode& node) {
  interruption_point();
  Import& import = builder_.import();
  if (++import.nodes_lowered > kMostNodes) {
    bad_input("model-too-large",
              fmt::format("with its loops unrolled the model has more than {} nodes", kMostNodes),
              "keep the shapes of a Loop's values the same from trip to trip");
  }
  const auto opset = opsets_.find(node.domain);
  Call call{*this, builder_, node, opset == opsets_.end() ? 0 : opset->second};
  for (const std::string& name : node.inputs) call.inputs.push_back(find(name));
  builder_.begin_node({.sources = {{prefix_ + node.name, node.op_type, import.nodes_lowered}}});
  try {
    const Items results = apply_operator(call);
    for (int i = 0; i < call.output_count(); ++i) {
      if (!call.wants(i)) continue;
      // An operator of control may give an optional value that holds nothing.
      const bool is_left_out = i < std::ssize(results) && node.domain == kOrtDomain && !results[i].tensor;
      if (i >= std::ssize(results) || is_left_out) {
        refuse(fmt::format("Pumice does not compute its output {} ({})", i, in_quotes(node.outputs[i])),
               "export the model without that output, and in evaluation mode");
      }
      define(node.outputs[i], results[i]);
    }
  } catch (const NodeError&) {
    throw;
  } catch (const Error& error) {
    // A constant that cannot be computed, such as one with an index out of range, is a fault of the model.
    const ErrorKind kind = error.kind() == ErrorKind::RunFailed ? ErrorKind::BadInput : error.kind();
    throw NodeError(kind, error.id(), describe_failure(call, error.cause()), error.fix());
  }
}

Items Scope::apply_operator(Call& call) {
  if (const ModelFunction* function = builder_.import().model.function_for(call.node)) {
    return Scope(builder_, function->opsets, &call).lower(function->body, call.inputs);
  }
  const Operator* op = find_operator(call.node);
  if (!op) refuse("Pumice cannot run this operator", "see docs/operators.md");
  call.passes_quantized = op->kind == OperatorKind::Move && shares_quantization(call);
  Items results = lower_ignoring_nothing(*op, call);

  const bool follows_input = op->kind <= OperatorKind::Move;
  const std::optional<Type> storage = follows_input ? float_storage(call) : std::nullopt;
  for (Item& result : results) {
    if (storage && result.tensor && result.tensor->computed_as() == DataType::Float32) {
      result = builder_.store_as(*result.tensor, *storage);
    }
  }
  const bool reads_values = !call.inputs.empty() && op->kind != OperatorKind::Control;
  if (reads_values && !results.empty() && results[0].tensor &&
      builder_.graph().constant(results[0].tensor->id)) {
    ++builder_.import().nodes_folded;
  }
  return results;
}

std::string Scope::describe_failure(const Call& call, const std::string& cause) const {
  constexpr int kMostListed = 8;
  std::vector<std::string> inputs;
  for (int i = 0; i < std::min(call.input_count(), kMostListed); ++i) {
    if (!call.inputs[i].tensor) continue;
    inputs.push_back(fmt::format("{} is {}", in_quotes(call.node.inputs[i]), call.inputs[i].tensor->text()));
  }
  return fmt::format("{} {}: {}{}", printable(call.node.op_type), in_quotes(prefix_ + call.node.name), cause,
                     inputs.empty() ? "" : "\n  inputs: " + join(inputs, ", "));
}

}  // namespace pumice::onnx
