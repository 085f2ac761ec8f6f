// Where a ReLU drops the original's output, any output that it drops too is as good. So the targets there
// move to the nearest such output, and the next fit spends its weights on the rest.
#pragma once

#include "compress/prune/moments.h"

namespace pumice::pruning {

class MovingTargets {
 public:
  /// The moments must outlive it, and have gated positions.
  MovingTargets(Moments& moments, Products& products)
      : moments_(moments), products_(products), first_(moments.targets), first_means_(moments.target_means) {}

  /// Moves the moments' targets for the outputs of these weights, with the bias that suits them.
  void follow(const Matrix& weights);

 private:
  Moments& moments_;
  Products& products_;
  Matrix first_;
  std::vector<float> first_means_;
};

}  // namespace pumice::pruning
