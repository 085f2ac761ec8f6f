// What each ScalarOp means, on one element.
//
// A float of either width is held as a double, and an integer or a Bool as an int64_t (a UInt64 as its bits).
// Each result is then narrowed to its term's type, which for + - * / and Sqrt gives exactly the float result.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "base/errors.h"
#include "ir/expr.h"

namespace pumice::scalar_math {

inline double narrow(double x, DataType type) {
  return type == DataType::Float32 ? static_cast<float>(x) : x;
}

inline std::int64_t wrap(std::int64_t x, DataType type) {
  switch (type) {
    case DataType::Bool: return x != 0 ? 1 : 0;
    case DataType::Int8: return static_cast<std::int8_t>(x);
    case DataType::UInt8: return static_cast<std::uint8_t>(x);
    case DataType::Int16: return static_cast<std::int16_t>(x);
    case DataType::UInt16: return static_cast<std::uint16_t>(x);
    case DataType::Int32: return static_cast<std::int32_t>(x);
    case DataType::UInt32: return static_cast<std::uint32_t>(x);
    default: return x;
  }
}

/// Of an integer type or Bool.
inline std::int64_t lowest(DataType type) {
  return is_signed_integer(type) ? static_cast<std::int64_t>(~std::uint64_t{0} << (8 * size_of(type) - 1))
                                 : 0;
}
inline std::int64_t highest(DataType type) { return wrap(~lowest(type), type); }

inline double integer_to_real(std::int64_t x, DataType from, DataType to) {
  const auto bits = static_cast<std::uint64_t>(x);
  if (to == DataType::Float32)
    return from == DataType::UInt64 ? static_cast<float>(bits) : static_cast<float>(x);
  return from == DataType::UInt64 ? static_cast<double>(bits) : static_cast<double>(x);
}

inline std::int64_t real_to_integer(double x, DataType to) {
  if (to == DataType::Bool) return x != 0 ? 1 : 0;
  if (std::isnan(x)) return 0;
  if (x <= static_cast<double>(lowest(to))) return lowest(to);
  if (x >= integer_to_real(highest(to), to, DataType::Float64)) return highest(to);
  return to == DataType::UInt64 ? static_cast<std::int64_t>(static_cast<std::uint64_t>(x))
                                : static_cast<std::int64_t>(x);
}

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// From RoundToHalf to HardSwish.
inline double unary(ScalarOp op, double x) {
  switch (op) {
    case ScalarOp::RoundToHalf: return half_to_float(float_to_half(static_cast<float>(x)));
    case ScalarOp::RoundToBFloat: return bfloat_to_float(float_to_bfloat(static_cast<float>(x)));
    case ScalarOp::Neg: return -x;
    case ScalarOp::Abs: return std::fabs(x);
    case ScalarOp::Sign: return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x);
    case ScalarOp::Relu: return x < 0 ? 0 : x;
    case ScalarOp::Floor: return std::floor(x);
    case ScalarOp::Ceil: return std::ceil(x);
    case ScalarOp::Round: return std::rint(x);
    case ScalarOp::Sqrt: return std::sqrt(x);
    case ScalarOp::Exp: return std::exp(x);
    case ScalarOp::Log: return std::log(x);
    case ScalarOp::Sin: return std::sin(x);
    case ScalarOp::Cos: return std::cos(x);
    case ScalarOp::Tan: return std::tan(x);
    case ScalarOp::Asin: return std::asin(x);
    case ScalarOp::Acos: return std::acos(x);
    case ScalarOp::Atan: return std::atan(x);
    case ScalarOp::Sinh: return std::sinh(x);
    case ScalarOp::Cosh: return std::cosh(x);
    case ScalarOp::Tanh: return std::tanh(x);
    case ScalarOp::Asinh: return std::asinh(x);
    case ScalarOp::Acosh: return std::acosh(x);
    case ScalarOp::Atanh: return std::atanh(x);
    case ScalarOp::Erf: return std::erf(x);
    case ScalarOp::Sigmoid: return sigmoid(x);
    case ScalarOp::Softplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x)));
    case ScalarOp::Silu: return x * sigmoid(x);
    case ScalarOp::Gelu: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case ScalarOp::GeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case ScalarOp::HardSwish: return x * std::clamp(x / 6 + 0.5, 0.0, 1.0);
    default: internal_error(fmt::format("{} does not take one float", name_of(op)));
  }
}

