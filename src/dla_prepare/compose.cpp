#include "dla_prepare/compose.h"

#include <algorithm>

namespace pumice::prepare {
namespace {

struct Tap {
  std::int64_t channel, y, x;
  float weight;
};

/// Fixed weights are nearly all zeros.
std::vector<std::vector<Tap>> taps_of_filters(const Convolution& conv) {
  std::vector<std::vector<Tap>> taps(conv.filters());
  for (std::int64_t i = 0; i < std::ssize(conv.weights); ++i) {
    const std::int64_t row = i / conv.shape[3], plane = row / conv.shape[2];
    if (conv.weights[i] != 0)
      taps[plane / conv.shape[1]].push_back(
          {plane % conv.shape[1], row % conv.shape[2], i % conv.shape[3], conv.weights[i]});
  }
  return taps;
}

}  // namespace

std::optional<Convolution> compose(const Convolution& first, const Convolution& second, const Ints& in,
                                   const Ints& between, const Ints& out) {
  if (first.pads != Ints(4) || !first.bias.empty()) return std::nullopt;
  // After a change of channels alone, the window stays as it is, with its dilation.
  const bool keeps_window = first.shape[2] * first.shape[3] == 1 && first.strides == Ints{1, 1};
  Sliding sliding = second;
  Ints filter{second.shape[2], second.shape[3]}, spacing{1, 1};
  for (int axis = 0; axis < 2 && !keeps_window; ++axis) {
    const std::int64_t stride = first.strides[axis], size = in[2 + axis];
    // The second's padding must lie wholly outside the first's input.
    if ((second.pads[axis] > 0 && first.shape[2 + axis] > stride) ||
        (second.pads[2 + axis] > 0 && between[2 + axis] * stride < size))
      return std::nullopt;
    spacing[axis] = second.dilations[axis] * stride;
    sliding.dilations[axis] = 1;
    sliding.strides[axis] *= stride;
    sliding.pads[axis] *= stride;
    filter[axis] = (filter[axis] - 1) * spacing[axis] + first.shape[2 + axis];
    const std::int64_t short_by =
        (out[2 + axis] - 1) * sliding.strides[axis] + filter[axis] - size - sliding.pads[axis];
    if (short_by <= -sliding.strides[axis]) return std::nullopt;
    sliding.pads[2 + axis] = std::max<std::int64_t>(short_by, 0);
  }
  if (second.filters() * first.channels() * filter[0] * filter[1] > kMostMadeWeights) return std::nullopt;
  Convolution both(second.filters(), first.channels(), filter[0], filter[1]);
  static_cast<Sliding&>(both) = sliding;
  both.bias = second.bias;
  if (both.obstacle(in[3])) return std::nullopt;
  const std::vector<std::vector<Tap>> inner = taps_of_filters(first), outer = taps_of_filters(second);
  for (std::int64_t k = 0; k < second.filters(); ++k)
    for (const Tap& tap : outer[k])
      for (const Tap& own : inner[second.first_channel(k) + tap.channel])
        both.at(k, own.channel, tap.y * spacing[0] + own.y, tap.x * spacing[1] + own.x) +=
            tap.weight * own.weight;
  return both;
}

}  // namespace pumice::prepare
