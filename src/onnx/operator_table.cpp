#include "onnx/operator_table.h"

#include <algorithm>

#include "base/errors.h"
#include "ir/custom_operators.h"
#include "onnx/limits.h"

namespace pumice::onnx {

const std::map<std::string_view, Operator>& all_operators() {
  static const std::map<std::string_view, Operator> table = [] {
    std::map<std::string_view, Operator> all;
    for (const auto family : {attention_operators,       control_flow_operators,
                              convolution_operators,     detection_operators,
                              early_operators,           elementwise_operators,
                              generator_operators,       indexing_operators,
                              integer_product_operators, loss_operators,
                              matrix_operators,          normalization_operators,
                              ort_attention_operators,   ort_block_weight_operators,
                              ort_fusion_operators,      pooling_operators,
                              quantization_operators,    random_operators,
                              recurrent_operators,       reduction_operators,
                              resize_operators,          sampling_operators,
                              sequence_operators,        shape_operators,
                              signal_operators,          slicing_operators,
                              tensorrt_layer_operators,  tensorrt_suppression_operators}) {
      for (const Operator& each : family())
        ensure(all.emplace(each.name, each).second, "an operator is listed twice");
    }
    return all;
  }();
  return table;
}

std::string operator_name(const ModelNode& node) {
  return node.domain.empty() ? node.op_type : node.domain + ":" + node.op_type;
}

const Operator* find_operator(const ModelNode& node) {
  if (find_custom_operator(operator_name(node))) return &custom_operator();
  auto found = all_operators().find(operator_name(node));
  if (found == all_operators().end()) found = all_operators().find(std::string(kAnyDomain) + node.op_type);
  return found == all_operators().end() ? nullptr : &found->second;
}

Items all_results_as(std::string_view name, const Call& call, Items inputs) {
  Call standard{call.scope, call.builder, call.node, kNewestOpset, std::move(inputs)};
  standard.attributes_read = call.attributes_read;
  return all_operators().at(name).lower(standard).items;
}

Array lower_as(std::string_view name, const Call& call, Items inputs) {
  return *all_results_as(name, call, std::move(inputs)).front().tensor;
}

Array lower_with(std::string_view name, const Call& call, Items inputs, std::vector<Attribute> attributes) {
  const ModelNode node{.name = call.node.name, .outputs = {"result"}, .attributes = std::move(attributes)};
  return lower_as(name, {call.scope, call.builder, node, kNewestOpset}, std::move(inputs));
}

}  // namespace pumice::onnx
