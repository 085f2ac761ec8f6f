// The means and covariances of what a layer reads and should write, which are all that a least-squares fit
// needs.
#pragma once

#include "compress/prune/replay.h"

namespace pumice::pruning {

/// Of one group of a layer, over a sample of its output's positions. An input is one tap of one channel.
struct Moments {
  /// Covariances: the inputs with each other, and each target with the inputs.
  Matrix inputs, targets;
  std::vector<float> input_means, target_means;
  std::int64_t positions = 0;
};

/// What the layer should write.
struct Target {
  /// The original's output.
  Series output;
  /// The other input of a residual add, in the original and in the pruned model. With them, the layer also
  /// makes up for the difference.
  Series original_shortcut, pruned_shortcut;
};

/// `channels` are those of the group that the layer still reads. With no target it measures only the inputs.
Moments measure_moments(const WeightLayer& layer, const Recording& recording, const Series& input,
                        const Target* target, std::int64_t group, const Ints& channels, Products& products);

/// Of each channel of a layer's input, over all positions.
struct ChannelStatistics {
  std::vector<float> means, variances;
};
/// By the index of the layer. Those of depthwise layers are empty.
std::vector<ChannelStatistics> measure_channels(const Network& network, const Recording& recording,
                                                const Progress& progress);

/// The outputs of the layers, and the sums that they go into: a Replay's goals.
std::vector<std::string> layer_results(const Network& network);

}  // namespace pumice::pruning
