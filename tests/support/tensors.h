// Making and comparing tensors in tests.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <span>

#include "base/numbers.h"

namespace pumice::test {

/// Uniform in [low, high), and the same on every machine. Integers are rounded down; a Bool is a coin toss.
Tensor random_tensor(DataType type, Ints shape, std::uint64_t seed, double low, double high);
/// Floats in [-1, 1), signed integers in [-50, 50) and unsigned ones in [0, 100).
Tensor random_tensor(DataType type, Ints shape, std::uint64_t seed = 1);
/// Float32 in [-1, 1).
Tensor random_tensor(Ints shape, std::uint64_t seed = 1);

/// The values, cast to `type`.
Tensor tensor_of(Ints shape, std::initializer_list<double> values, DataType type = DataType::Float32);

/// |actual - expected| / |expected|. Equal infinities and two NaNs agree; any other pair with one is
/// infinitely wrong.
double relative_l2(const Tensor& actual, const Tensor& expected);

/// The default is exact equality.
struct Tolerance {
  double relative_l2 = 0;
  /// For each element, as a share of its expected magnitude plus the expected tensor's root mean square.
  double element = 0;
  /// Allowed to each element besides: one step of a quantized result, say.
  double absolute = 0;
};

/// Compares type, shape and values. Integers and Bools must be equal, whatever the tolerance.
///
///   EXPECT_TRUE(is_close(actual, expected));
testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected,
                                  Tolerance tolerance = {1e-5, 1e-4});
testing::AssertionResult all_close(std::span<const Tensor> actual, std::span<const Tensor> expected,
                                   Tolerance tolerance = {1e-5, 1e-4});
testing::AssertionResult is_equal(const Tensor& actual, const Tensor& expected);

/// "(0, 2, 5)" for a row-major position.
std::string coordinates_text(std::int64_t position, const Ints& shape);

}  // namespace pumice::test
