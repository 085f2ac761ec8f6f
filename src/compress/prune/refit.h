// Pruning the layers in turn, each refitted so that from what the pruned layers before it give, it writes
// what the original did.
#pragma once

#include "compress/prune/replay.h"
#include "pumice/rewrite.h"

namespace pumice::pruning {

struct LayerCut {
  bool two_of_four = false;
  /// For each channel of its input, whether it may still read it. Empty if it may read all.
  std::vector<bool> reads;
  /// It stays as it is, even though its input changes.
  bool is_frozen = false;
};

/// There is a cut for each of the network's layers. Every shape stays: a channel that is cut gets zero
/// weights.
void cut_and_refit(Network& network, const Recording& recording, const std::vector<LayerCut>& cuts,
                   const Progress& progress, RewriteReport& report);

/// With no samples: the two largest of each four weights stay, as they are.
LayerValues cut_by_magnitude(Network& network, const WeightLayer& layer, const LayerCut& cut);

}  // namespace pumice::pruning
