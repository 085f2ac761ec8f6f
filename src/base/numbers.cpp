#include "base/numbers.h"

#include <algorithm>
#include <bit>

#include "base/errors.h"
#include "base/text.h"

namespace pumice {

std::int64_t element_count(std::span<const std::int64_t> shape) {
  std::int64_t count = 1;
  bool overflows = false;
  for (const std::int64_t size : shape) {
    if (size < 0)
      bad_input("size-negative", "the shape " + shape_text(shape) + " has a negative size",
                "check the shapes");
    overflows |= __builtin_mul_overflow(count, size, &count);
  }
  if (!overflows) return count;
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  bad_input("size-overflow", "the shape " + shape_text(shape) + " has more elements than 64 bits can count",
            "check the shapes");
}

double median_of(std::vector<double> samples) {
  ensure(!samples.empty(), "a median needs a sample");
  std::sort(samples.begin(), samples.end());
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

std::uint16_t float_to_half(float value) {
  constexpr std::uint32_t kInfinity = 0x7f800000, kTwoTo16 = 0x47800000, kSmallestNormal = 0x38800000;
  constexpr std::uint32_t kBiasDifference = (127 - 15) << 23;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = (bits >> 16) & 0x8000, magnitude = bits & 0x7fffffff;
  if (magnitude >= kTwoTo16) return sign | (magnitude > kInfinity ? 0x7e00 : 0x7c00);
  // The last bit of 0.5f is worth 2^-24, a subnormal half's step, so the addition does the rounding.
  const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) -
                                  std::bit_cast<std::uint32_t>(0.5f);
  const std::uint32_t normal = (magnitude - kBiasDifference + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  return sign | (magnitude < kSmallestNormal ? subnormal : normal);
}

float half_to_float(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16, magnitude = bits & 0x7fffU;
  std::uint32_t wide = (magnitude << 13) + ((127 - 15) << 23);
  if (magnitude >= 0x7c00) wide |= 0x7f800000;
  if (magnitude < 0x0400) wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  return std::bit_cast<float>(sign | wide);
}

std::uint16_t float_to_bfloat(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return is_nan ? (bits >> 16) | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

float bfloat_to_float(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

std::vector<float> to_floats(const Tensor& tensor) {
  const Tensor floats = tensor.cast(DataType::Float32);
  const auto values = floats.elements<float>();
  return {values.begin(), values.end()};
}

Ints to_ints(const Tensor& tensor) {
  const Tensor integers = tensor.cast(DataType::Int64);
  const auto values = integers.elements<std::int64_t>();
  return {values.begin(), values.end()};
}

Tensor float_tensor(Ints shape, std::span<const float> values) {
  return {DataType::Float32, std::move(shape), Bytes::copy_of(values.data(), values.size_bytes())};
}

Tensor int64_tensor(Ints shape, std::span<const std::int64_t> values) {
  return {DataType::Int64, std::move(shape), Bytes::copy_of(values.data(), values.size_bytes())};
}

}  // namespace pumice
