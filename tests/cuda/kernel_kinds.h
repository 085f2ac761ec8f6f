// One small graph for each kind of kernel, so that a quick test can reach them all.
#pragma once

#include "cuda/gpu_bench.h"
#include "support/cases.h"

namespace pumice::test {

struct KernelKind {
  Case tested;
  Precision precision;
  bool fuses_most = false;
  std::size_t job = 0, candidate = 0;

  /// With that candidate chosen.
  cuda::Schedule schedule(const cuda::Target& target) const;
};

/// By the precision and by the candidate's label without its sizes.
std::map<std::string, KernelKind> kernel_kinds(const cuda::Target& target);

}  // namespace pumice::test
