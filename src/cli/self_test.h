// Checks and times a few built-in networks on this machine.
#pragma once

#include "pumice/options.h"

namespace pumice::cli {

struct SelfTestReport {
  std::string text;
  bool has_passed = false;
};

/// With 0 `iterations`, each network is timed for 0.3 s.
SelfTestReport self_test(BuildOptions options, int iterations);

}  // namespace pumice::cli
