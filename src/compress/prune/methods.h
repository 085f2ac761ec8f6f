// The two ways to prune. Each edits the rewrite's model, and fills in its report.
#pragma once

#include "compress/rewrite/rewrite.h"
#include "pumice/prune.h"

namespace pumice::pruning {

void prune_to_two_of_four(Rewrite& rewrite, const PruneOptions& options);
void prune_channels(Rewrite& rewrite, const PruneOptions& options);

}  // namespace pumice::pruning
