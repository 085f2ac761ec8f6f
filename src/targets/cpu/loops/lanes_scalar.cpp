// The operations that are too rare to vectorise. Lanes pass through the wide types of ir/scalar_math.h, so
// one loop serves every operation and type.
#include "ir/scalar_math.h"
#include "targets/cpu/loops/lanes.h"

namespace pumice::cpu {
namespace {

double read_real_lane(const void* lanes, int i, DataType type) {
  return type == DataType::Float32 ? static_cast<const float*>(lanes)[i]
                                   : static_cast<const double*>(lanes)[i];
}

void write_real_lane(void* lanes, int i, DataType type, double value) {
  if (type == DataType::Float32) {
    static_cast<float*>(lanes)[i] = static_cast<float>(value);
  } else {
    static_cast<double*>(lanes)[i] = value;
  }
}

std::int64_t read_integer_lane(const void* lanes, int i, DataType type) {
  switch (type) {
    case DataType::Bool:
    case DataType::UInt8: return static_cast<const std::uint8_t*>(lanes)[i];
    case DataType::Int8: return static_cast<const std::int8_t*>(lanes)[i];
    case DataType::Int16: return static_cast<const std::int16_t*>(lanes)[i];
    case DataType::UInt16: return static_cast<const std::uint16_t*>(lanes)[i];
    case DataType::Int32: return static_cast<const std::int32_t*>(lanes)[i];
    case DataType::UInt32: return static_cast<const std::uint32_t*>(lanes)[i];
    default: return static_cast<const std::int64_t*>(lanes)[i];
  }
}

void write_integer_lane(void* lanes, int i, DataType type, std::int64_t value) {
  switch (type) {
    case DataType::Bool:
    case DataType::UInt8:
    case DataType::Int8: static_cast<std::uint8_t*>(lanes)[i] = static_cast<std::uint8_t>(value); break;
    case DataType::Int16:
    case DataType::UInt16: static_cast<std::uint16_t*>(lanes)[i] = static_cast<std::uint16_t>(value); break;
    case DataType::Int32:
    case DataType::UInt32: static_cast<std::uint32_t*>(lanes)[i] = static_cast<std::uint32_t>(value); break;
    default: static_cast<std::int64_t*>(lanes)[i] = value;
  }
}

void real_lanes_to_reals(const Lanes& lanes, const LaneParameters& p) {
  for (int i = 0; i < lanes.count; ++i) {
    double x = read_real_lane(lanes.arguments[0], i, p.argument_type);
    if (p.op >= ScalarOp::Add) {
      x = scalar_math::binary(p.op, x, read_real_lane(lanes.arguments[1], i, p.argument_type));
    } else if (p.op != ScalarOp::Cast) {
      x = scalar_math::unary(p.op, x);
    }
    write_real_lane(lanes.out, i, p.type, x);
  }
}

void real_lanes_to_integers(const Lanes& lanes, const LaneParameters& p) {
  const auto result = [&](int i) -> std::int64_t {
    const double x = read_real_lane(lanes.arguments[0], i, p.argument_type);
    if (p.op == ScalarOp::Cast) return scalar_math::real_to_integer(x, p.type);
    if (p.op == ScalarOp::IsNan) return std::isnan(x) ? 1 : 0;
    return scalar_math::compare(p.op, x, read_real_lane(lanes.arguments[1], i, p.argument_type)) ? 1 : 0;
  };
  for (int i = 0; i < lanes.count; ++i) write_integer_lane(lanes.out, i, p.type, result(i));
}

void integer_lanes_to_reals(const Lanes& lanes, const LaneParameters& p) {
  for (int i = 0; i < lanes.count; ++i) {
    const std::int64_t x = read_integer_lane(lanes.arguments[0], i, p.argument_type);
    write_real_lane(lanes.out, i, p.type, scalar_math::integer_to_real(x, p.argument_type, p.type));
  }
}

void integer_lanes_to_integers(const Lanes& lanes, const LaneParameters& p) {
  const auto result = [&](int i) -> std::int64_t {
    const std::int64_t x = read_integer_lane(lanes.arguments[0], i, p.argument_type);
    if (p.op == ScalarOp::Cast) return scalar_math::wrap(x, p.type);
    if (p.op == ScalarOp::IsNan) return 0;
    if (p.op < ScalarOp::Add) return scalar_math::integer_unary(p.op, x, p.type);
    const std::int64_t y = read_integer_lane(lanes.arguments[1], i, p.argument_type);
    if (p.op >= ScalarOp::Equal) return scalar_math::compare_integers(p.op, x, y, p.argument_type) ? 1 : 0;
    return scalar_math::integer_binary(p.op, x, y, p.type);
  };
  for (int i = 0; i < lanes.count; ++i) write_integer_lane(lanes.out, i, p.type, result(i));
}

}  // namespace

LaneFunction scalar_lane_function(const LaneParameters& parameters) {
  const bool gives_reals = is_float(parameters.type);
  if (is_float(parameters.argument_type)) return gives_reals ? real_lanes_to_reals : real_lanes_to_integers;
  return gives_reals ? integer_lanes_to_reals : integer_lanes_to_integers;
}

}  // namespace pumice::cpu
