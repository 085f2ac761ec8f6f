// Reading and writing the elements of a tensor of any computed type, and walking over positions.
#pragma once

#include <span>

#include "ir/ops.h"

namespace pumice::reference {

/// `real` for a float type, otherwise `integer`: see ir/scalar_math.h.
union Number {
  double real;
  std::int64_t integer;
};

class Elements {
 public:
  explicit Elements(const Tensor& tensor) : type_(tensor.type()), data_(tensor.bytes().data()) {}

  Number get(std::int64_t i) const {
    switch (type_) {
      case DataType::Float32: return {.real = as<float>()[i]};
      case DataType::Float64: return {.real = as<double>()[i]};
      case DataType::Bool:
      case DataType::UInt8: return {.integer = as<std::uint8_t>()[i]};
      case DataType::Int8: return {.integer = as<std::int8_t>()[i]};
      case DataType::UInt16: return {.integer = as<std::uint16_t>()[i]};
      case DataType::Int16: return {.integer = as<std::int16_t>()[i]};
      case DataType::UInt32: return {.integer = as<std::uint32_t>()[i]};
      case DataType::Int32: return {.integer = as<std::int32_t>()[i]};
      default: return {.integer = as<std::int64_t>()[i]};
    }
  }

  void set(std::int64_t i, Number value) const {
    switch (type_) {
      case DataType::Float32: as<float>()[i] = static_cast<float>(value.real); break;
      case DataType::Float64: as<double>()[i] = value.real; break;
      case DataType::Bool: as<std::uint8_t>()[i] = value.integer != 0 ? 1 : 0; break;
      case DataType::UInt8:
      case DataType::Int8: as<std::uint8_t>()[i] = static_cast<std::uint8_t>(value.integer); break;
      case DataType::UInt16:
      case DataType::Int16: as<std::uint16_t>()[i] = static_cast<std::uint16_t>(value.integer); break;
      case DataType::UInt32:
      case DataType::Int32: as<std::uint32_t>()[i] = static_cast<std::uint32_t>(value.integer); break;
      default: as<std::int64_t>()[i] = value.integer;
    }
  }

  double real(std::int64_t i) const { return get(i).real; }
  void set_real(std::int64_t i, double value) const { set(i, {.real = value}); }

 private:
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }

  DataType type_;
  std::byte* data_;
};

Ints row_major_strides(const Ints& shape);
/// For reading `from` as if it had `rank` axes: zero along those that it stretches.
Ints broadcast_strides(const Ints& from, std::size_t rank);
/// Steps `index` on in row-major order. It gives false, and is all zeros again, after the last.
bool advance(Ints& index, const Ints& shape);
/// The sum of coordinate * stride, for `offsets.size()` row-major positions of `shape` from `first` on.
void strided_offsets(const Ints& shape, const Ints& strides, std::int64_t first,
                     std::span<std::int64_t> offsets);
/// The same for all positions.
Ints strided_offsets(const Ints& shape, const Ints& strides);

/// A shape seen as [outer, length, inner] about one of its axes.
struct AxisSplit {
  AxisSplit(const Ints& shape, int axis);
  std::int64_t lines() const { return outer * inner; }
  std::int64_t position(std::int64_t line, std::int64_t i) const {
    return (line / inner * length + i) * inner + line % inner;
  }

  std::int64_t outer, length, inner;
};

/// Floats are summed as doubles.
class Reduction {
 public:
  Reduction(Reducer reducer, DataType type);
  void add(Number value);
  Number result() const;

 private:
  Reducer reducer_;
  DataType type_;
  bool is_real_;
  Number value_{};
  std::int64_t count_ = 0, best_ = 0;
};

/// Whether `a` is above `b`. A NaN is above every number.
bool is_above(Number a, Number b, DataType type);

}  // namespace pumice::reference
