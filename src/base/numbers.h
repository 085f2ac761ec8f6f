#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pumice/tensor.h"

namespace pumice {

using Ints = std::vector<std::int64_t>;

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t step) { return ceil_div(a, step) * step; }
/// The product. A negative size or an overflow is an error of bad input.
std::int64_t element_count(std::span<const std::int64_t> shape);
/// Of an even number of samples, it is the mean of the middle two. There must be a sample.
double median_of(std::vector<double> samples);

bool is_float(DataType type);
bool is_signed_integer(DataType type);
bool is_unsigned_integer(DataType type);

// Narrowing rounds to nearest, ties to even.
std::uint16_t float_to_half(float value);
float half_to_float(std::uint16_t bits);
std::uint16_t float_to_bfloat(float value);
float bfloat_to_float(std::uint16_t bits);

// From and to tensors of any element type.
std::vector<float> to_floats(const Tensor& tensor);
Ints to_ints(const Tensor& tensor);
Tensor float_tensor(Ints shape, std::span<const float> values);
Tensor int64_tensor(Ints shape, std::span<const std::int64_t> values);

}  // namespace pumice
