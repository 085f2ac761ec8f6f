// Float functions without branches or calls, so that loops over them vectorise. The polynomials are minimax
// fits, each within a unit or two in the last place.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

namespace pumice::cpu::vector_math {

inline std::uint32_t bits_of(float x) { return std::bit_cast<std::uint32_t>(x); }
inline float from_bits(std::uint32_t bits) { return std::bit_cast<float>(bits); }

/// The highest power's coefficient comes first.
template <class... Rest>
float polynomial(float x, float sum, Rest... coefficients) {
  ((sum = sum * x + coefficients), ...);
  return sum;
}

/// It keeps a NaN.
inline float clamp(float x, float low, float high) {
  const float raised = low > x ? low : x;
  return high < raised ? high : raised;
}

/// For `low` below zero and `high` above. A NaN becomes one of them. Compilers turn comparisons of floats
/// with constants into branches, and compute what follows once for each; these on the bits stay two
/// instructions.
inline float clamp_bits(float x, float low, float high) {
  const std::int32_t lowered = std::min(std::bit_cast<std::int32_t>(x), std::bit_cast<std::int32_t>(high));
  return from_bits(std::min(static_cast<std::uint32_t>(lowered), bits_of(low)));
}

/// `result`, or a NaN if `x` is one.
inline float keep_nan(float x, float result) {
  return from_bits(bits_of(result) | -static_cast<std::uint32_t>(std::isnan(x)));
}

/// The largest or the least of some floats, or a NaN if one is among them. It compares integers that have the
/// same order, since a compiler may not reorder the comparisons of floats.
template <bool IsLargest>
float extreme_of(const float* values, std::int64_t count) {
  constexpr std::int32_t kMagnitude = 0x7fffffff, kInfinite = 0x7f800000;
  const auto ordered = [](std::int32_t bits) {
    return bits ^ (bits >> 31 & kMagnitude) ^ (IsLargest ? 0 : -1);
  };
  // Loops of a fixed length vectorise without the slow end that a `simd` reduction has.
  constexpr int kWays = 16;
  std::int32_t best = std::numeric_limits<std::int32_t>::min(), magnitude = 0;
  const auto take = [&](float value, std::int32_t& best_so_far, std::int32_t& magnitude_so_far) {
    const auto bits = std::bit_cast<std::int32_t>(value);
    best_so_far = std::max(best_so_far, ordered(bits));
    magnitude_so_far = std::max(magnitude_so_far, bits & kMagnitude);
  };
  std::int64_t done = 0;
  if (count >= kWays) {
    std::array<std::int32_t, kWays> bests{}, magnitudes{};
    bests.fill(best);
    for (; done + kWays <= count; done += kWays) {
#pragma GCC unroll 2
      for (int way = 0; way < kWays; ++way) take(values[done + way], bests[way], magnitudes[way]);
    }
    for (const std::int32_t each : bests) best = std::max(best, each);
    for (const std::int32_t each : magnitudes) magnitude = std::max(magnitude, each);
  }
  for (; done < count; ++done) take(values[done], best, magnitude);
  if (magnitude > kInfinite) return std::numeric_limits<float>::quiet_NaN();
  if (!IsLargest) best = ~best;
  return std::bit_cast<float>(best ^ (best >> 31 & kMagnitude));
}

/// Adding it rounds a small float to an integer, which then lies in the low bits.
constexpr float kRounder = 0x1.8p23F;

/// e^x = mantissa * 2^power.
struct SplitExp {
  float mantissa;
  std::int32_t power;
};

inline SplitExp split_exp(float x) {
  const float shifted = x * 1.44269504F + kRounder, power = shifted - kRounder;
  // The first part of log(2) is short, so that its product is exact.
  const float r = x - power * 0.693359375F + power * 2.12194440e-4F;
  // In pairs, since these loops wait on the latency of their chains rather than on the number of operations.
  const float square = r * r;
  const float tail =
      polynomial(square, 0.00139505237F, 0.00836890824F * r + 0.0416662053F, 0.166665187F * r + 0.5F);
  return {(tail * square + r) + 1, static_cast<std::int32_t>(bits_of(shifted) - bits_of(kRounder))};
}

inline float power_of_two(std::int32_t power) {
  return from_bits((static_cast<std::uint32_t>(power) + 127) << 23);
}

/// It stops falling at e^-86, and so never makes a subnormal, which is slow on many processors. It loses a
/// NaN.
inline float floored_exp(float x) {
  const SplitExp split = split_exp(clamp_bits(x, -86, 89));
  return 2 * split.mantissa * power_of_two(split.power - 1);
}

/// e^x for an x of 0 or less, or 0 where that is next to nothing.
inline float softmax_weight(float x) {
  const SplitExp split = split_exp(x);
  return x < -86 ? 0 : split.mantissa * power_of_two(split.power);
}

inline float exp(float x) {
  const SplitExp split = split_exp(clamp_bits(x, -104, 89));
  const std::int32_t half = split.power >> 1;
  return keep_nan(x, split.mantissa * power_of_two(half) * (x < -104 ? 0 : power_of_two(split.power - half)));
}

/// log((1 + s) / (1 - s)), for |s| up to 1 / 3.
inline float log_ratio(float s) {
  return s * polynomial(s * s, 2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F);
}

inline float log(float x) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const bool is_subnormal = x < 0x1p-126F;
  const std::uint32_t bits = bits_of(x * (is_subnormal ? 0x1p24F : 1));
  const std::int32_t power = static_cast<std::int32_t>(bits - bits_of(0.70710678F)) >> 23;
  const float mantissa = from_bits(bits - (static_cast<std::uint32_t>(power) << 23));
  const float whole = static_cast<float>(power) - (is_subnormal ? 24.0F : 0.0F);
  const float finite = whole * 0.693147181F + log_ratio((mantissa - 1) / (mantissa + 1));
  const float other = x == 0 ? -kInfinity : std::numeric_limits<float>::quiet_NaN();
  const float positive = x < kInfinity ? finite : x;
  return x > 0 ? positive : other;
}

