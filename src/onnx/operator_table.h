// Every ONNX operator that Pumice runs. Each file in operators/ lowers one family.
#pragma once

#include "onnx/call.h"

namespace pumice::onnx {

/// The domain of ONNX Runtime's own operators.
constexpr std::string_view kOrtDomain = "com.microsoft";
/// How the names of TensorRT's plugin nodes start. TensorRT finds a plugin whatever the node's domain is.
constexpr std::string_view kAnyDomain = "*:";

/// A node's outputs. An operator with one output simply returns it.
struct Results {
  Results(Array only) : items{only} {}                           // NOLINT(google-explicit-constructor)
  Results(const Arrays& all) : items(all.begin(), all.end()) {}  // NOLINT(google-explicit-constructor)
  Results(Items items) : items(std::move(items)) {}              // NOLINT(google-explicit-constructor)
  Items items;
};

/// How an operator treats the types of its values.
enum class OperatorKind : std::uint8_t {
  Arithmetic,  ///< Its float results are stored as its first float input is.
  Product,     ///< The same, and its work is a Conv or a MatMul.
  Move,        ///< The same, and it passes quantized values on as they are.
  Exact,       ///< It works on, or gives, integers, truth values or shapes, and sets its results' types.
  Conversion,  ///< It sets its results' types.
  Quantized,   ///< It reads or writes quantized values, and sets its results' types.
  Control,     ///< It passes values, or runs other nodes, whatever their types.
};

struct Operator {
  /// After "domain:", unless it is the standard domain.
  std::string_view name;
  /// The oldest opset in which it has the meaning that `lower` gives it.
  int since = 1;
  Results (*lower)(Call&) = nullptr;
  OperatorKind kind = OperatorKind::Arithmetic;
  /// The inputs whose values decide a shape, an axis or a count.
  std::vector<int> shape_inputs;
  /// What it does not cover, for the manual.
  std::string_view limits;

  bool is_tensorrt_plugin() const { return name.starts_with(kAnyDomain); }
};
using Operators = std::vector<Operator>;

Operators attention_operators();
Operators control_flow_operators();
Operators convolution_operators();
Operators detection_operators();
Operators early_operators();
Operators elementwise_operators();
Operators generator_operators();
Operators indexing_operators();
Operators loss_operators();
Operators matrix_operators();
Operators normalization_operators();
Operators ort_attention_operators();
Operators ort_block_weight_operators();
Operators ort_fusion_operators();
Operators pooling_operators();
Operators integer_product_operators();
Operators quantization_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();
Operators slicing_operators();
Operators tensorrt_layer_operators();
Operators tensorrt_suppression_operators();

/// What stands for every operator that a plugin has registered.
const Operator& custom_operator();

/// By name.
const std::map<std::string_view, Operator>& all_operators();
/// As Operator::name spells it.
std::string operator_name(const ModelNode& node);
/// Null if there is none.
const Operator* find_operator(const ModelNode& node);
/// Lowers a standard operator in its newest meaning, with the attributes of `call` and these inputs.
Array lower_as(std::string_view name, const Call& call, Items inputs);
/// The same, with all of its results.
Items all_results_as(std::string_view name, const Call& call, Items inputs);
/// The same, with these attributes instead of those of `call`.
Array lower_with(std::string_view name, const Call& call, Items inputs, std::vector<Attribute> attributes);

inline Attribute integer_attribute(std::string name, std::int64_t value) {
  return {.name = std::move(name), .integers = {value}};
}
inline Attribute real_attribute(std::string name, float value) {
  return {.name = std::move(name), .reals = {value}};
}

/// Lowers the node. If its operator may have gained an attribute or an input, one that is left unread is
/// refused.
Items lower_ignoring_nothing(const Operator& op, Call call);

/// Refuses a model with operators that Pumice lacks, and lists them all.
void check_operators(const Model& model);

}  // namespace pumice::onnx
