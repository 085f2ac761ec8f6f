// Finding the channels that have no effect.
#pragma once

#include "compress/prune/channel_map.h"
#include "pumice/calibrate.h"

namespace pumice::pruning {

/// By atom, whether it stays; and moves what the others still add, a constant, into their readers' biases.
///
/// A channel is dead if its weights show that it hardly varies, or is hardly read, and the samples agree.
/// That a ReLU never fires on them is not enough. With no samples, seeded ones serve.
std::vector<bool> fold_dead_channels(Network& network, const ChannelMap& map, std::int64_t align,
                                     const Samples& samples, const BuildOptions& build);

}  // namespace pumice::pruning