/// From Add to LeakyRelu.
inline double binary(ScalarOp op, double a, double b) {
  switch (op) {
    case ScalarOp::Add: return a + b;
    case ScalarOp::Sub: return a - b;
    case ScalarOp::Mul: return a * b;
    case ScalarOp::Div: return a / b;
    case ScalarOp::Rem: return std::fmod(a, b);
    case ScalarOp::Pow: return std::pow(a, b);
    case ScalarOp::Min: return a < b || std::isnan(a) ? a : b;
    case ScalarOp::Max: return a > b || std::isnan(a) ? a : b;
    case ScalarOp::LeakyRelu: return a < 0 ? a * b : a;
    default: internal_error(fmt::format("{} does not take two floats", name_of(op)));
  }
}

/// Equal, Less and LessEqual.
template <class T>
bool compare(ScalarOp op, T a, T b) {
  if (op == ScalarOp::Equal) return a == b;
  return op == ScalarOp::Less ? a < b : a <= b;
}

inline bool compare_integers(ScalarOp op, std::int64_t a, std::int64_t b, DataType type) {
  return type == DataType::UInt64 ? compare<std::uint64_t>(op, a, b) : compare(op, a, b);
}

/// Neg, Abs, Sign, Relu and Not.
inline std::int64_t integer_unary(ScalarOp op, std::int64_t x, DataType type) {
  const bool negative = x < 0 && type != DataType::UInt64;
  const std::int64_t negated = wrap(static_cast<std::int64_t>(0 - static_cast<std::uint64_t>(x)), type);
  switch (op) {
    case ScalarOp::Neg: return negated;
    case ScalarOp::Abs: return negative ? negated : x;
    case ScalarOp::Sign: return negative ? -1 : static_cast<std::int64_t>(x != 0);
    case ScalarOp::Relu: return negative ? 0 : x;
    case ScalarOp::Not: return type == DataType::Bool ? 1 - x : wrap(~x, type);
    default: internal_error(fmt::format("{} does not take one integer", name_of(op)));
  }
}

/// A negative power truncates, as the division that it stands for does.
inline std::uint64_t integer_power(std::int64_t base, std::int64_t exponent, bool is_signed) {
  if (is_signed && exponent < 0 && base != 1 && base != -1) return 0;
  std::uint64_t result = 1, square = base;
  for (std::uint64_t rest = exponent; rest != 0; rest >>= 1, square *= square)
    if ((rest & 1) != 0) result *= square;
  return result;
}

/// From Add to ShiftRight.
inline std::int64_t integer_binary(ScalarOp op, std::int64_t a, std::int64_t b, DataType type) {
  const std::uint64_t x = a, y = b;
  const bool is_signed = type != DataType::UInt64;
  const auto wrapped = [&](std::uint64_t bits) { return wrap(static_cast<std::int64_t>(bits), type); };
  switch (op) {
    case ScalarOp::Add: return wrapped(x + y);
    case ScalarOp::Sub: return wrapped(x - y);
    case ScalarOp::Mul: return wrapped(x * y);
    case ScalarOp::Div:
      if (b == 0) return 0;
      if (!is_signed) return wrapped(x / y);
      return b == -1 ? wrapped(0 - x) : a / b;
    case ScalarOp::Rem:
      if (b == 0) return 0;
      if (!is_signed) return wrapped(x % y);
      return b == -1 ? 0 : a % b;
    case ScalarOp::Pow: return wrapped(integer_power(a, b, is_signed));
    case ScalarOp::Min: return compare_integers(ScalarOp::Less, a, b, type) ? a : b;
    case ScalarOp::Max: return compare_integers(ScalarOp::Less, a, b, type) ? b : a;
    case ScalarOp::LeakyRelu: return is_signed && a < 0 ? wrapped(x * y) : a;
    case ScalarOp::And: return a & b;
    case ScalarOp::Or: return a | b;
    case ScalarOp::Xor: return a ^ b;
    case ScalarOp::ShiftLeft: return y < 64 ? wrapped(x << y) : 0;
    case ScalarOp::ShiftRight: return y < 64 ? wrapped(x >> y) : 0;
    default: internal_error(fmt::format("{} does not take two integers", name_of(op)));
  }
}

}  // namespace pumice::scalar_math
