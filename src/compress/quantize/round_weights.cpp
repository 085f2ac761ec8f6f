// Inputs are taken in turn, and the weights that are still free make up for each rounding error (GPTQ:
// Frantar et al., 2023). With H = L L', the loss is the sum of the squares of (W - Q) L, of which column j
// depends only on the inputs from j on. So they are taken from the last, where the largest inputs are put.
#include "compress/quantize/round_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compress/rewrite/codes.h"

namespace pumice::qdq {

float WeightGrid::rounded(float weight, std::int64_t k, std::int64_t j) const {
  const float step = steps[k][j / block], low = least[k][j / block];
  if (is_float) return kFp8Codes.nearest(weight / step) * step;
  return std::clamp(std::nearbyint(weight / step), low, low + span) * step;
}

pruning::Fit round_weights(pruning::Moments moments, pruning::Fit exact, const WeightGrid& grid,
                           pruning::Products& products) {
  using pruning::Matrix;
  constexpr std::int64_t kPanelInputs = 64;
  if (exact.bias.empty()) restore_means(moments);
  const pruning::ScaledInputs inputs(std::move(moments.inputs), moments.positions);
  Matrix& weights = exact.weights;
  Ints order = pruning::counting(weights.columns);
  std::ranges::stable_sort(order, {}, [&](std::int64_t j) { return inputs.scales[j]; });
  const Matrix upper = cholesky(inputs.covariances.picked(order, order)).transposed();

  // These are for the scaled inputs, in `order`. Those of the panels that are not yet done are zero.
  Matrix errors(weights.rows, weights.columns);
  for (std::int64_t end = weights.columns; end > 0; end -= kPanelInputs) {
    const std::int64_t first = std::max<std::int64_t>(end - kPanelInputs, 0);
    const Matrix carried = end == weights.columns
                               ? Matrix(weights.rows, end - first)
                               : products.multiply(errors, pruning::transpose({upper, first, end - first}));
    for (std::int64_t k = 0; k < weights.rows; ++k) {
      for (std::int64_t place = end - 1; place >= first; --place) {
        const std::int64_t j = order[place];
        float& weight = weights[k][j];
        if (grid.keeps_zeros && weight == 0) continue;
        const float owed = std::inner_product(errors[k] + place + 1, errors[k] + end,
                                              upper[place] + place + 1, carried[k][place - first]);
        const float rounded = grid.rounded(weight + owed / upper[place][place] / inputs.scales[j], k, j);
        errors[k][place] = (weight - rounded) * inputs.scales[j];
        if (!exact.bias.empty()) exact.bias[k] += (weight - rounded) * moments.input_means[j];
        weight = rounded;
      }
    }
  }
  return exact;
}

}  // namespace pumice::qdq
