#include "reference/elements.h"

#include "ir/scalar_math.h"

namespace pumice::reference {

Ints row_major_strides(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

Ints broadcast_strides(const Ints& from, std::size_t rank) {
  Ints strides = row_major_strides(from);
  for (std::size_t axis = 0; axis < from.size(); ++axis)
    if (from[axis] == 1) strides[axis] = 0;
  strides.insert(strides.begin(), rank - from.size(), 0);
  return strides;
}

bool advance(Ints& index, const Ints& shape) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

void strided_offsets(const Ints& shape, const Ints& strides, std::int64_t first,
                     std::span<std::int64_t> offsets) {
  if (offsets.empty()) return;
  Ints index(shape.size());
  std::int64_t offset = 0;
  for (std::size_t axis = shape.size(); axis-- > 0; first /= shape[axis]) {
    index[axis] = first % shape[axis];
    offset += index[axis] * strides[axis];
  }
  for (std::int64_t& result : offsets) {
    result = offset;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= shape[axis] * strides[axis];
      index[axis] = 0;
    }
  }
}

Ints strided_offsets(const Ints& shape, const Ints& strides) {
  Ints offsets(element_count(shape));
  strided_offsets(shape, strides, 0, offsets);
  return offsets;
}

AxisSplit::AxisSplit(const Ints& shape, int axis)
    : outer(element_count(std::span(shape).first(axis))),
      length(shape[axis]),
      inner(element_count(std::span(shape).subspan(axis + 1))) {}

bool is_above(Number a, Number b, DataType type) {
  if (!is_float(type)) return scalar_math::compare_integers(ScalarOp::Less, b.integer, a.integer, type);
  return a.real > b.real || (std::isnan(a.real) && !std::isnan(b.real));
}

Reduction::Reduction(Reducer reducer, DataType type)
    : reducer_(reducer), type_(type), is_real_(is_float(type)) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto start = [&](double real, std::int64_t integer) {
    value_ = is_real_ ? Number{.real = real} : Number{.integer = integer};
  };
  switch (reducer) {
    case Reducer::Sum:
    case Reducer::Mean: start(0, 0); break;
    case Reducer::Product: start(1, 1); break;
    case Reducer::Max:
    case Reducer::ArgMax: start(-kInfinity, scalar_math::lowest(type)); break;
    case Reducer::Min:
    case Reducer::ArgMin: start(kInfinity, scalar_math::highest(type)); break;
  }
}

void Reduction::add(Number value) {
  const auto combine = [&](ScalarOp op) {
    if (is_real_) {
      value_.real = scalar_math::binary(op, value_.real, value.real);
    } else {
      value_.integer = scalar_math::integer_binary(op, value_.integer, value.integer, type_);
    }
  };
  const auto take_if = [&](bool is_better) {
    if (!is_better) return;
    value_ = value;
    best_ = count_;
  };
  switch (reducer_) {
    case Reducer::Sum:
    case Reducer::Mean: combine(ScalarOp::Add); break;
    case Reducer::Product: combine(ScalarOp::Mul); break;
    case Reducer::Max: combine(ScalarOp::Max); break;
    case Reducer::Min: combine(ScalarOp::Min); break;
    case Reducer::ArgMax: take_if(is_above(value, value_, type_)); break;
    case Reducer::ArgMin:
      take_if(is_real_ ? is_above({.real = -value.real}, {.real = -value_.real}, type_)
                       : is_above(value_, value, type_));
  }
  ++count_;
}

Number Reduction::result() const {
  if (reducer_ >= Reducer::ArgMax) return {.integer = best_};
  if (reducer_ != Reducer::Mean) return value_;
  if (is_real_) return {.real = value_.real / static_cast<double>(count_)};
  return {.integer = scalar_math::integer_binary(ScalarOp::Div, value_.integer, count_, type_)};
}

}  // namespace pumice::reference
