#include "compress/prune/fit.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace pumice::pruning {
namespace {

float dot(const float* a, const float* b, std::int64_t count) {
  return static_cast<float>(std::inner_product(a, a + count, b, 0.0));
}

/// The weights that meet the limits, for scaled inputs.
class Feasible {
 public:
  Feasible(const FitLimits& limits, const std::vector<float>& scales) : limits_(limits), scales_(scales) {}

  /// To the nearest. True if that changes a weight that stays.
  bool project(Matrix& weights) const {
    if (limits_.two_of_four) keep_two_of_four(weights.values);
    bool clipped = false;
    for (std::size_t k = 0; k < limits_.ranges.size(); ++k) {
      float* row = weights[static_cast<std::int64_t>(k)];
      for (std::int64_t j = 0; j < weights.columns; ++j) {
        const float kept =
            std::clamp(row[j], limits_.ranges[k].first * scales_[j], limits_.ranges[k].second * scales_[j]);
        clipped = clipped || kept != row[j];
        row[j] = kept;
      }
    }
    return clipped;
  }

 private:
  const FitLimits& limits_;
  const std::vector<float>& scales_;
};

// Minimises W H W' - 2 W B' by ADMM (Boyd et al., 2011): free weights and feasible ones take turns, and a
// penalty draws them together. While it is low the mask changes freely, with the other weights making up for
// those that go; as it rises the mask settles.
Matrix fit_within_limits(Matrix h, const Matrix& b, Matrix feasible, const Feasible& limits,
                         Products& products) {
  constexpr double kFirstPenalty = 0.1, kLastPenalty = 2;
  // Each stage costs an inverse.
  const int stages = h.rows <= 1200 ? 10 : 5, steps = 5;
  Matrix dual(b.rows, b.columns), right(b.rows, b.columns);
  float penalty = 0;
  for (int stage = 0; stage < stages; ++stage) {
    const auto next =
        static_cast<float>(kFirstPenalty * std::pow(kLastPenalty / kFirstPenalty, stage / (stages - 1.0)));
    for (std::int64_t i = 0; i < h.rows; ++i) h[i][i] += next - penalty;
    for (float& value : dual.values) value *= penalty / next;
    penalty = next;
    const Matrix inverse = products.inverse(h);
    for (int step = 0; step < steps; ++step) {
      for (std::size_t i = 0; i < b.values.size(); ++i)
        right.values[i] = b.values[i] + penalty * (feasible.values[i] - dual.values[i]);
      dual.add(products.multiply(right, inverse), 1);
      feasible.values = dual.values;
      limits.project(feasible);
      dual.add(feasible, -1);
    }
  }
  return feasible;
}

// Least squares shrinks a filter's output by as much as it fails to explain. Over many layers that would
// silence the few strong responses that pass a ReLU, so each filter gets its old variance back.
void restore_variances(Matrix& weights, const Matrix& original, const Matrix& covariances,
                       Products& products) {
  constexpr float kMostGain = 1.5;
  const Matrix before = products.multiply(original, covariances),
               after = products.multiply(weights, covariances);
  for (std::int64_t k = 0; k < weights.rows; ++k) {
    const float wanted = dot(before[k], original[k], weights.columns),
                left = dot(after[k], weights[k], weights.columns);
    const float gain = left > 0 && wanted > left ? std::min(std::sqrt(wanted / left), kMostGain) : 1;
    for (float& weight : std::span(weights[k], weights.columns)) weight *= gain;
  }
}

}  // namespace

void restore_means(Moments& moments) {
  const std::vector<float>& means = moments.input_means;
  for (std::int64_t i = 0; i < moments.inputs.rows; ++i)
    for (std::int64_t j = 0; j < moments.inputs.columns; ++j) moments.inputs[i][j] += means[i] * means[j];
  for (std::int64_t k = 0; k < moments.targets.rows; ++k)
    for (std::int64_t j = 0; j < moments.targets.columns; ++j)
      moments.targets[k][j] += moments.target_means[k] * means[j];
}

ScaledInputs::ScaledInputs(Matrix true_covariances, std::int64_t positions)
    : covariances(std::move(true_covariances)) {
  const std::int64_t count = covariances.rows;
  double total = 0;
  for (std::int64_t i = 0; i < count; ++i) total += std::max(covariances[i][i], 0.0f);
  // An input that is nearly silent on the samples must not be trusted with a huge weight.
  const auto floor = static_cast<float>(total > 1e-25 ? 0.01 * total / static_cast<double>(count) : 1);
  for (std::int64_t i = 0; i < count; ++i)
    scales.push_back(std::sqrt(std::max(covariances[i][i], 0.0f) + floor));
  damping =
      0.002f + 0.25f * static_cast<float>(count) / static_cast<float>(std::max<std::int64_t>(positions, 1));
  for (std::int64_t i = 0; i < count; ++i) {
    for (std::int64_t j = 0; j < count; ++j) covariances[i][j] /= scales[i] * scales[j];
    covariances[i][i] += damping;
  }
}

Matrix ScaledInputs::scaled(Matrix weights) const {
  for (std::int64_t k = 0; k < weights.rows; ++k)
    for (std::int64_t j = 0; j < weights.columns; ++j) weights[k][j] *= scales[j];
  return weights;
}

Matrix ScaledInputs::unscaled(Matrix weights) const {
  for (std::int64_t k = 0; k < weights.rows; ++k)
    for (std::int64_t j = 0; j < weights.columns; ++j) weights[k][j] /= scales[j];
  return weights;
}

Fit fit_weights(Moments moments, const Matrix& original, const FitLimits& limits, Products& products) {
  if (!limits.has_bias) restore_means(moments);
  const ScaledInputs inputs(std::move(moments.inputs), moments.positions);
  const Matrix start = inputs.scaled(original);
  Matrix right = inputs.unscaled(std::move(moments.targets));
  right.add(start, inputs.damping);

  const Feasible feasible(limits, inputs.scales);
  Fit fit{limits.two_of_four ? start : divided(right, inputs.covariances)};
  if (limits.two_of_four || feasible.project(fit.weights))
    fit.weights = fit_within_limits(inputs.covariances, right, std::move(fit.weights), feasible, products);
  if (limits.two_of_four) {
    restore_variances(fit.weights, start, inputs.covariances, products);
    feasible.project(fit.weights);
  }
  fit.weights = inputs.unscaled(std::move(fit.weights));
  for (std::int64_t k = 0; k < fit.weights.rows && limits.has_bias; ++k)
    fit.bias.push_back(moments.target_means[k] -
                       dot(moments.input_means.data(), fit.weights[k], original.columns));
  return fit;
}

void keep_two_of_four(std::span<float> values) {
  for (std::size_t first = 0; first < values.size(); first += 4) {
    float* run = &values[first];
    const float a = std::fabs(run[0]), b = std::fabs(run[1]), c = std::fabs(run[2]), d = std::fabs(run[3]);
    // Of equals, the first stays. There are no branches, since none could be predicted.
    const int ab = a < b, ac = a < c, ad = a < d, bc = b < c, bd = b < d, cd = c < d;
    const std::array<int, 4> larger{ab + ac + ad, 1 - ab + bc + bd, 2 - ac - bc + cd, 3 - ad - bd - cd};
    for (int i = 0; i < 4; ++i) run[i] = std::array{run[i], 0.0f}[larger[i] / 2];
  }
}

}  // namespace pumice::pruning
