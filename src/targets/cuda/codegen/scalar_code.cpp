#include "targets/cuda/codegen/scalar_code.h"

#include <bit>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"
#include "ir/run_checks.h"

namespace pumice::cuda {
namespace {

/// With {0}, {1} and {2} for its arguments and {3} for its type.
std::string_view code_pattern(ScalarOp op, bool is_real) {
  using enum ScalarOp;
  switch (op) {
    case Cast: return "convert<{3}>({0})";
    case RoundToHalf: return "widen(narrow<Half>({0}))";
    case RoundToBFloat: return "widen(narrow<BFloat>({0}))";
    case Neg: return "negated({0})";
    case Abs: return "magnitude({0})";
    case Sign: return "sign({0})";
    case Relu: return "maximum({0}, {3}(0))";
    case Floor: return "floor({0})";
    case Ceil: return "ceil({0})";
    case Round: return "rint({0})";
    case Sqrt: return "sqrt({0})";
    case Exp: return "exp({0})";
    case Log: return "log({0})";
    case Sin: return "sin({0})";
    case Cos: return "cos({0})";
    case Tan: return "tan({0})";
    case Asin: return "asin({0})";
    case Acos: return "acos({0})";
    case Atan: return "atan({0})";
    case Sinh: return "sinh({0})";
    case Cosh: return "cosh({0})";
    case Tanh: return "tanh({0})";
    case Asinh: return "asinh({0})";
    case Acosh: return "acosh({0})";
    case Atanh: return "atanh({0})";
    case Erf: return "erf({0})";
    case Sigmoid: return "sigmoid({0})";
    case Softplus: return "softplus({0})";
    case Silu: return "silu({0})";
    case Gelu: return "gelu({0})";
    case GeluTanh: return "gelu_tanh({0})";
    case HardSwish: return "hard_swish({0})";
    case Not: return "inverted({0})";
    case IsNan: return "{0} != {0}";
    case Add: return is_real ? "{0} + {1}" : "wrapping_add({0}, {1})";
    case Sub: return is_real ? "{0} - {1}" : "wrapping_sub({0}, {1})";
    case Mul: return is_real ? "{0} * {1}" : "wrapping_mul({0}, {1})";
    case Div: return "quotient({0}, {1})";
    case Rem: return "truncated_remainder({0}, {1})";
    case Pow: return "power({0}, {1})";
    case Min: return "minimum({0}, {1})";
    case Max: return "maximum({0}, {1})";
    case LeakyRelu: return "leaky_relu({0}, {1})";
    case And: return "{3}({0} & {1})";
    case Or: return "{3}({0} | {1})";
    case Xor: return "{3}({0} ^ {1})";
    case ShiftLeft: return "shift_left({0}, {1})";
    case ShiftRight: return "shift_right({0}, {1})";
    case Equal: return "{0} == {1}";
    case Less: return "{0} < {1}";
    case LessEqual: return "{0} <= {1}";
    case Select: return "{0} ? {1} : {2}";
    default: internal_error(fmt::format("{} has no CUDA code here", name_of(op)));
  }
}

std::string constant_code(const Term& term) {
  if (term.type == DataType::Float32) return float_literal(static_cast<float>(term.real));
  if (term.type == DataType::Float64)
    return fmt::format("bit_cast<double>({:#x}ull)", std::bit_cast<std::uint64_t>(term.real));
  return fmt::format("{}({}ull)", device_type(term.type), static_cast<std::uint64_t>(term.integer));
}

}  // namespace

std::string float_literal(float value) {
  if (std::isfinite(value)) return fmt::format("{:.9e}f", value);
  return fmt::format("__uint_as_float({:#x}u)", std::bit_cast<std::uint32_t>(value));
}

std::string term_code(KernelWriter& writer, const Term& term, std::span<const std::string> args) {
  if (term == showing_zero()) return writer.showing_zero();
  if (term.op == ScalarOp::Constant) return constant_code(term);
  if (term.op == ScalarOp::Size) return fmt::format("{}({})", device_type(term.type), writer.size(term.size));
  auto arg = [&](std::size_t i) { return i < args.size() ? std::string_view(args[i]) : std::string_view(); };
  return fmt::format(fmt::runtime(code_pattern(term.op, is_float(term.type))), arg(0), arg(1), arg(2),
                     device_type(term.type));
}

std::string rounded_term_code(KernelWriter& writer, const Term& term, std::span<const std::string> args) {
  const bool has_cheaper_form =
      term.type == DataType::Float32 &&
      (term.op == ScalarOp::Silu || term.op == ScalarOp::Gelu || term.op == ScalarOp::GeluTanh);
  return (has_cheaper_form ? "rounded_" : "") + term_code(writer, term, args);
}

void write_function(KernelWriter& writer, std::string_view name, const Expr& expr) {
  std::string code, last = "x";
  for (std::size_t i = 0; i < expr.terms.size(); ++i) {
    const Term& term = expr.terms[i];
    std::vector<std::string> args;
    for (const int arg : term.args) args.push_back(fmt::format("t{}", arg));
    last = fmt::format("t{}", i);
    code += fmt::format("    const {} {} = {};\n", device_type(term.type), last,
                        term.op == ScalarOp::Accumulator ? "x" : term_code(writer, term, args));
  }
  writer.member(
      fmt::format("DEVICE float {}(float x) const {{\n    const auto& p = *this;\n{}    return {};\n  }}",
                  name, code, last));
}

std::string reducer_code(Reducer reducer, DataType type) {
  constexpr std::string_view kNames[] = {"Sum", "Product", "Max", "Min", "Mean", "ArgMax", "ArgMin"};
  return fmt::format("{}<{}>", kNames[static_cast<int>(reducer)], device_type(type));
}

std::string decode_code(const Type& type, std::string_view packed, std::string_view lane) {
  if (!type.quantization) return fmt::format("widen({}.get({}))", packed, lane);
  return fmt::format("__fmul_rn({}.centred({}, {}), {})", packed, lane, type.quantization->zero_point,
                     float_literal(type.quantization->scales.at(0)));
}

std::string encode_code(const Type& type, std::string_view values, std::string_view result) {
  const std::string_view stored = device_type(type.element);
  if (!type.quantization) return fmt::format("const auto {} = pack<{}>({});\n", result, stored, values);
  return fmt::format(
      "for (float& value : {0}) value = divided_by_scale(value, {1});\nconst auto {2} = quantize<{3}>({0}, "
      "{4});\n",
      values, float_literal(type.quantization->scales.at(0)), result, stored, type.quantization->zero_point);
}

std::string offset_code(KernelWriter& writer, std::string_view index,
                        std::span<const std::string> coordinates, const Shape& strides) {
  std::vector<std::string> parts;
  for (std::size_t axis = 0; axis < coordinates.size(); ++axis)
    if (strides[axis] != Dim(0))
      parts.push_back(fmt::format("{}({}) * {}", index, coordinates[axis], writer.size(strides[axis])));
  return parts.empty() ? "0" : join(parts, " + ");
}

std::string unravel_code(KernelWriter& writer, std::string_view linear, bool is_wide,
                         std::span<const std::string> names, const Shape& sizes) {
  std::string code, rest(linear);
  for (int axis = static_cast<int>(sizes.size()) - 1; axis >= 0; --axis) {
    if (sizes[axis] == Dim(1)) {
      code += fmt::format("constexpr int {} = 0;\n", names[axis]);
    } else if (product(std::span(sizes).first(axis)) == Dim(1)) {
      code += fmt::format("const int {} = {};\n", names[axis], rest);
    } else {
      const std::string by = is_wide ? fmt::format("u64({})", writer.size(max(sizes[axis], Dim(1))))
                                     : writer.size_as_divisor(sizes[axis]);
      code += fmt::format("const int {0} = {1} % {2};\nconst auto {0}_rest = {1} / {2};\n", names[axis], rest,
                          by);
      rest = names[axis] + "_rest";
    }
  }
  return code;
}

std::string_view index_type(const Storage& storage, std::span<const View> views) {
  for (const View& view : views) {
    double span = 0;
    for (int axis = 0; axis < view.rank(); ++axis)
      span += static_cast<double>(storage.most(view.type.shape[axis])) *
              static_cast<double>(std::max(storage.most(view.strides[axis]),
                                           -view.strides[axis].lower_bound(storage.symbols)));
    if (span > INT32_MAX) return "i64";
  }
  return "int";
}

}  // namespace pumice::cuda
