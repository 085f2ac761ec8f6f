// Operators that plugins define.
#include <fmt/core.h>

#include "base/text.h"
#include "ir/custom_operators.h"
#include "onnx/operator_table.h"

namespace pumice::onnx {
namespace {

Results lower_custom(Call& call) {
  Custom op{operator_name(call.node)};
  for (const Attribute& declared : call.node.attributes) {
    const Attribute* given = call.attribute(declared.name);
    if (given == nullptr) continue;
    if (!given->tensors.empty() || !given->graphs.empty())
      refuse(fmt::format("its attribute {} is a tensor or a graph, which a plugin cannot take",
                         in_quotes(declared.name)),
             "make it an input");
    op.attributes[declared.name] = {given->integers, given->reals, given->texts};
  }
  Arrays inputs;
  std::vector<Type> types;
  for (int i = 0; i < call.input_count(); ++i) types.push_back(inputs.emplace_back(call.input(i)).type());
  op.results = infer_custom_types(op, types, call.builder.import().symbols);
  if (std::ssize(op.results) < std::max(call.output_count(), 1))
    reject(fmt::format("it has {} outputs, and its plugin gives {}", call.output_count(), op.results.size()));
  return call.builder.add_node(std::move(op), inputs);
}

}  // namespace

const Operator& custom_operator() {
  static const Operator kCustom{.name = "custom", .since = 0, .lower = lower_custom};
  return kCustom;
}

}  // namespace pumice::onnx
