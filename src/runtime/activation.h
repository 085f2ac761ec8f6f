// A tensor between layers, read back after a run.
#pragma once

#include <string>

#include "ir/type.h"

namespace pumice {

struct Activation {
  /// As LayerTensor::name.
  std::string name;
  /// Dense and row-major, with its axes in the model's order, and its elements as the device stored them.
  Tensor stored;
  std::optional<Quantization> quantization;

  Type storage() const { return {stored.type(), to_shape(stored.shape()), quantization}; }
  /// The numbers that the stored elements stand for.
  Tensor values() const { return decode(stored, storage()); }
};

/// The model's name for a value, or else "%" and its number.
std::string activation_name(const std::string& name, int value);

/// A dense copy of elements that lie `strides` elements apart.
Tensor dense_copy(const std::byte* first, DataType type, const Ints& sizes, const Ints& strides);

}  // namespace pumice
