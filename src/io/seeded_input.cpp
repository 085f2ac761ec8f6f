#include "io/seeded_input.h"

#include <cmath>
#include <numbers>

namespace pumice::io {
namespace {

/// SplitMix64, since the standard library's distributions differ between its versions.
std::uint64_t next_random_bits(std::uint64_t& state) {
  std::uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// Box and Muller's transform.
float normal_from_bits(std::uint64_t bits) {
  const float radius = static_cast<float>((bits >> 40) + 1) * 0x1p-24f;
  const float turn = static_cast<float>(bits & 0xffffff) * 0x1p-24f;
  return std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi_v<float> * turn);
}

}  // namespace

Tensor seeded_input(DataType type, const Ints& shape, std::uint64_t seed) {
  const Tensor values(is_float(type) ? DataType::Float32 : DataType::UInt8, shape);
  if (is_float(type)) {
    for (float& value : values.elements<float>()) value = normal_from_bits(next_random_bits(seed));
  } else {
    const int shift = type == DataType::UInt8 || type == DataType::Int8 ? 56 : 63;
    for (std::uint8_t& value : values.elements<std::uint8_t>()) value = next_random_bits(seed) >> shift;
  }
  return values.cast(type);
}

}  // namespace pumice::io
