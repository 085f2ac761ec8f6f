// What rounding can explain. A layer's error is first held to a tight limit for its precision. One that is
// beyond it may only be ill-conditioned, so its piece is computed again, with that precision's rounding put
// in, to see how far that moves the result.
#pragma once

#include "verify/cut_model.h"
#include "verify/deviation.h"

namespace pumice::verifying {

/// The coarsest rounding within a piece.
struct Rounding {
  /// Of a float's significand. FP32 counts as a few less than it has, for its long sums.
  int bits = kSingleBits;
  /// The factors of its products are INT8. With `codes_throughout`, so is every tensor that has a scale.
  bool int8_products = false, codes_throughout = false;
  /// It has a Loop or an If, within which errors add up unseen.
  bool has_subgraph = false;

  static constexpr int kSingleBits = 20, kHalfBits = 11, kBFloatBits = 8;

  Spread first_limit() const;
};

/// `layers` are those that run the checkpoint's piece.
Rounding rounding_of(const CutModel& model, const Checkpoint& checkpoint,
                     std::span<const Layer* const> layers, const BuildOptions& options);

/// The limit for `error`, which is raised as far as simulated rounding bears out, or until it holds.
Spread explained_limit(const CutModel& model, const Checkpoint& checkpoint, const Rounding& rounding,
                       const TensorNumbers& scales, const Tensor& expected, const Spread& error);

/// The largest finite magnitude that the piece's nodes read.
double largest_operand(const CutModel& model, const Checkpoint& checkpoint);

}  // namespace pumice::verifying
