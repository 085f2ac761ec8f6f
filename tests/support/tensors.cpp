#include "support/tensors.h"

#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "base/text.h"

namespace pumice::test {
namespace {

/// SplitMix64. The standard library's distributions differ between its implementations.
double next_uniform(std::uint64_t& state) {
  state += 0x9e3779b97f4a7c15;
  std::uint64_t bits = state;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return static_cast<double>((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

std::vector<double> doubles_of(const Tensor& tensor) {
  const Tensor wide = tensor.cast(DataType::Float64);
  const auto values = wide.elements<double>();
  return {values.begin(), values.end()};
}

double distance_between(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  if (!std::isfinite(a) || !std::isfinite(b)) return std::numeric_limits<double>::infinity();
  return std::abs(a - b);
}

double sum_of_finite_squares(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::isfinite(value) ? value * value : 0;
  return sum;
}

/// The positions of the elements that are too far apart.
Ints wrong_elements(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  Ints wrong;
  if (!is_float(expected.type())) {
    const int size = size_of(expected.type());
    for (std::int64_t i = 0; i < expected.count(); ++i)
      if (std::memcmp(actual.bytes().data() + i * size, expected.bytes().data() + i * size, size) != 0)
        wrong.push_back(i);
    return wrong;
  }
  const auto got = doubles_of(actual), wanted = doubles_of(expected);
  const double typical = std::sqrt(sum_of_finite_squares(wanted) / static_cast<double>(wanted.size()));
  for (std::int64_t i = 0; i < expected.count(); ++i) {
    const double magnitude = std::isfinite(wanted[i]) ? std::abs(wanted[i]) : 0;
    if (distance_between(got[i], wanted[i]) > tolerance.element * (magnitude + typical) + tolerance.absolute)
      wrong.push_back(i);
  }
  return wrong;
}

std::string list_wrong_elements(const Tensor& actual, const Tensor& expected, const Ints& wrong) {
  constexpr std::size_t kListed = 8;
  const auto got = doubles_of(actual), wanted = doubles_of(expected);
  std::string text;
  for (std::size_t i = 0; i < wrong.size(); ++i) {
    if (i >= kListed && i + 1 < wrong.size()) continue;
    text += fmt::format("\n  {}at {}: {:.9g}, expected {:.9g}", i >= kListed ? "the last, " : "",
                        coordinates_text(wrong[i], expected.shape()), got[wrong[i]], wanted[wrong[i]]);
  }
  return text;
}

}  // namespace

Tensor random_tensor(DataType type, Ints shape, std::uint64_t seed, double low, double high) {
  Tensor values(DataType::Float64, std::move(shape));
  std::uint64_t state = seed * 0xd1342543de82ef95;
  for (double& value : values.elements<double>()) {
    const double uniform = next_uniform(state);
    value = type == DataType::Bool ? 2 * uniform : low + (high - low) * uniform;
    if (!is_float(type)) value = std::floor(value);
  }
  return values.cast(type);
}

Tensor random_tensor(DataType type, Ints shape, std::uint64_t seed) {
  if (is_float(type)) return random_tensor(type, std::move(shape), seed, -1, 1);
  const double low = is_signed_integer(type) ? -50 : 0;
  return random_tensor(type, std::move(shape), seed, low, low + 100);
}

Tensor random_tensor(Ints shape, std::uint64_t seed) {
  return random_tensor(DataType::Float32, std::move(shape), seed);
}

Tensor tensor_of(Ints shape, std::initializer_list<double> values, DataType type) {
  const Bytes bytes = Bytes::copy_of(values.begin(), values.size() * sizeof(double));
  return Tensor(DataType::Float64, std::move(shape), bytes).cast(type);
}

double relative_l2(const Tensor& actual, const Tensor& expected) {
  if (actual.count() != expected.count()) return std::numeric_limits<double>::infinity();
  const auto got = doubles_of(actual), wanted = doubles_of(expected);
  double error = 0;
  for (std::size_t i = 0; i < got.size(); ++i) error += std::pow(distance_between(got[i], wanted[i]), 2);
  return error == 0 ? 0 : std::sqrt(error / sum_of_finite_squares(wanted));
}

testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.type() != expected.type() || actual.shape() != expected.shape())
    return testing::AssertionFailure()
           << fmt::format("the tensor is {} {}, expected {} {}", name_of(actual.type()),
                          shape_text(actual.shape()), name_of(expected.type()), shape_text(expected.shape()));
  const Ints wrong = wrong_elements(actual, expected, tolerance);
  const double error = relative_l2(actual, expected);
  if (wrong.empty() && error <= tolerance.relative_l2) return testing::AssertionSuccess();
  return testing::AssertionFailure() << fmt::format(
             "{} {}: relative L2 error {:.3g} (limit {:.3g}); {} of {} elements are beyond {:.3g}{}",
             name_of(expected.type()), shape_text(expected.shape()), error, tolerance.relative_l2,
             wrong.size(), expected.count(), tolerance.element, list_wrong_elements(actual, expected, wrong));
}

testing::AssertionResult all_close(std::span<const Tensor> actual, std::span<const Tensor> expected,
                                   Tolerance tolerance) {
  if (actual.size() != expected.size())
    return testing::AssertionFailure() << actual.size() << " tensors, expected " << expected.size();
  for (std::size_t i = 0; i < actual.size(); ++i)
    if (const auto result = is_close(actual[i], expected[i], tolerance); !result)
      return testing::AssertionFailure() << "output " << i << ": " << result.message();
  return testing::AssertionSuccess();
}

testing::AssertionResult is_equal(const Tensor& actual, const Tensor& expected) {
  return is_close(actual, expected, Tolerance{});
}

std::string coordinates_text(std::int64_t position, const Ints& shape) {
  std::vector<std::string> coordinates(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    coordinates[axis] = std::to_string(position % shape[axis]);
  return "(" + join(coordinates, ", ") + ")";
}

}  // namespace pumice::test
