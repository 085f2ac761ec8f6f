// Shape arithmetic on symbols: what a primitive gives when its small inputs are known as Dims.
#include <algorithm>
#include <cmath>

#include "onnx/builder.h"
#include "onnx/limits.h"
#include "reference/interpreter.h"

namespace pumice::onnx {
namespace {

/// Symbolic arithmetic on numbers beyond this might overflow. Such a number is a marker, as in Slice's ends.
constexpr std::int64_t kLargestFollowed = std::int64_t{1} << 40;

Ratio in_lowest_terms(const Ratio& ratio) {
  const Dim quotient = floor_div(ratio.numerator, ratio.denominator);
  return quotient * ratio.denominator == ratio.numerator ? Ratio{quotient} : ratio;
}

/// One element of a Pointwise. Truth is 0 or 1, so that comparing and choosing are arithmetic too.
class RatioEvaluator {
 public:
  explicit RatioEvaluator(const Builder& builder) : builder_(builder) {}

  std::optional<Ratio> run(const Expr& expr, const Ratios& operands) const {
    Ratios values;
    for (const Term& term : expr.terms) {
      Ratios args;
      for (const int arg : term.args) args.push_back(values[arg]);
      const std::optional<Ratio> value =
          term.op == ScalarOp::Operand ? operands[term.index] : step(term, args);
      if (!value) return std::nullopt;
      values.push_back(*value);
    }
    return values.back();
  }

 private:
  std::optional<Ratio> step(const Term& term, const Ratios& args) const {
    if (term.op == ScalarOp::Constant) return is_float(term.type) ? ratio_of(term.real) : Ratio{term.integer};
    if (term.op == ScalarOp::Size) return Ratio{term.size};
    if (term.op == ScalarOp::Select && args[0].numerator.is_static())
      return args[args[0].numerator == 0 ? 2 : 1];
    if (term.op == ScalarOp::Cast && term.type == DataType::Int64 && args[0].denominator == 1) return args[0];
    for (const Ratio& arg : args) {
      if (!fits(arg.numerator, -kLargestFollowed, kLargestFollowed)) return std::nullopt;
    }
    std::optional<Ratio> result;
    if (args.size() == 1) result = unary(term, args[0]);
    if (args.size() == 2) result = binary(term, args[0], args[1]);
    if (term.op == ScalarOp::Select && args[1].denominator == args[2].denominator) {
      result = {args[2].numerator + args[0].numerator * (args[1].numerator - args[2].numerator),
                args[1].denominator};
    }
    if (result && is_float(term.type)) return in_lowest_terms(*result);
    return result && holds(term.type, result->numerator) ? result : std::nullopt;
  }

  std::optional<Ratio> unary(const Term& term, const Ratio& x) const {
    const Dim& n = x.numerator;
    const Dim& d = x.denominator;
    switch (term.op) {
      case ScalarOp::Neg: return Ratio{0 - n, d};
      case ScalarOp::Abs: return Ratio{builder_.larger(n, 0 - n), d};
      case ScalarOp::Relu: return Ratio{builder_.larger(n, 0), d};
      case ScalarOp::Floor: return Ratio{floor_div(n, d)};
      case ScalarOp::Ceil: return Ratio{ceil_div(n, d)};
      case ScalarOp::Not: return term.type == DataType::Bool ? std::optional(Ratio{1 - n}) : std::nullopt;
      case ScalarOp::Cast:
        if (term.type == DataType::Bool) return Ratio{is_positive(n) + is_positive(0 - n)};
        return is_float(term.type) ? x : Ratio{truncated(n, d)};
      default: return std::nullopt;
    }
  }

  std::optional<Ratio> binary(const Term& term, const Ratio& x, const Ratio& y) const {
    const Dim a = x.numerator * y.denominator;
    const Dim b = y.numerator * x.denominator;
    const Dim d = x.denominator * y.denominator;
    switch (term.op) {
      case ScalarOp::Add: return Ratio{a + b, d};
      case ScalarOp::Sub: return Ratio{a - b, d};
      case ScalarOp::Mul: return Ratio{x.numerator * y.numerator, d};
      case ScalarOp::Min: return Ratio{builder_.smaller(a, b), d};
      case ScalarOp::Max: return Ratio{builder_.larger(a, b), d};
      case ScalarOp::Less: return Ratio{is_positive(b - a)};
      case ScalarOp::LessEqual: return Ratio{1 - is_positive(a - b)};
      case ScalarOp::Equal: return Ratio{1 - is_positive(a - b) - is_positive(b - a)};
      default: break;
    }
    if (term.type == DataType::Bool && term.op == ScalarOp::And) return Ratio{a * b};
    if (term.type == DataType::Bool && term.op == ScalarOp::Or) return Ratio{a + b - a * b};
    if (builder_.least(b) <= 0) return std::nullopt;
    if (term.op == ScalarOp::Div) return is_float(term.type) ? Ratio{a, b} : Ratio{truncated(a, b)};
    if (term.op == ScalarOp::Rem) return Ratio{a - b * truncated(a, b), d};
    return std::nullopt;
  }

  Dim is_positive(const Dim& x) const { return builder_.smaller(builder_.larger(x, 0), 1); }

