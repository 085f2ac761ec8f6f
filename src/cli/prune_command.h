#pragma once

#include "cli/rewrite_flags.h"

namespace pumice::cli {

struct PruneCommand {
  RewriteFlags flags;
  std::string pattern, channels, speedup;
  int align = 0;
  bool tied = false, only_if_faster = false, no_permute = false;
  std::vector<std::string> skip;

  void run() const;
  /// Writes the model, and prints nothing.
  RewriteReport prune_with(RewriteOptions common) const;
};

}  // namespace pumice::cli