inline float sigmoid(float x) { return keep_nan(x, 1 / (1 + floored_exp(-x))); }
inline float silu(float x) { return x / (1 + floored_exp(-x)); }

inline float softplus(float x) {
  const float small = exp(-std::fabs(x));
  return (x > 0 ? x : 0) + log_ratio(small / (2 + small));
}

inline float tanh(float x) {
  const float square = x * x;
  const float near = x * polynomial(square, -0.00571704451F, 0.0206505868F, -0.0537434979F, 0.133314913F,
                                    -0.333332839F, 1.0F);
  const float far = std::copysign(1 - 2 / (floored_exp(2 * std::fabs(x)) + 1), x);
  return square > 0.39F ? far : near;
}

/// Below this, a double holds what is left of an angle after its half turns.
constexpr float kLargestAngle = 0x1p17F;

/// sin(x + quarter_turns * pi / 2).
inline float shifted_sin(float x, double quarter_turns) {
  constexpr double kWideRounder = 0x1.8p52;
  const double shifted = x * std::numbers::inv_pi + quarter_turns / 2 + kWideRounder;
  const double half_turns = shifted - kWideRounder;
  const auto r = static_cast<float>(x - (half_turns - quarter_turns / 2) * std::numbers::pi);
  const float tail = polynomial(r * r, 1.60590438e-10F, -2.50521084e-8F, 2.75573192e-6F, -1.98412698e-4F,
                                8.33333333e-3F, -0.166666667F);
  const auto is_odd = static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(shifted));
  return from_bits(bits_of(std::copysign(r + r * r * tail * r, r)) ^ is_odd << 31);
}

inline float sin(float x) { return shifted_sin(x, 0); }
inline float cos(float x) { return shifted_sin(x, 1); }

/// The chance that a standard normal variable exceeds x, which is not negative. The error is under 1e-7.
inline float normal_tail(float x) {
  const float exponent =
      polynomial(x, -6.62066317e-07F, 1.15538023e-05F, -5.52083115e-05F, -0.000267121267F, 0.00510816094F,
                 -0.0365228564F, -0.318258483F, -0.797889737F, -0.693147181F);
  const float tail = floored_exp(exponent);
  return x > 7 ? 0 : tail;
}

inline float erf(float x) {
  const float square = x * x;
  const float near = x * polynomial(square, -0.000676109393F, 0.00511598141F, -0.0268354344F, 0.11283393F,
                                    -0.376126199F, 1.12837917F);
  const float far = std::copysign(1 - 2 * normal_tail(std::fabs(x) * 1.41421356F), x);
  return square > 0.5625F ? far : near;
}

inline float gelu(float x) {
  const float tail = normal_tail(std::fabs(x));
  return x * (x < 0 ? tail : 1 - tail);
}

inline float gelu_tanh(float x) { return x / (1 + floored_exp(x * (-1.59576912F - 0.0713548163F * x * x))); }
inline float hard_swish(float x) { return x * ((clamp_bits(x, -3, 3) + 3) * (1.0F / 6)); }

inline std::uint32_t half_bits(float x) {
  const std::uint32_t sign = bits_of(x) >> 16 & 0x8000;
  const float size = std::fabs(x);
  // Adding a half shifts a subnormal's bits to the bottom, and rounds them.
  const std::uint32_t subnormal = bits_of(size + 0.5F) - bits_of(0.5F);
  const std::uint32_t normal = (bits_of(size) - (112U << 23) + 0xfff + (bits_of(size) >> 13 & 1)) >> 13;
  const std::uint32_t finite = size < 0x1p-14F ? subnormal : normal;
  const std::uint32_t beyond = std::isnan(x) ? 0x7e00 : 0x7c00;
  return sign | (size < 0x1p16F ? finite : beyond);
}

inline float from_half_bits(std::uint32_t half) {
  const std::uint32_t size = half & 0x7fff;
  const std::uint32_t subnormal = bits_of(from_bits(bits_of(0.5F) + size) - 0.5F);
  const std::uint32_t normal = (size << 13) + (size >= 0x7c00 ? 224U << 23 : 112U << 23);
  return from_bits((half & 0x8000) << 16 | (size < 0x400 ? subnormal : normal));
}

inline std::uint32_t bfloat_bits(float x) {
  const std::uint32_t rounded = (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16;
  return std::isnan(x) ? 0x7fc0 : rounded;
}

}  // namespace pumice::cpu::vector_math
