// Pruning an ONNX file, with no labels and no training. See docs/pruning.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pumice/rewrite.h"

namespace pumice {

/// Exactly one of `two_of_four`, `channels`, `dead_channels` and `speedup` says what is removed.
struct PruneOptions {
  /// Two of each four weights along the input channels.
  bool two_of_four = false;
  /// This share of each layer's channels: above 0 and below 1.
  std::optional<double> channels;
  /// The channels that have no effect.
  bool dead_channels = false;
  /// Enough channels that the model is estimated to be this many times as fast on the target.
  std::optional<double> speedup;

  /// For 2:4: a layer stays dense unless the target would run it faster sparse.
  bool only_if_faster = false;
  /// For 2:4: reorder channels first, so that more of the weight survives. The function stays the same.
  bool permute = true;

  /// Channels that a residual add ties together may go too.
  bool tied = false;
  /// Widths come out as multiples of this. 0 is what the target and the precision like; but dead channels all
  /// go, unless a target, or a precision other than FP32, is named.
  std::int64_t align = 0;

  /// Nodes that are neither pruned nor refitted, by names in which `*` stands for any text.
  std::vector<std::string> skip;
};

/// Writes the pruned model. With `common.data`, what to remove is chosen by its effect on each layer's
/// output, and what is left is refitted to the original's outputs. Without, the weights' magnitudes decide.
RewriteReport prune(const std::string& model_path, const std::string& output_path,
                    const RewriteOptions& common, const PruneOptions& options);

}  // namespace pumice
