// Operators that compute each element from the elements at its own place.
#include <limits>

#include "onnx/operator_table.h"

namespace pumice::onnx {
namespace {

const Rule kPhaseOfZeroRule("phase-of-zero",
                            "Exporters write the phase of a spectrum as Atan(y / x), where y and x are sums. "
                            "Whether both cancel to just 0 "
                            "is up to their rounding, so the phase of 0 is 0, as atan2 has it, and not NaN.");

using InputKind = Array (Call::*)(int) const;

template <ScalarOp kOp, InputKind kKind = &Call::floats>
Results lower_unary(Call& c) {
  return unary(kOp, (c.*kKind)(0));
}

template <ScalarOp kOp, InputKind kKind = &Call::numbers>
Results lower_binary(Call& c) {
  const Array a = (c.*kKind)(0);
  return binary(kOp, a, c.like(1, a));
}

/// a > b is b < a.
template <ScalarOp kOp>
Results lower_mirrored(Call& c) {
  const Array a = c.numbers(0);
  return binary(kOp, c.like(1, a), a);
}

Array fold_inputs(Call& c, ScalarOp op) {
  const Array first = c.numbers(0);
  Array result = first;
  for (int i = 1; i < c.input_count(); ++i) result = binary(op, result, c.like(i, first));
  return result;
}

template <ScalarOp kOp>
Results lower_variadic(Call& c) {
  return fold_inputs(c, kOp);
}

Results lower_mean_of_inputs(Call& c) {
  Formula f(c.builder);
  return f.pointwise(f(fold_inputs(c, ScalarOp::Add)) / c.input_count());
}

template <Scalar (*kFunction)(const Call&, Scalar)>
Results lower_activation(Call& c) {
  Formula f(c.builder);
  return f.pointwise(kFunction(c, f(c.floats(0))));
}

Scalar exp_minus_one(Scalar x) { return apply(ScalarOp::Exp, {x}) - 1; }

Scalar reciprocal_of(const Call&, Scalar x) { return 1 / x; }
Scalar softsign_of(const Call&, Scalar x) { return x / (apply(ScalarOp::Abs, {x}) + 1); }
Scalar mish_of(const Call&, Scalar x) { return x * apply(ScalarOp::Tanh, {apply(ScalarOp::Softplus, {x})}); }
Scalar leaky_relu_of(const Call& c, Scalar x) {
  return apply(ScalarOp::LeakyRelu, {x, c.real("alpha", 0.01F)});
}
Scalar elu_of(const Call& c, Scalar x) { return select(x < 0, exp_minus_one(x) * c.real("alpha", 1), x); }
Scalar thresholded_relu_of(const Call& c, Scalar x) { return select(x > c.real("alpha", 1), x, 0); }

Scalar selu_of(const Call& c, Scalar x) {
  return select(x > 0, x, exp_minus_one(x) * c.real("alpha", 1.67326319F)) * c.real("gamma", 1.05070102F);
}

Scalar celu_of(const Call& c, Scalar x) {
  const float alpha = c.real("alpha", 1);
  return max(x, 0) + min(exp_minus_one(x / alpha) * alpha, 0);
}

Scalar hard_sigmoid_of(const Call& c, Scalar x) {
  return clamp(x * c.real("alpha", 0.2F) + c.real("beta", 0.5F), 0, 1);
}

Scalar gelu_of(const Call& c, Scalar x) {
  return apply(c.choice("approximate", {"none", "tanh"}) == "tanh" ? ScalarOp::GeluTanh : ScalarOp::Gelu,
               {x});
}

Scalar swish_of(const Call& c, Scalar x) {
  const float alpha = c.real("alpha", 1);
  return alpha == 1 ? apply(ScalarOp::Silu, {x}) : x * apply(ScalarOp::Sigmoid, {x * alpha});
}

/// The first operand is the gate.
template <Scalar (*kFunction)(const Call&, Scalar)>
Results lower_gated(Call& c) {
  const Array gate = c.floats(0);
  Formula f(c.builder);
  const Scalar opened = kFunction(c, f(gate));
  return f.pointwise(opened * f(conform(c.like(1, gate), gate.shape())));
}

/// Where Expm1 and Log1p would lose digits to the 1, they are series instead.
Scalar is_near_zero(Scalar x) { return apply(ScalarOp::Abs, {x}) < 0.5; }
int series_length(Scalar x) { return x.type() == DataType::Float64 ? 17 : 8; }

Scalar expm1_of(const Call&, Scalar x) {
  Scalar series = 1;
  for (int n = series_length(x); n > 1; --n) series = x * (1.0 / n) * series + 1;
  return select(is_near_zero(x), x * series, exp_minus_one(x));
}

/// log(1 + x) = 2 atanh(s), for s = x / (2 + x).
Scalar log1p_of(const Call&, Scalar x) {
  const Scalar ratio = 2 / (x + 2);
  const Scalar s = x * ratio * 0.5;
  Scalar series = 0;
  for (int n = series_length(x) - 1; n >= 0; --n) series = s * s * series + 1.0 / (2 * n + 1);
  return select(is_near_zero(x), x * ratio * series, apply(ScalarOp::Log, {x + 1}));
}

Scalar infinity_test_of(const Call& c, Scalar x) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const bool positive = c.flag("detect_positive", true);
  if (!c.flag("detect_negative", true)) return positive ? equal(x, kInfinity) : x > kInfinity;
  return positive ? equal(apply(ScalarOp::Abs, {x}), kInfinity) : equal(x, -kInfinity);
}

/// Whether its elements are picked from the sums of a product, as the parts of a spectrum are.
bool holds_sums(const Graph& graph, ValueId value) {
  for (std::optional<NodeId> id = graph.producer(value); id; id = graph.producer(graph.node(*id).inputs[0])) {
    const Node& node = graph.node(*id);
    if (node.as<MatMul>() || node.as<Conv>()) return true;
    if (!node.as<Gather>() && !node.as<Slice>() && !node.as<Transpose>() && !node.as<Reshape>()) break;
  }
  return false;
}

Results lower_atan(Call& c) {
  const Array x = c.floats(0);
  const Graph& graph = c.builder.graph();
  const Node* before = graph.producer(x.id) ? &graph.node(*graph.producer(x.id)) : nullptr;
  const Pointwise* quotient = before ? before->as<Pointwise>() : nullptr;
  const bool is_phase = quotient && quotient->expr.terms.size() == 3 && before->inputs.size() == 2 &&
                        quotient->expr.result().op == ScalarOp::Div && holds_sums(graph, before->inputs[0]) &&
                        holds_sums(graph, before->inputs[1]);
  if (!is_phase) return unary(ScalarOp::Atan, x);
  c.builder.record(kPhaseOfZeroRule.applied("where both terms of its quotient are 0, it gives 0"));
  const auto term = [&](int side) {
    return Array{&c.builder, before->inputs[quotient->expr.terms[quotient->expr.result().args[side]].index]};
  };
  Formula f(c.builder);
  const Scalar above = f(term(0));
  const Scalar below = f(term(1));
  return f.pointwise(apply(ScalarOp::Atan, {above / select(equal(above, 0) & equal(below, 0), 1, below)}));
}

Results lower_shrink(Call& c) {
  const Array input = c.numbers(0);
  Formula f(c.builder);
  const Scalar x = is_float(input.element()) ? f(input) : cast(f(input), DataType::Float64);
  const float bias = c.real("bias", 0), bound = c.real("lambd", 0.5F);
  return f.pointwise(cast(select(x < -bound, x + bias, select(x > bound, x - bias, 0)), input.computed_as()));
}

Results lower_prelu(Call& c) {
  const Array input = c.numbers(0);
  Formula f(c.builder);
  const Scalar x = f(input);
  const Scalar slope = f(c.like(1, input));
  return f.pointwise(is_float(x.type()) ? apply(ScalarOp::LeakyRelu, {x, slope})
                                        : select(x < 0, x * slope, x));
}

/// A constant float of one element goes into the expression itself.
Scalar scalar_operand(Formula& f, Array x) {
  if (x.rank() == 0 && x.computed_as() == DataType::Float32 && x.builder->is_constant(x)) {
    return f.real(to_floats(*x.builder->constant_value(x)).front());
  }
  return f(x);
}

Results lower_clip(Call& c) {
  const Array input = c.numbers(0);
  Formula f(c.builder);
  Scalar x = f(input);
  if (c.opset < 11) {
    if (c.attribute("min")) x = max(x, c.real("min", 0));
    if (c.attribute("max")) x = min(x, c.real("max", 0));
  }
  if (c.has(1)) x = max(x, scalar_operand(f, to_scalar(c.like(1, input))));
  if (c.has(2)) x = min(x, scalar_operand(f, to_scalar(c.like(2, input))));
  return f.pointwise(x);
}

Results lower_pow(Call& c) {
  const Array base = c.numbers(0), exponent = c.numbers(1);
  if (is_float(base.element())) {
    return binary(ScalarOp::Pow, base,
                  is_float(exponent.element()) && exponent.computed_as() == base.computed_as()
                      ? exponent
                      : convert(exponent, base.computed_as()));
  }
  Formula f(c.builder);
  const Scalar x = cast(f(base), DataType::Float64);
  const Scalar y = cast(f(exponent), DataType::Float64);
  const Scalar power = apply(ScalarOp::Pow, {x, y});
  // A device's pow may fall just short of a whole number.
  const Scalar is_whole = equal(y, apply(ScalarOp::Floor, {y})) & (y >= 0);
  return f.pointwise(cast(select(is_whole, apply(ScalarOp::Round, {power}), power), base.element()));
}

Results lower_mod(Call& c) {
  const Array a = c.numbers(0), b = c.like(1, a);
  const auto is_never_negative = [&](Array x) {
    const std::optional<Shape> dims = c.builder.known_dims(x);
    if (!dims) return is_unsigned_integer(x.element());
    for (const Dim& size : *dims) {
      if (c.builder.least(size) < 0) return false;
    }
    return true;
  };
  if (c.flag("fmod") || (is_never_negative(a) && is_never_negative(b))) return binary(ScalarOp::Rem, a, b);
  // The result takes the divisor's sign.
  Formula f(c.builder);
  const Scalar remainder = f(a) % f(b);
  const Scalar differs = ((remainder < 0) & (f(b) > 0)) | ((remainder > 0) & (f(b) < 0));
  const Scalar result = select(differs, remainder + f(b), remainder);
  if (!is_float(a.element())) return f.pointwise(result);
  // A zero takes that sign too.
  return f.pointwise(apply(ScalarOp::Abs, {result}) * apply(ScalarOp::Sign, {f(b)}));
}

Results lower_bit_shift(Call& c) {
  const Array x = c.integers(0);
  const bool left = c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  const ScalarOp shift = left ? ScalarOp::ShiftLeft : ScalarOp::ShiftRight;
  if (is_unsigned_integer(x.element())) return binary(shift, x, c.like(1, x));
  require(c.opset >= 28, "before opset 28 it shifts only unsigned integers");
  // A negative number is inverted around a shift to the right, which so brings in ones.
  Formula f(c.builder);
  const Scalar value = f(x);
  const auto inverted = [&](Scalar bits) {
    return left ? bits : select(value < 0, apply(ScalarOp::Not, {bits}), bits);
  };
  const Scalar shifted =
      apply(shift, {cast(inverted(value), DataType::UInt64), cast(f(c.like(1, x)), DataType::UInt64)});
  return f.pointwise(inverted(cast(shifted, x.element())));
}

Results lower_where(Call& c) {
  const Array if_true = c.input(1);
  Formula f(c.builder);
  return f.pointwise(apply(ScalarOp::Select, {f(c.bools(0)), f(if_true), f(c.like(2, if_true))}));
}

DataType cast_target(const Call& c) { return element_type(c.integer("to"), "its result"); }

/// The standard leaves open what becomes of a float that a narrow integer cannot hold. ONNX Runtime, NumPy
/// and PyTorch all wrap it around.
Array cast_to(Array x, DataType to) {
  const bool wraps = is_float(x.element()) && !is_float(to) && to != DataType::Bool && size_of(to) < 4;
  if (!wraps) return convert(x, to);
  Formula f(x);
  return f.pointwise(cast(cast(f(x), DataType::Int32), to));
}

Results lower_cast(Call& c) { return cast_to(c.input(0), cast_target(c)); }

Results lower_cast_like(Call& c) { return cast_to(c.input(0), c.input(1).element()); }

Results lower_bit_cast(Call& c) {
  const Array x = c.input(0);
  const DataType to = cast_target(c);
  require(size_of(to) == size_of(x.element()), "the two types differ in size");
  if (to == x.element() || (!is_float(to) && !is_float(x.element()))) return convert(x, to);
  const std::optional<Tensor> value = c.builder.constant_value(x);
  if (!value)
    refuse("it reads the bits of floats that are computed as the model runs", "use a Cast or arithmetic");
  return c.builder.constant(Tensor(to, value->shape(), value->bytes()));
}

}  // namespace

