// A layer may look for small differences in a tensor of large values. No range then suits INT8, and the
// tensor's own histogram cannot show it: that takes the layer's weights, and how much its output varies.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice {

/// A layer that is not INT8 cannot run on such a target at all.
bool has_only_int8(const std::string& target);

class RoundingNoise {
 public:
  /// `model` is as imported, and must outlive this.
  explicit RoundingNoise(const Graph& model);

  /// Each value counts `weight` times.
  void observe(const std::string& name, const Tensor& values, std::int64_t weight);

  /// Takes out the scales whose rounding would drown a layer's output or spoil its fixed weights, and says
  /// why. For a target that has only INT8 they stay, since the layer would otherwise leave it.
  std::vector<Decision> drop_noisy_scales(TensorNumbers& scales, const BuildOptions& build) const;

 private:
  struct ChannelMoments {
    double count = 0, nonzeros = 0, sum = 0, squares = 0;
  };
  /// By the tensor's name, then by the axis of its channels.
  using Moments = std::map<std::string, std::map<int, std::vector<ChannelMoments>>>;

  bool is_watched(const Node& node) const;
  const std::vector<ChannelMoments>& moments_of(const Node& node, ValueId value) const;
  double noise_share(const Node& node, float scale) const;

  const Graph& model_;
  /// With batch norm folded, as the weights will be quantized.
  Graph simplified_;
  Moments moments_;
};

}  // namespace pumice
