// What ONNX Runtime's optimizers fuse, other than attention. Each is written out as the standard operators
// that it was made from, and the passes fuse those for the device.
#include <algorithm>
#include <array>

#include "base/text.h"
#include "onnx/operator_table.h"

namespace pumice::onnx {
namespace {

/// `x` plus the input at `index`, if there is one. That must not make `x` larger.
Array plus_input(const Call& c, Array x, int index) {
  if (!c.has(index)) return x;
  const Array sum = binary(ScalarOp::Add, x, c.floats(index));
  return conform(sum, x.shape());
}

Array last_axis_norm(const Call& c, Array x, int scale, const Item& bias, bool subtracts_mean) {
  require(x.rank() > 0, "it cannot normalise a scalar");
  const Array shift = bias.tensor.value_or(filled(c.builder, {1}, 0, x.computed_as()));
  const LayerNorm norm{x.rank() - 1, c.real("epsilon", 1e-12F), subtracts_mean};
  return c.builder.add(norm, {x, conform(c.floats(scale), {x.dim(-1)}), shift});
}

/// The simplified kind is an RMS norm, and has no beta among its inputs.
template <bool kIsSimplified>
Results lower_skip_layer_norm(Call& c) {
  const Array sum = plus_input(c, plus_input(c, c.floats(0), kIsSimplified ? 3 : 4), 1);
  const Array y = last_axis_norm(c, sum, 2, kIsSimplified ? Item() : c.optional(3), !kIsSimplified);
  if (!c.wants(1) && !c.wants(2)) return Items{y, {}, {}, c.wants(3) ? sum : Item()};
  const Array wide = convert(sum, DataType::Float32);
  const Ints last{sum.rank() - 1};
  Shape one_for_each_row = sum.shape();
  one_for_each_row.back() = 1;
  const Array mean = kIsSimplified ? filled(c.builder, one_for_each_row, 0, DataType::Float32)
                                   : reduce(wide, Reducer::Mean, last);
  const Array centred = binary(ScalarOp::Sub, wide, mean);
  const Array variance = reduce(binary(ScalarOp::Mul, centred, centred), Reducer::Mean, last);
  Formula f(c.builder);
  return Items{y, mean, f.pointwise(1 / apply(ScalarOp::Sqrt, {f(variance) + c.real("epsilon", 1e-12F)})),
               sum};
}

Results lower_simplified_layer_norm(Call& c) {
  return lower_as("RMSNormalization", c, {c.floats(0), c.floats(1)});
}

/// How many tokens of each row are not padding. It is 0 where there is no mask.
Array row_lengths(const Call& c, const Shape& tokens) {
  if (!c.has(7)) return filled(c.builder, {tokens[0]}, 0, DataType::Int32);
  Formula f(c.builder);
  const Scalar is_token = equal(f.at(conform(c.indices(7), tokens), f.coordinates(2)), 1);
  return f.loops({tokens[0]}, {tokens[1]}, Reducer::Sum, cast(is_token, DataType::Int32));
}

Results lower_embed_layer_norm(Call& c) {
  c.attribute("mask_index_type");  // It only says whether output 1 is used.
  const Array tokens = c.of_rank(c.indices(0), 2);
  const auto looked_up = [&](int table, Array ids) { return gather(c.of_rank(c.floats(table), 2), ids, 0); };
  Formula f(c.builder);
  const Array positions =
      c.has(8) ? c.of_rank(c.indices(8), 2) : f.loops({1, tokens.dim(1)}, f.coordinate(1));
  Array sum = binary(ScalarOp::Add, looked_up(2, tokens), looked_up(3, positions));
  if (c.has(1) || c.has(4)) sum = binary(ScalarOp::Add, sum, looked_up(4, c.of_rank(c.indices(1), 2)));
  const Array y = last_axis_norm(c, sum, 5, c.floats(6), true);
  return Items{y, row_lengths(c, tokens.shape()), c.wants(2) ? sum : Item()};
}

template <ScalarOp kGelu>
Results lower_bias_gelu(Call& c) {
  return unary(kGelu, plus_input(c, c.floats(0), 1));
}

Results lower_quick_gelu(Call& c) {
  return lower_with("Swish", c, {c.floats(0)}, {real_attribute("alpha", c.real("alpha", 1.702F))});
}

Results lower_gemm_fast_gelu(Call& c) {
  return unary(ScalarOp::GeluTanh, plus_input(c, lower_as("MatMul", c, {c.floats(0), c.floats(1)}), 2));
}

/// The standard operator that the attribute "activation" names, with `parameters` in the order of its own.
Array activated(const Call& c, Array x, const std::vector<float>& parameters) {
  const std::string_view name =
      c.choice("activation",
               {"Identity", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid", "HardSwish", "Elu",
                "Selu", "Softplus", "Softsign", "ThresholdedRelu", "ScaledTanh", "ParametricSoftplus"});
  require(parameters.size() <= 2, "its activation has too many parameters");
  if (name == "Clip") {
    require(parameters.size() == 2, "its activation Clip needs two parameters");
    Formula f(c.builder);
    return f.pointwise(clamp(f(x), parameters[0], parameters[1]));
  }
  const std::array<std::string, 2> names{"alpha", name == "Selu" ? "gamma" : "beta"};
  std::vector<Attribute> attributes;
  for (std::size_t i = 0; i < parameters.size(); ++i)
    attributes.push_back(real_attribute(names[i], parameters[i]));
  return lower_with(name, c, {x}, attributes);
}

Results lower_fused_conv(Call& c) {
  const Array y = lower_as("Conv", c, {c.floats(0), c.floats(1), c.optional(2)});
  return activated(c, plus_input(c, y, 3), c.reals("activation_params"));
}

Results lower_fused_gemm(Call& c) {
  std::vector<float> parameters;
  if (c.attribute("activation_alpha")) {
    parameters.push_back(c.real("activation_alpha"));
    for (const std::string_view name : {"activation_beta", "activation_gamma"})
      if (c.attribute(name)) parameters.push_back(c.real(name));
  }
  return activated(c, lower_as("Gemm", c, {c.of_rank(c.floats(0), 2), c.floats(1), c.optional(2)}),
                   parameters);
}

Results lower_fused_matmul(Call& c) {
  const auto operand = [&](int index, std::string_view swaps, std::string_view moves_batch) {
    Array x = c.floats(index);
    if (c.flag(moves_batch)) x = move_axis(x, 0, x.rank() - 2);
    return c.flag(swaps) && x.rank() > 1 ? move_axis(x, x.rank() - 2, x.rank() - 1) : x;
  };
  const Array y =
      lower_as("MatMul", c, {operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB")});
  const float alpha = c.real("alpha", 1);
  Formula f(c.builder);
  return alpha == 1 ? y : f.pointwise(f(y) * alpha);
}

Results lower_matmul_integer_to_float(Call& c) {
  const Array sums =
      lower_as("MatMulInteger", c, {c.integers(0), c.integers(1), c.optional(4), c.optional(5)});
  const auto scale = [&](int index) {
    const Array given = c.floats(index);
    return given.type().count() == 1 ? to_scalar(given) : given;
  };
  if (scale(2).rank() == 1) refuse("it has a list of scales for its first operand", "give that one scale");
  Formula f(c.builder);
  const Scalar real = f(convert(sums, DataType::Float32));
  return plus_input(c, f.pointwise(real * f(binary(ScalarOp::Mul, scale(2), scale(3)))), 6);
}

Results lower_dynamic_quantize_matmul(Call& c) {
  const Items a = all_results_as("DynamicQuantizeLinear", c, {c.floats(0)});
  return lower_as("com.microsoft:MatMulIntegerToFloat", c,
                  {a[0], c.integers(1), a[1], c.floats(2), a[2], c.optional(3), c.optional(4)});
}

Array channels_second(Array x) { return move_axis(x, x.rank() - 1, 1); }
Array channels_at_end(Array x) { return move_axis(x, 1, x.rank() - 1); }

/// Its weights too have their channels last.
Results lower_nhwc_conv(Call& c) {
  return channels_at_end(
      lower_as("Conv", c, {channels_second(c.floats(0)), channels_second(c.floats(1)), c.optional(2)}));
}

Array activated_group_norm(const Call& c, Array x) {
  const bool is_last = c.flag("channels_last", true);
  const std::int64_t activation = c.integer("activation");
  require(activation == 0 || activation == 1, "its activation must be 0 for none, or 1 for SiLU");
  Array y = lower_with("GroupNormalization", c, {is_last ? channels_second(x) : x, c.floats(1), c.floats(2)},
                       {integer_attribute("num_groups", c.count("groups")),
                        real_attribute("epsilon", c.real("epsilon", 1e-5F))});
  if (activation == 1) y = unary(ScalarOp::Silu, y);
  return is_last ? channels_at_end(y) : y;
}

Results lower_ort_group_norm(Call& c) { return activated_group_norm(c, c.floats(0)); }

Results lower_skip_group_norm(Call& c) {
  c.require_default("channels_last", 1);
  const Array x = c.of_rank(c.floats(0), 4);
  const Array given = c.like(3, x);
  const Array skip = given.rank() == 2 ? insert_axis(insert_axis(given, 1), 1) : given;
  const Array sum = plus_input(c, binary(ScalarOp::Add, x, skip), 4);
  return Items{activated_group_norm(c, sum), c.wants(1) ? sum : Item()};
}

Results lower_bias_split_gelu(Call& c) {
  const Array x = plus_input(c, c.floats(0), 1);
  require(x.size(-1) % 2 == 0, "its input's last axis must have two halves");
  const std::int64_t half = x.size(-1) / 2;
  const int axis = x.rank() - 1;
  const Array gate = unary(ScalarOp::Gelu, slice_axis(x, axis, half, half));
  return binary(ScalarOp::Mul, slice_axis(x, axis, 0, half), gate);
}

Results lower_bias_add(Call& c) { return plus_input(c, plus_input(c, c.floats(0), 1), 2); }

}  // namespace

Operators ort_fusion_operators() {
  constexpr OperatorKind kProduct = OperatorKind::Product, kArithmetic = OperatorKind::Arithmetic;
  constexpr std::string_view kInference = "No outputs of statistics";
  return {
      // ONNX Runtime writes this one in the standard domain.
      {"SimplifiedLayerNormalization",
       1,
       lower_simplified_layer_norm,
       OperatorKind::Conversion,
       {},
       kInference},
      {"com.microsoft:BiasAdd", 1, lower_bias_add},
      {"com.microsoft:BiasGelu", 1, lower_bias_gelu<ScalarOp::Gelu>},
      {"com.microsoft:BiasSplitGelu", 1, lower_bias_split_gelu},
      {"com.microsoft:DynamicQuantizeMatMul", 1, lower_dynamic_quantize_matmul},
      {"com.microsoft:EmbedLayerNormalization", 1, lower_embed_layer_norm},
      {"com.microsoft:FastGelu", 1, lower_bias_gelu<ScalarOp::GeluTanh>},
      {"com.microsoft:FusedConv", 1, lower_fused_conv, kProduct},
      {"com.microsoft:FusedGemm", 1, lower_fused_gemm, kProduct},
      {"com.microsoft:FusedMatMul", 1, lower_fused_matmul, kProduct},
      {"com.microsoft:GemmFastGelu", 1, lower_gemm_fast_gelu, kProduct},
      {"com.microsoft:GroupNorm", 1, lower_ort_group_norm},
      {"com.microsoft:MatMulIntegerToFloat", 1, lower_matmul_integer_to_float},
      {"com.microsoft:NhwcConv", 1, lower_nhwc_conv, kProduct},
      {"com.microsoft:QuickGelu", 1, lower_quick_gelu},
      {"com.microsoft:SkipGroupNorm", 1, lower_skip_group_norm, kArithmetic, {}, "Channels last"},
      {"com.microsoft:SkipLayerNormalization", 1, lower_skip_layer_norm<false>},
      {"com.microsoft:SkipSimplifiedLayerNormalization", 1, lower_skip_layer_norm<true>},
      {"com.microsoft:TransposeMatMul", 1, lower_fused_matmul, kProduct},
  };
}

}  // namespace pumice::onnx