Operators elementwise_operators() {
  using enum ScalarOp;
  constexpr OperatorKind kExact = OperatorKind::Exact, kConversion = OperatorKind::Conversion;
  return {
      {"Abs", 6, lower_unary<Abs, &Call::numbers>},
      {"Acos", 7, lower_unary<Acos>},
      {"Acosh", 9, lower_unary<Acosh>},
      {"Add", 7, lower_binary<Add>},
      {"And", 7, lower_binary<And, &Call::bools>, kExact},
      {"Asin", 7, lower_unary<Asin>},
      {"Asinh", 9, lower_unary<Asinh>},
      {"Atan", 7, lower_atan},
      {"Atanh", 9, lower_unary<Atanh>},
      {"BitCast", 26, lower_bit_cast, kExact, {}, "To or from a float: constants only"},
      {"BitShift", 11, lower_bit_shift, kExact},
      {"BitwiseAnd", 18, lower_binary<And, &Call::integers>, kExact},
      {"BitwiseNot", 18, lower_unary<Not, &Call::integers>, kExact},
      {"BitwiseOr", 18, lower_binary<Or, &Call::integers>, kExact},
      {"BitwiseXor", 18, lower_binary<Xor, &Call::integers>, kExact},
      {"Cast", 6, lower_cast, kConversion},
      {"CastLike", 15, lower_cast_like, kConversion},
      {"Ceil", 6, lower_unary<Ceil>},
      {"Celu", 12, lower_activation<celu_of>},
      {"Clip", 6, lower_clip},
      {"Cos", 7, lower_unary<Cos>},
      {"Cosh", 9, lower_unary<Cosh>},
      {"Div", 7, lower_binary<Div>},
      {"Elu", 6, lower_activation<elu_of>},
      {"Equal", 7, lower_binary<Equal, &Call::input>, kExact},
      {"Erf", 9, lower_unary<Erf>},
      {"Exp", 6, lower_unary<Exp>},
      {"Expm1", 29, lower_activation<expm1_of>},
      {"Floor", 6, lower_unary<Floor>},
      {"GeGLU", 29, lower_gated<gelu_of>},
      {"Gelu", 20, lower_activation<gelu_of>},
      {"Greater", 7, lower_mirrored<Less>, kExact},
      {"GreaterOrEqual", 12, lower_mirrored<LessEqual>, kExact},
      {"HardSigmoid", 6, lower_activation<hard_sigmoid_of>},
      {"HardSwish", 14, lower_unary<HardSwish>},
      {"IsInf", 10, lower_activation<infinity_test_of>, kExact},
      {"IsNaN", 9, lower_unary<IsNan>, kExact},
      {"LeakyRelu", 6, lower_activation<leaky_relu_of>},
      {"Less", 7, lower_binary<Less>, kExact},
      {"LessOrEqual", 12, lower_binary<LessEqual>, kExact},
      {"Log", 6, lower_unary<Log>},
      {"Log1p", 29, lower_activation<log1p_of>},
      {"Max", 6, lower_variadic<Max>},
      {"Mean", 6, lower_mean_of_inputs},
      {"Min", 6, lower_variadic<Min>},
      {"Mish", 18, lower_activation<mish_of>},
      {"Mod", 10, lower_mod},
      {"Mul", 7, lower_binary<Mul>},
      {"Neg", 6, lower_unary<Neg, &Call::numbers>},
      {"Not", 1, lower_unary<Not, &Call::bools>, kExact},
      {"Or", 7, lower_binary<Or, &Call::bools>, kExact},
      {"PRelu", 7, lower_prelu},
      {"Pow", 7, lower_pow},
      {"Reciprocal", 6, lower_activation<reciprocal_of>},
      {"Relu", 6, lower_unary<Relu, &Call::numbers>},
      {"Round", 11, lower_unary<Round>},
      {"Selu", 6, lower_activation<selu_of>},
      {"Shrink", 9, lower_shrink},
      {"Sigmoid", 6, lower_unary<Sigmoid>},
      {"Sign", 9, lower_unary<Sign, &Call::numbers>},
      {"Sin", 7, lower_unary<Sin>},
      {"Sinh", 9, lower_unary<Sinh>},
      {"Softplus", 1, lower_unary<Softplus>},
      {"Softsign", 1, lower_activation<softsign_of>},
      {"Sqrt", 6, lower_unary<Sqrt>},
      {"Sub", 7, lower_binary<Sub>},
      {"Sum", 6, lower_variadic<Add>},
      {"SwiGLU", 28, lower_gated<swish_of>},
      {"Swish", 24, lower_activation<swish_of>},
      {"Tan", 7, lower_unary<Tan>},
      {"Tanh", 6, lower_unary<Tanh>},
      {"ThresholdedRelu", 1, lower_activation<thresholded_relu_of>},
      {"Where", 9, lower_where},
      {"Xor", 7, lower_binary<Xor, &Call::bools>, kExact},
      {"com.microsoft:Gelu", 1, lower_unary<Gelu>},
  };
}

}  // namespace pumice::onnx
