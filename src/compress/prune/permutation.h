// Reordering channels so that weights which matter share their runs of four with weights which do not.
#pragma once

#include "compress/prune/channel_map.h"
#include "compress/prune/moments.h"

namespace pumice::pruning {

struct Permutation {
  /// For permute_channels().
  Atoms source;
  /// The share of the layers' saliency that 2:4 would remove, on average.
  double loss_before = 0, loss_after = 0;
};

/// `is_pruned` and `statistics` go by the index of the layer. Without statistics, all channels count as
/// alike.
Permutation find_permutation(const Network& network, const ChannelMap& map,
                             const std::vector<bool>& is_pruned,
                             const std::vector<ChannelStatistics>& statistics, const Progress& progress);

}  // namespace pumice::pruning
