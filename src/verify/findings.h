// What was measured at each checkpoint, and the fault that it adds up to.
#pragma once

#include "verify/rounding.h"

namespace pumice::verifying {

struct Finding {
  const Checkpoint* checkpoint = nullptr;
  /// The layers that run its piece, in order, and the one that it is reported under, or -1.
  std::vector<int> layers;
  int layer = -1;
  Rounding rounding;
  Deviation own, total;
  Spread limit;
  /// Where it is not finite, the largest magnitude that the nodes of its piece read.
  double largest_operand = 0;
  Verdict verdict = Verdict::Right;
};

/// Fills in the result's fault and notes. Its layers and outputs must be there.
void diagnose(const Graph& model, const ObservedRun& run, const std::vector<Finding>& findings,
              const VerifyOptions& options, Verification& result);

}  // namespace pumice::verifying
