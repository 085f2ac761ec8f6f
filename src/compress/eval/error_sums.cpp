#include "compress/eval/error_sums.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/text.h"

namespace pumice {
namespace {

using IndexSums = ErrorSums::Sums;

/// The values of a part are at least this many times as large as those of the rest.
constexpr double kPartRatio = 6;
/// Beyond this ratio, the rest may be only what rounding has left of zeros.
constexpr double kNoiseRatio = 1e6;
/// Fewer values at an index say little of its scale.
constexpr double kFewestIndexValues = 32;
/// Parts are fields of a record, so they are few, and lie along a short axis.
constexpr std::int64_t kMostLargeIndices = 64, kLongestPartAxis = 2048;
/// Of the mean magnitude to the root mean square. A field is large throughout, whereas a class that a few
/// samples happen to have is large only in those.
constexpr double kLeastEvenness = 0.5;

double scale_of(const IndexSums& sums) { return std::sqrt(sums.squares / std::max(sums.count, 1.0)); }

double relative_error(const IndexSums& sums) {
  return sums.squared_errors == 0 ? 0 : std::sqrt(sums.squared_errors / sums.squares);
}

IndexSums sum_over(const std::vector<IndexSums>& all, std::span<const std::int64_t> indices) {
  IndexSums total;
  for (const std::int64_t index : indices) total.add(all[index]);
  return total;
}

/// The rows and columns of a picture are not fields.
bool may_have_parts(const Ints& shape, int axis) {
  const int rank = static_cast<int>(shape.size());
  if (shape[axis] < 2 || shape[axis] > kLongestPartAxis) return false;
  if (rank < 4 || axis < rank - 2) return true;
  return axis == rank - 1 && shape[1] > 1 && shape[axis] != shape[axis - 1];
}

/// How many of the indices, which come largest first, make a part of their own. It is 0 if none do.
std::int64_t large_part_size(const std::vector<IndexSums>& all, std::span<const std::int64_t> order) {
  std::int64_t best = 0;
  double best_ratio = kPartRatio;
  for (std::int64_t size = 1; size < std::min(std::ssize(order), kMostLargeIndices + 1); ++size) {
    const IndexSums& last = all[order[size - 1]];
    if (last.count < kFewestIndexValues || last.magnitudes / last.count < kLeastEvenness * scale_of(last))
      break;
    const double rest = scale_of(sum_over(all, order.subspan(size)));
    if (!(rest * kNoiseRatio > scale_of(last))) break;
    if (scale_of(last) < best_ratio * rest) continue;
    best = size;
    best_ratio = scale_of(last) / rest;
  }
  return best;
}

std::vector<PartError> parts_along(int axis, const std::vector<IndexSums>& all) {
  Ints order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::int64_t a, std::int64_t b) { return all[a].squares > all[b].squares; });
  std::vector<PartError> parts;
  for (std::span<const std::int64_t> rest = order; !rest.empty();) {
    const std::int64_t size = large_part_size(all, rest);
    if (size == 0 && parts.empty()) break;
    const std::span<const std::int64_t> own = size == 0 ? rest : rest.first(size);
    parts.push_back({axis, {own.begin(), own.end()}, relative_error(sum_over(all, own))});
    std::sort(parts.back().indices.begin(), parts.back().indices.end());
    rest = rest.subspan(own.size());
  }
  return parts;
}

double distance_between(double expected, double actual) {
  if (expected == actual || (std::isnan(expected) && std::isnan(actual))) return 0;
  const double distance = std::abs(actual - expected);
  return std::isfinite(distance) ? distance : std::numeric_limits<double>::infinity();
}

}  // namespace

void ErrorSums::Sums::add(const Sums& other) {
  count += other.count;
  magnitudes += other.magnitudes;
  squares += other.squares;
  squared_errors += other.squared_errors;
}

void ErrorSums::add(const Tensor& expected, const Tensor& actual) {
  const Ints& shape = expected.shape();
  if (shape != actual.shape()) {
    whole_.squared_errors = largest_ = std::numeric_limits<double>::infinity();
    axes_.clear();
    is_first_ = false;
    return;
  }
  for (int axis = 1; is_first_ && axis < expected.rank(); ++axis)
    if (may_have_parts(shape, axis)) axes_[axis].resize(shape[axis]);
  is_first_ = false;
  std::erase_if(axes_, [&](const auto& entry) {
    return entry.first >= expected.rank() || shape[entry.first] != std::ssize(entry.second);
  });
  if (expected.count() == 0) return;

  const std::vector<float> should = to_floats(expected), is = to_floats(actual);
  const std::int64_t width = shape.empty() ? 1 : shape.back();
  const auto columns = axes_.find(expected.rank() - 1);
  for (std::int64_t first = 0; first < expected.count(); first += width) {
    Sums row;
    for (std::int64_t i = 0; i < width; ++i) {
      const double value = should[first + i], distance = distance_between(value, is[first + i]);
      const Sums own = std::isfinite(value) ? Sums{1, std::abs(value), value * value, distance * distance}
                                            : Sums{.squared_errors = distance * distance};
      largest_ = std::max(largest_, distance);
      row.add(own);
      if (columns != axes_.end()) columns->second[i].add(own);
    }
    whole_.add(row);
    for (auto axis = axes_.begin(); axis != columns; ++axis) {
      const std::int64_t stride = element_count(std::span(shape).subspan(axis->first + 1));
      axis->second[first / stride % shape[axis->first]].add(row);
    }
  }
}

OutputError ErrorSums::error() const {
  OutputError error{.relative = relative_error(whole_), .largest = largest_};
  for (const auto& [axis, sums] : axes_) {
    std::vector<PartError> parts = parts_along(axis, sums);
    if (parts.empty()) continue;
    const double worst = std::ranges::max(parts, {}, &PartError::relative).relative;
    if (!error.parts.empty() && worst <= error.relative) continue;
    error.relative = worst;
    error.parts = std::move(parts);
  }
  return error;
}

double worst_part_error(const Tensor& expected, const Tensor& actual) {
  if (!is_float(expected.type())) return 0;
  ErrorSums sums;
  sums.add(expected, actual);
  const OutputError error = sums.error();
  return error.parts.empty() ? 0 : error.relative;
}

std::string indices_text(const Ints& indices) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < indices.size(); first = ++last) {
    while (last + 1 < indices.size() && indices[last + 1] == indices[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(indices[first])
                                 : fmt::format("{}-{}", indices[first], indices[last]));
  }
  return join(runs, ", ");
}

}  // namespace pumice
