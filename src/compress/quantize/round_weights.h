// Rounding a layer's weights so that their errors cancel on the data that the layer gets.
#pragma once

#include "compress/prune/fit.h"

namespace pumice::qdq {

/// The values that a weight may take: a step times a whole number from `least` to `least + span`.
struct WeightGrid {
  /// Each has a row for each filter, and a column for each run of `block` of its weights.
  pruning::Matrix steps, least;
  std::int64_t block = 1;
  float span = 0;
  /// So that a 2:4 pattern holds.
  bool keeps_zeros = false;
  /// The step is multiplied by an FP8 number instead.
  bool is_float = false;

  /// The nearest, for weight `j` of filter `k`.
  float rounded(float weight, std::int64_t k, std::int64_t j) const;
};

/// It needs only the moments of the inputs. The bias takes up the mean error, unless it is empty.
pruning::Fit round_weights(pruning::Moments moments, pruning::Fit exact, const WeightGrid& grid,
                           pruning::Products& products);

}  // namespace pumice::qdq
