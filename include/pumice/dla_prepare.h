// Rewriting a model so that more of it stays on a Jetson's DLA. See docs/dla-prepare.md.
#pragma once

#include <string>
#include <vector>

#include "pumice/rewrite.h"

namespace pumice {

struct DlaPrepareOptions {
  /// Rewrites to leave out, by their rule ids.
  std::vector<std::string> skip;
  /// If an output's relative error is above this, nothing is written. 0 is 0.001, or 0.02 for a model that
  /// has 16-bit floats.
  double tolerance = 0;
};

/// Writes an equivalent model for `common.build.target`, which is "orin" unless given.
RewriteReport dla_prepare(const std::string& model_path, const std::string& output_path,
                          const RewriteOptions& common = {}, const DlaPrepareOptions& options = {});

}  // namespace pumice