  Dim truncated(const Dim& n, const Dim& d) const {
    if (d == 1) return n;
    return floor_div(builder_.larger(n, 0), d) - floor_div(builder_.larger(0 - n, 0), d);
  }

  bool fits(const Dim& x, std::int64_t low, std::int64_t high) const {
    return builder_.least(x) >= low && builder_.most(x) <= high;
  }

  /// Whether the integer type takes `x` without wrapping.
  bool holds(DataType type, const Dim& x) const {
    if (type == DataType::Bool || type == DataType::Int64) return true;
    const std::int64_t half = std::int64_t{1} << std::min(8 * size_of(type) - 1, 61);
    return is_signed_integer(type) ? fits(x, -half, half - 1) : fits(x, 0, 2 * half - 1);
  }

  const Builder& builder_;
};

/// Where the element at `position` of `to` lies in a tensor that is broadcast to it.
std::int64_t broadcast_position(std::int64_t position, const Shape& to, const Shape& from) {
  std::int64_t source = 0, stride = 1;
  for (std::size_t back = 1; back <= from.size(); ++back) {
    const std::int64_t size = from[from.size() - back].value();
    if (size != 1) source += position % size * stride;
    position /= to[to.size() - back].value();
    stride *= size;
  }
  return source;
}

std::optional<Ratios> follow_pointwise(Builder& builder, const Node& node,
                                       const std::vector<Ratios>& inputs) {
  const Type& type = builder.graph().type(node.output());
  Ratios results;
  for (std::int64_t position = 0; position < type.count().value(); ++position) {
    Ratios operands;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Shape& shape = builder.graph().type(node.inputs[i]).shape;
      operands.push_back(inputs[i][broadcast_position(position, type.shape, shape)]);
    }
    const std::optional<Ratio> result = RatioEvaluator(builder).run(node.as<Pointwise>()->expr, operands);
    if (!result) return std::nullopt;
    results.push_back(*result);
  }
  return results;
}

/// Runs the move on the elements' numbers, and so learns where each one goes.
std::optional<Ratios> follow_move(Builder& builder, const Node& node, const std::vector<Ratios>& inputs) {
  Graph scratch;
  Ratios pool;
  std::vector<Tensor> tensors;
  std::vector<ValueId> ids;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Array input{&builder, node.inputs[i]};
    if (node.as<Gather>() && i == 1) {
      if (!builder.is_constant(input)) return std::nullopt;
      tensors.push_back(*builder.constant_value(input));
    } else {
      Ints numbers;
      for (const Ratio& ratio : inputs[i]) {
        numbers.push_back(std::ssize(pool));
        pool.push_back(ratio);
      }
      tensors.push_back(int64_tensor(static_sizes(input.shape()), numbers));
    }
    ids.push_back(scratch.add_constant(tensors.back()));
  }
  Ints no_symbols;
  const Node& move = scratch.node(scratch.add_node(node.op, ids, node.origin));
  Ratios results;
  for (const std::int64_t number : to_ints(reference::run_node(scratch, move, tensors, no_symbols).front())) {
    results.push_back(pool[number]);
  }
  return results;
}

std::optional<Ratios> follow_total(const Builder& builder, Reducer reducer, const Ratios& elements) {
  std::optional<Dim> total;
  for (const Ratio& element : elements) {
    if (element.denominator != 1) return std::nullopt;
    const Dim& x = element.numerator;
    switch (reducer) {
      case Reducer::Sum: total = total.value_or(0) + x; break;
      case Reducer::Product: total = total.value_or(1) * x; break;
      case Reducer::Min: total = builder.smaller(total.value_or(x), x); break;
      case Reducer::Max: total = builder.larger(total.value_or(x), x); break;
      default: return std::nullopt;
    }
  }
  return total ? std::optional(Ratios{{*total}}) : std::nullopt;
}

}  // namespace

std::optional<Ratio> ratio_of(double value) {
  constexpr int kLargestDenominator = 1024;
  if (!(std::abs(value) <= kLongestAxis)) return std::nullopt;
  for (int denominator = 1; denominator <= kLargestDenominator; ++denominator) {
    const double numerator = std::round(value * denominator);
    if (static_cast<float>(numerator / denominator) == static_cast<float>(value)) {
      return Ratio{static_cast<std::int64_t>(numerator), denominator};
    }
  }
  return std::nullopt;
}

std::optional<Ratios> follow_ratios(Builder& builder, const Node& node) {
  std::vector<Ratios> inputs;
  for (const ValueId input : node.inputs) {
    std::optional<Ratios> ratios = builder.known_ratios({&builder, input});
    if (!ratios) return std::nullopt;
    inputs.push_back(std::move(*ratios));
  }
  if (node.as<Pointwise>()) return follow_pointwise(builder, node, inputs);
  if (node.as<Reshape>()) return inputs.front();
  if (const auto* reduce = node.as<Reduce>(); reduce && builder.graph().type(node.output()).count() == 1) {
    return follow_total(builder, reduce->reducer, inputs.front());
  }
  const auto* slice = node.as<Slice>();
  if ((slice && is_static(slice->starts)) || node.as<Transpose>() || node.as<Concat>() || node.as<Gather>()) {
    return follow_move(builder, node, inputs);
  }
  return std::nullopt;
}

}  // namespace pumice::onnx
