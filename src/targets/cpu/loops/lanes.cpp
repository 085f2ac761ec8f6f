// The vectorised operations: those on Float32, on the integers of coordinates, indices and random bits, and
// on Bool.
#include "base/vectorised.h"
#include "targets/cpu/loops/each_lane.h"
#include "targets/cpu/loops/vector_math.h"

namespace pumice::cpu {
namespace {

template <class Out, class In, class Function>
void run_stateless(const Lanes& lanes, const LaneParameters& /*parameters*/) {
  each_lane<Out, In>(lanes, Function{});
}

template <class Out, class In = Out, class Function>
LaneFunction lanes_of(Function /*stateless*/) {
  return vectorised<run_stateless<Out, In, Function>>();
}

template <float (*Function)(float)>
LaneFunction lanes_of_math() {
  return lanes_of<float>([](float x) { return Function(x); });
}

template <class Bits>
void select_lanes(const Lanes& lanes, const LaneParameters& /*parameters*/) {
  auto* out = static_cast<Bits*>(lanes.out);
  const auto* condition = lanes.argument<std::uint8_t>(0);
  const Bits *if_true = lanes.argument<Bits>(1), *if_false = lanes.argument<Bits>(2);
  const int count = lanes.count;
#pragma omp simd
  for (int i = 0; i < count; ++i) {
    const Bits a = if_true[i], b = if_false[i];
    out[i] = condition[i] != 0 ? a : b;
  }
}

LaneFunction select_function(DataType type) {
  switch (size_of(type)) {
    case 1: return select_lanes<std::uint8_t>;
    case 2: return select_lanes<std::uint16_t>;
    case 4: return vectorised<select_lanes<std::uint32_t>>();
    default: return vectorised<select_lanes<std::uint64_t>>();
  }
}

template <class T>
LaneFunction comparison_function(ScalarOp op) {
  switch (op) {
    case ScalarOp::Equal: return lanes_of<std::uint8_t, T>([](T a, T b) { return a == b; });
    case ScalarOp::Less: return lanes_of<std::uint8_t, T>([](T a, T b) { return a < b; });
    case ScalarOp::LessEqual: return lanes_of<std::uint8_t, T>([](T a, T b) { return a <= b; });
    default: return nullptr;
  }
}

template <float (*Function)(float)>
void run_periodic(const Lanes& lanes, const LaneParameters& parameters) {
  const auto* angles = lanes.argument<float>(0);
  const int count = lanes.count;
  int too_large = 0;
#pragma omp simd reduction(| : too_large)
  for (int i = 0; i < count; ++i) too_large |= std::fabs(angles[i]) < vector_math::kLargestAngle ? 0 : 1;
  if (too_large != 0) return scalar_lane_function(parameters)(lanes, parameters);
  each_lane<float, float>(lanes, [](float x) { return Function(x); });
}

LaneFunction float_function(ScalarOp op) {
  namespace math = vector_math;
  switch (op) {
    case ScalarOp::RoundToHalf:
      return lanes_of<float>([](float x) { return math::from_half_bits(math::half_bits(x)); });
    case ScalarOp::Neg: return lanes_of<float>([](float x) { return -x; });
    case ScalarOp::Abs: return lanes_of<float>([](float x) { return std::fabs(x); });
    case ScalarOp::Relu: return lanes_of<float>([](float x) { return x < 0 ? 0 : x; });
    case ScalarOp::Floor: return lanes_of<float>([](float x) { return std::floor(x); });
    case ScalarOp::Ceil: return lanes_of<float>([](float x) { return std::ceil(x); });
    case ScalarOp::Round: return lanes_of<float>([](float x) { return std::rint(x); });
    case ScalarOp::Sqrt: return lanes_of<float>([](float x) { return std::sqrt(x); });
    case ScalarOp::Exp: return lanes_of_math<math::exp>();
    case ScalarOp::Log: return lanes_of_math<math::log>();
    case ScalarOp::Sin: return vectorised<run_periodic<math::sin>>();
    case ScalarOp::Cos: return vectorised<run_periodic<math::cos>>();
    case ScalarOp::Tanh: return lanes_of_math<math::tanh>();
    case ScalarOp::Erf: return lanes_of_math<math::erf>();
    case ScalarOp::Sigmoid: return lanes_of_math<math::sigmoid>();
    case ScalarOp::Softplus: return lanes_of_math<math::softplus>();
    case ScalarOp::Silu: return lanes_of_math<math::silu>();
    case ScalarOp::Gelu: return lanes_of_math<math::gelu>();
    case ScalarOp::GeluTanh: return lanes_of_math<math::gelu_tanh>();
    case ScalarOp::HardSwish: return lanes_of_math<math::hard_swish>();
    case ScalarOp::IsNan: return lanes_of<std::uint8_t, float>([](float x) { return std::isnan(x); });
    case ScalarOp::Add: return lanes_of<float>([](float a, float b) { return a + b; });
    case ScalarOp::Sub: return lanes_of<float>([](float a, float b) { return a - b; });
    case ScalarOp::Mul: return lanes_of<float>([](float a, float b) { return a * b; });
    case ScalarOp::Div: return lanes_of<float>([](float a, float b) { return a / b; });
    case ScalarOp::Min:
      return lanes_of<float>([](float a, float b) { return a < b || std::isnan(a) ? a : b; });
    case ScalarOp::Max:
      return lanes_of<float>([](float a, float b) { return a > b || std::isnan(a) ? a : b; });
    case ScalarOp::LeakyRelu: return lanes_of<float>([](float a, float b) { return a * (a < 0 ? b : 1); });
    default: return comparison_function<float>(op);
  }
}

/// Vectors have no integer division, but a double holds the quotient closely enough to truncate.
std::uint32_t int32_quotient(std::int32_t a, std::int32_t b) {
  const bool is_special = static_cast<std::uint32_t>(b) + 1 <= 1;  // 0 and -1.
  const auto quotient = static_cast<std::int32_t>(static_cast<double>(a) / (is_special ? 1 : b));
  return static_cast<std::uint32_t>(quotient) * static_cast<std::uint32_t>(is_special ? b : 1);
}

template <class Int>
LaneFunction integer_function(ScalarOp op) {
  using Bits = std::make_unsigned_t<Int>;
  switch (op) {
    case ScalarOp::Add: return lanes_of<Bits>([](Bits a, Bits b) { return a + b; });
    case ScalarOp::Sub: return lanes_of<Bits>([](Bits a, Bits b) { return a - b; });
    case ScalarOp::Mul: return lanes_of<Bits>([](Bits a, Bits b) { return a * b; });
    case ScalarOp::Min: return lanes_of<Int>([](Int a, Int b) { return a < b ? a : b; });
    case ScalarOp::Max: return lanes_of<Int>([](Int a, Int b) { return a > b ? a : b; });
    default: return comparison_function<Int>(op);
  }
}

LaneFunction uint64_function(ScalarOp op) {
  using Bits = std::uint64_t;
  switch (op) {
    case ScalarOp::Add:
    case ScalarOp::Mul: return integer_function<std::int64_t>(op);
    case ScalarOp::And: return lanes_of<Bits>([](Bits a, Bits b) { return a & b; });
    case ScalarOp::Xor: return lanes_of<Bits>([](Bits a, Bits b) { return a ^ b; });
    case ScalarOp::ShiftRight:
      return lanes_of<Bits>([](Bits a, Bits b) { return b < 64 ? a >> (b & 63) : 0; });
    default: return nullptr;
  }
}

LaneFunction int32_function(ScalarOp op) {
  using Int = std::int32_t;
  using Bits = std::uint32_t;
  switch (op) {
    case ScalarOp::Div: return lanes_of<Bits, Int>([](Int a, Int b) { return int32_quotient(a, b); });
    case ScalarOp::Rem:
      return lanes_of<Bits, Int>([](Int a, Int b) { return (b == 0 ? 0 : a) - int32_quotient(a, b) * b; });
    default: return integer_function<Int>(op);
  }
}

LaneFunction byte_function(ScalarOp op, DataType type) {
  using Byte = std::uint8_t;
  switch (op) {
    case ScalarOp::Not:
      return type == DataType::Bool ? lanes_of<Byte>([](Byte a) { return a == 0; }) : nullptr;
    case ScalarOp::And: return lanes_of<Byte>([](Byte a, Byte b) { return a & b; });
    case ScalarOp::Or: return lanes_of<Byte>([](Byte a, Byte b) { return a | b; });
    case ScalarOp::Xor: return lanes_of<Byte>([](Byte a, Byte b) { return a ^ b; });
    default: return nullptr;
  }
}

template <class Out, class In>
LaneFunction plain_cast() {
  return lanes_of<Out, In>([](In x) { return x; });
}

std::int32_t saturate_to_int32(float x) {
  const float within = vector_math::clamp(std::isnan(x) ? 0 : x, -0x1p31F, 0x1.fffffep30F);
  return static_cast<std::int32_t>(within) | (x >= 0x1p31F ? 0x7f : 0);
}

LaneFunction cast_function(DataType from, DataType to) {
  if (to == DataType::Float32 && from == DataType::Int32) return plain_cast<float, std::int32_t>();
  if (to == DataType::Float32 && from == DataType::Float64) return plain_cast<float, double>();
  if (to == DataType::Float32 && (from == DataType::UInt8 || from == DataType::Bool))
    return plain_cast<float, std::uint8_t>();
  if (to == DataType::Int32 && from == DataType::UInt8) return plain_cast<std::int32_t, std::uint8_t>();
  if (to == DataType::Int32 && from == DataType::Int8) return plain_cast<std::int32_t, std::int8_t>();
  if (to == DataType::Int32 && from == DataType::Int64) return plain_cast<std::int32_t, std::int64_t>();
  if (to == DataType::Int64 && from == DataType::Int32) return plain_cast<std::int64_t, std::int32_t>();
  if (to == DataType::Int32 && from == DataType::Float32)
    return lanes_of<std::int32_t, float>([](float x) { return saturate_to_int32(x); });
  return nullptr;
}

LaneFunction vector_lane_function(const LaneParameters& parameters) {
  const ScalarOp op = parameters.op;
  if (op == ScalarOp::Select) return select_function(parameters.type);
  if (op == ScalarOp::Cast) return cast_function(parameters.argument_type, parameters.type);
  if (parameters.argument_type == DataType::Float32) return float_function(op);
  if (parameters.argument_type == DataType::Int32) return int32_function(op);
  if (size_of(parameters.argument_type) == 1) return byte_function(op, parameters.type);
  if (parameters.argument_type == DataType::Int64) return integer_function<std::int64_t>(op);
  if (parameters.argument_type == DataType::UInt64) return uint64_function(op);
  return nullptr;
}

}  // namespace

LaneFunction lane_function(const LaneParameters& parameters) {
  const LaneFunction vector = vector_lane_function(parameters);
  return vector != nullptr ? vector : scalar_lane_function(parameters);
}

}  // namespace pumice::cpu
