#include "verify/deviation.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/float8.h"
#include "ir/scalar_math.h"

namespace pumice::verifying {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The range of a storage, and the most that rounding to it changes a number: absolute + relative * |x|.
struct StorageLimits {
  double low = -kInfinity, high = kInfinity, absolute = 0, relative = 0;

  explicit StorageLimits(const Type& storage) {
    if (storage.element == DataType::Float8) {
      const double scale = storage.quantization ? storage.quantization->scales.front() : 1;
      high = kLargestFloat8 * scale;
      low = -high;
      absolute = scale * kSmallestNormalFloat8 / 16;
      relative = 0x1p-4;
    } else if (const std::optional<Quantization>& quantization = storage.quantization) {
      const double step = quantization->scales.front();
      low = static_cast<double>(scalar_math::lowest(storage.element) - quantization->zero_point) * step;
      high = static_cast<double>(scalar_math::highest(storage.element) - quantization->zero_point) * step;
      absolute = step / 2;
    } else if (storage.element == DataType::Float16) {
      absolute = 0x1p-25;
      relative = 0x1p-11;
    } else if (storage.element == DataType::BFloat16) {
      relative = 0x1p-8;
    } else {
      // Processors may flush denormal results to zero.
      absolute = std::numeric_limits<float>::min();
    }
  }
};

void note_first(Examples& examples, std::int64_t position, double actual, double expected) {
  if (examples.count++ == 0) examples = {1, position, actual, expected};
}

double share(double part, double whole) { return part == 0 ? 0 : whole == 0 ? kInfinity : part / whole; }

template <class Real>
void compare_reals(std::span<const Real> actual, std::span<const Real> expected, const Type& storage,
                   bool overflows, Deviation& found) {
  const StorageLimits limits(storage);
  double norm = 0, count = 0;
  for (const double value : expected) {
    if (!std::isfinite(value)) continue;
    norm += value * value;
    ++count;
    found.largest_expected = std::max(found.largest_expected, std::abs(value));
  }
  const double typical = std::sqrt(share(norm, count));
  double errors = 0, excesses = 0;
  for (std::int64_t i = 0; i < std::ssize(actual); ++i) {
    const double is = actual[i], should = expected[i];
    if (std::isnan(should)) {
      // Codes have no NaN.
      if (!storage.quantization)
        note_first(std::isnan(is) ? found.both_nan : found.wrongly_finite, i, is, should);
      continue;
    }
    const double storable = std::clamp(should, limits.low, limits.high);
    if (storable != should) ++found.clipped;
    if (is == storable && !std::isfinite(should)) continue;
    if (overflows && std::isinf(is) && std::copysign(1.0, is) * should >= kLargestHalf) continue;
    if (!std::isfinite(is) || !std::isfinite(should)) {
      note_first(std::isfinite(is) ? found.wrongly_finite : found.not_finite, i, is, should);
      continue;
    }
    errors += (is - should) * (is - should);
    const double excess = std::abs(is - storable) - limits.absolute - limits.relative * std::abs(should);
    if (excess <= 0) continue;
    excesses += excess * excess;
    if (const double size = share(excess, std::abs(should) + typical); size > found.unexplained.element) {
      found.unexplained.element = size;
      found.worst = {1, i, is, should};
    }
  }
  found.error = std::sqrt(share(errors, norm));
  found.unexplained.whole = std::sqrt(share(excesses, norm));
}

void compare_integers(const Ints& actual, const Ints& expected, Deviation& found) {
  for (std::int64_t i = 0; i < std::ssize(actual); ++i)
    if (actual[i] != expected[i])
      note_first(found.worst, i, static_cast<double>(actual[i]), static_cast<double>(expected[i]));
  found.error = found.unexplained.whole =
      share(static_cast<double>(found.worst.count), static_cast<double>(actual.size()));
}

}  // namespace

double Deviation::strict_error() const {
  return not_finite.count + wrongly_finite.count > 0 ? kInfinity : error;
}

Deviation deviation_of(const Tensor& actual, const Tensor& expected, const Type& storage, bool overflows) {
  Deviation found{.shape = actual.shape(), .expected_shape = expected.shape()};
  if (actual.shape() != expected.shape()) {
    found.error = found.unexplained.whole = kInfinity;
  } else if (expected.type() == DataType::Float32) {
    compare_reals<float>(actual.elements<float>(), expected.elements<float>(), storage, overflows, found);
  } else if (expected.type() == DataType::Float64) {
    compare_reals<double>(actual.elements<double>(), expected.elements<double>(), storage, overflows, found);
  } else {
    compare_integers(to_ints(actual), to_ints(expected), found);
  }
  return found;
}

bool has_nan(const Tensor& values) {
  return is_float(values.type()) &&
         std::ranges::any_of(to_floats(values), [](float x) { return std::isnan(x); });
}

}  // namespace pumice::verifying
