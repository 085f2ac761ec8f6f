// NVDLA's arithmetic. Its floats are not IEEE's: nothing is infinite, only halves are subnormal, and a NaN
// keeps its sign and its payload, which lies in the low ten bits at every width.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace pumice::nvdla::sim {

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

constexpr std::int64_t saturate(std::int64_t x, int bits) {
  const std::int64_t most = (std::int64_t{1} << (bits - 1)) - 1;
  return x > most ? most : x < -most - 1 ? -most - 1 : x;
}

/// The low bits, read as a signed number.
constexpr std::int64_t wrap(std::int64_t x, int bits) { return x << (64 - bits) >> (64 - bits); }

/// x / 2^shift, rounded half away from zero. The shift is at most 63.
constexpr std::int64_t round_shift(std::int64_t x, std::int64_t shift) {
  const auto magnitude = static_cast<std::uint64_t>(x < 0 ? -x : x);
  const auto rounded = static_cast<std::int64_t>((magnitude + (std::uint64_t{1} << shift >> 1)) >> shift);
  return x < 0 ? -rounded : rounded;
}

constexpr std::uint32_t kSignBit = 0x80000000, kInfinityBits = 0x7f800000;
constexpr float kLargestFloat = std::numeric_limits<float>::max(), kLargestFp17 = 4292870144.0F;

constexpr std::uint32_t bits_of(float x) { return std::bit_cast<std::uint32_t>(x); }
constexpr float float_of(std::uint32_t bits) { return std::bit_cast<float>(bits); }
constexpr bool is_nan(float x) { return (bits_of(x) & ~kSignBit) > kInfinityBits; }
constexpr bool is_negative(float x) { return bits_of(x) >= kSignBit; }
constexpr bool is_half_nan(std::uint16_t bits) { return (bits & 0x7fff) > 0x7c00; }

/// Infinity becomes `largest`.
constexpr float from_half(std::uint16_t half, float largest = kLargestFloat) {
  const std::uint32_t rest = half & 0x7fff;
  const std::uint32_t magnitude = rest > 0x7c00    ? kInfinityBits | (rest & 0x3ff)
                                  : rest == 0x7c00 ? bits_of(largest)
                                  : rest >= 0x400
                                      ? (rest << 13) + (112 << 23)
                                      : bits_of(static_cast<float>(static_cast<int>(rest)) * 0x1p-24F);
  return float_of(magnitude | (half & 0x8000U) << 16);
}

/// To nearest even, stopping at 65504.
constexpr std::uint16_t to_half(float x) {
  const std::uint32_t rest = bits_of(x) & ~kSignBit;
  const std::uint32_t normal = (rest - (112 << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
  // Adding a half leaves the float's last place worth 2^-24.
  const std::uint32_t subnormal = bits_of(float_of(rest) + 0.5F) - bits_of(0.5F);
  const std::uint32_t magnitude = rest > kInfinityBits       ? 0x7c00 | (rest & 0x3ff)
                                  : rest < bits_of(0x1p-14F) ? subnormal
                                                             : std::min(normal, 0x7bffU);
  return static_cast<std::uint16_t>(magnitude | (bits_of(x) & kSignBit) >> 16);
}

constexpr float or_nan(float a, float b, float result) { return is_nan(a) ? a : is_nan(b) ? b : result; }

constexpr float limit(float x, float least, float largest) {
  const std::uint32_t rest = bits_of(x) & ~kSignBit;
  return float_of((bits_of(x) & kSignBit) | (rest < bits_of(least) ? 0 : std::min(rest, bits_of(largest))));
}

/// A sum that cancels takes the sign of `a`.
constexpr float add32(float a, float b) {
  const float sum = a + b == 0 ? float_of(bits_of(a) & kSignBit) : a + b;
  return or_nan(a, b, limit(sum, 0x1p-126F, kLargestFloat));
}
constexpr float subtract32(float a, float b) { return add32(a, float_of(bits_of(b) ^ kSignBit)); }
constexpr float multiply32(float a, float b) { return or_nan(a, b, limit(a * b, 0x1p-126F, kLargestFloat)); }

/// An order in which -0 is less than +0.
constexpr std::int32_t rank(float x) {
  return static_cast<std::int32_t>(is_negative(x) ? bits_of(x) ^ ~kSignBit : bits_of(x));
}
constexpr float max32(float a, float b) { return or_nan(a, b, rank(a) > rank(b) ? a : b); }
constexpr float min32(float a, float b) { return or_nan(a, b, rank(a) > rank(b) ? b : a); }

/// fp17 has a half's ten bits of fraction and six of exponent. Its values are held in floats.
constexpr float round17(double x) {
  constexpr std::uint64_t kDropped = (std::uint64_t{1} << 42) - 1;
  const auto bits = std::bit_cast<std::uint64_t>(x);
  const auto rounded = std::bit_cast<double>((bits + kDropped / 2 + (bits >> 42 & 1)) & ~kDropped);
  return limit(static_cast<float>(std::clamp<double>(rounded, -kLargestFp17, kLargestFp17)), 0x1p-30F,
               kLargestFp17);
}
constexpr float to_fp17(float x) { return is_nan(x) ? x : round17(x); }
constexpr float half_to_fp17(std::uint16_t half) { return from_half(half, kLargestFp17); }
constexpr float add17(float a, float b) { return to_fp17(add32(a, b)); }
constexpr float multiply17(float a, float b) { return to_fp17(multiply32(a, b)); }

}  // namespace pumice::nvdla::sim
