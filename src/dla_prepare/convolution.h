// A 2-D convolution with constant weights, as plain numbers.
#pragma once

#include "dla_prepare/preparation.h"
#include "targets/dla/buffer.h"

namespace pumice::prepare {

constexpr std::int64_t kWidestFilter = 32, kLongestStride = 8, kWidestPool = 8;
/// Of a convolution that a rewrite makes up.
constexpr std::int64_t kMostMadeWeights = 1 << 24;

/// Where the window stands: of a convolution or a pool.
struct Sliding {
  Ints strides{1, 1}, dilations{1, 1};
  /// Top, left, bottom, right.
  Ints pads{0, 0, 0, 0};
};
/// With auto_pad worked out.
Sliding sliding_of(const Preparation& preparation, const EditNode& node, const Ints& window);

struct Convolution : Sliding {
  /// Of zeros.
  Convolution(std::int64_t filters, std::int64_t depth, std::int64_t height, std::int64_t width)
      : shape{filters, depth, height, width}, weights(element_count(shape)) {}

  std::int64_t filters() const { return shape[0]; }
  /// Of its whole input.
  std::int64_t channels() const { return shape[1] * groups; }
  bool is_depthwise() const { return groups > 1 && shape[1] == 1; }
  /// `depth` counts within the filter's group.
  float& at(std::int64_t filter, std::int64_t depth, std::int64_t y = 0, std::int64_t x = 0) {
    return weights[((filter * shape[1] + depth) * shape[2] + y) * shape[3] + x];
  }
  float at(std::int64_t filter, std::int64_t depth, std::int64_t y = 0, std::int64_t x = 0) const {
    return weights[((filter * shape[1] + depth) * shape[2] + y) * shape[3] + x];
  }
  /// The input channel that the filter's group starts at.
  std::int64_t first_channel(std::int64_t filter) const { return filter / (filters() / groups) * shape[1]; }

  /// Only those filters, in that order. `groups` is left as it is.
  Convolution with_filters(const Ints& chosen) const;
  /// For each filter the one channel that it copies, if that is all that the convolution does.
  std::optional<Ints> copied_channels() const;
  /// In FP16, which needs more than INT8.
  dla::BufferNeed buffer_need(std::int64_t input_width) const;
  /// Why the DLA would not take it, or nothing.
  std::optional<std::string> obstacle(std::int64_t input_width) const;

  Ints shape;
  std::vector<float> weights;
  /// It may be empty.
  std::vector<float> bias;
  std::int64_t groups = 1;
};

/// Nothing unless the node is such a Conv.
std::optional<Convolution> read_convolution(const Preparation& preparation, const EditNode& node);
/// Changes a Conv in place.
void write_convolution(Preparation& preparation, const EditNode& node, const std::string& input,
                       const Convolution& conv);
std::string add_convolution(Replacement& replacement, const std::string& input, const Convolution& conv);

/// Puts a convolution of fixed weights in the node's place, if the DLA takes that.
Outcome replace_by_fixed(Preparation& preparation, const EditNode& node, const std::string& input,
                         const Convolution& conv);

/// 0, 1, ... or from `first`.
Ints counting_from(std::int64_t first, std::int64_t count);

}  // namespace pumice::prepare
