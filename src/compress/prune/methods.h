// The two ways to prune. Each edits a model, and fills in a report.
#pragma once

#include "compress/rewrite/rewrite.h"
#include "pumice/prune.h"

namespace pumice::pruning {

void prune_to_two_of_four(Rewrite& rewrite, const PruneOptions& options);

/// The parts of a Rewrite that removing channels needs. `explain` has no files to make a whole one from.
struct ChannelJob {
  onnx::edit::Model& model;
  const BuildOptions& build;
  Samples samples;
  Device device;
  RewriteReport& report;
};
void prune_channels(const ChannelJob& job, const PruneOptions& options);

}  // namespace pumice::pruning
