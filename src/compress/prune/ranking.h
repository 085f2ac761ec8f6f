// The order in which each class's atoms should go.
#pragma once

#include "compress/prune/channel_map.h"
#include "compress/prune/replay.h"

namespace pumice::pruning {

struct Ranking {
  /// For each class of a family: the first to go comes first.
  std::vector<Atoms> orders;
  /// `losses[n]` is the cost of the first n of each: the squared errors of the layers that read them, each
  /// relative to that layer's output.
  std::vector<double> losses;
};

/// For each family, `counts[family]` atoms of each class. With a recording, an atom costs what a refit cannot
/// make up for; without, what the weights alone suggest.
std::vector<Ranking> rank_channels(const Network& network, const ChannelMap& map, const Ints& counts,
                                   const Recording* recording, const Progress& progress);

}  // namespace pumice::pruning
