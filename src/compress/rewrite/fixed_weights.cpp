#include "compress/rewrite/fixed_weights.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/numbers.h"
#include "reference/elements.h"

namespace pumice {
namespace {

constexpr std::size_t kMostFixedMagnitudes = 4;
/// Shorter runs of learnt weights may have such a form by chance.
constexpr std::size_t kShortestRamp = 8, kShortestPeak = 16;

std::vector<float> filter_at(const Tensor& weights, int filter_axis, std::int64_t filter) {
  const reference::AxisSplit split(weights.shape(), filter_axis);
  std::vector<float> own;
  for (std::int64_t outer = 0; outer < split.outer; ++outer)
    for (const float weight :
         weights.elements<float>().subspan((outer * split.length + filter) * split.inner, split.inner))
      own.push_back(weight);
  return own;
}

template <class Test>
bool holds_for_each_filter(const Tensor& weights, int filter_axis, Test test) {
  for (std::int64_t filter = 0; filter < weights.shape()[filter_axis]; ++filter)
    if (!test(filter_at(weights, filter_axis, filter))) return false;
  return true;
}

/// Those other than zero, up to one more than fixed weights have.
std::size_t count_magnitudes(std::span<const float> weights) {
  std::set<float> magnitudes;
  for (std::size_t i = 0; i < weights.size() && magnitudes.size() <= kMostFixedMagnitudes; ++i)
    if (std::fabs(weights[i]) > 0) magnitudes.insert(std::fabs(weights[i]));
  return magnitudes.size();
}

bool is_ramp_or_peak(const std::vector<float>& filter) {
  int turns = 0;
  float last_step = 0;
  for (std::size_t i = 1; i < filter.size(); ++i) {
    const float step = filter[i] - filter[i - 1];
    if (step * last_step < 0) ++turns;
    if (step != 0) last_step = step;
  }
  return filter.size() >= (turns == 0 ? kShortestRamp : kShortestPeak) && turns <= 1;
}

/// In a sampled sine, the sum of each value's two neighbours is one fixed multiple of that value.
bool is_sinusoid(const std::vector<float>& filter) {
  double middles = 0, sides = 0, both = 0;
  for (std::size_t i = 1; i + 1 < filter.size(); ++i) {
    const double middle = filter[i], side = filter[i - 1] + filter[i + 1];
    middles += middle * middle;
    sides += side * side;
    both += middle * side;
  }
  // A basis may have a filter that only rounding keeps from zero.
  return filter.size() >= kShortestRamp &&
         (middles < 1e-10 || sides - both * both / middles < 1e-5 * middles);
}

}  // namespace

std::optional<std::string> why_not_learnt(const Tensor& weights, int filter_axis) {
  const std::size_t magnitudes = count_magnitudes(weights.elements<float>());
  if (magnitudes == 0) return std::nullopt;
  const std::string lead = "its weights were not learnt: ";
  if (magnitudes <= kMostFixedMagnitudes && weights.count() >= static_cast<std::int64_t>(2 * magnitudes + 2))
    return fmt::format("{}they have only {} magnitude{} other than zero", lead, magnitudes,
                       magnitudes == 1 ? "" : "s");
  if (holds_for_each_filter(weights, filter_axis, is_ramp_or_peak))
    return lead + "those of each filter rise or fall in order, as bins do";
  if (holds_for_each_filter(weights, filter_axis, is_sinusoid)) return lead + "each filter is a sinusoid";
  return std::nullopt;
}

std::optional<std::string> why_not_rounded(const Tensor& weights, int filter_axis, const Codes& codes) {
  const auto is_exact = [&](const std::vector<float>& filter) {
    float step = 0;
    for (const float weight : filter) step = std::max(step, std::fabs(weight) / codes.largest);
    return step == 0 || std::ranges::all_of(filter, [&](float weight) {
             return std::fabs(weight / step - codes.nearest(weight / step)) < 1e-3f;
           });
  };
  std::optional<std::string> why = why_not_learnt(weights, filter_axis);
  return why && !holds_for_each_filter(weights, filter_axis, is_exact) ? why : std::nullopt;
}

}  // namespace pumice
