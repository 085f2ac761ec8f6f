// A sum, a mean or a running sum along the channels -> a 1x1 convolution.
#include <algorithm>

#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

Outcome sum_as_conv(Preparation& p, const EditNode& node) {
  if (!is_one_of(node, {"ReduceSum", "ReduceMean", "CumSum"}) || !p.falls_back(node) ||
      !p.is_image(node.input(0)) || !p.is_image(node.output()))
    return std::nullopt;
  const std::optional<Ints> axes = p.known_list(node, "axes", 1);
  const std::int64_t channels = p.shape(node.input(0))[1], filters = node.is("CumSum") ? channels : 1;
  if ((axes != Ints{1} && axes != Ints{-3}) || channels * filters > kMostMadeWeights) return std::nullopt;
  Convolution conv(filters, channels, 1, 1);
  const bool is_reversed = node.integer("reverse", 0) != 0, is_exclusive = node.integer("exclusive", 0) != 0;
  for (std::int64_t k = 0; k < filters; ++k)
    for (std::int64_t c = 0; c < channels; ++c)
      if (!node.is("CumSum") || (c == k ? !is_exclusive : (c > k) == is_reversed))
        conv.at(k, c) = node.is("ReduceMean") ? 1 / static_cast<float>(channels) : 1;
  return replace_by_fixed(p, node, node.input(0), conv);
}

}  // namespace

const DlaRewrite kSumAsConv{{"prepare-channel-sum",
                             "A ReduceSum, a ReduceMean or a CumSum along the channels becomes a 1x1 "
                             "convolution with fixed weights."},
                            sum_as_conv};

}  // namespace pumice::prepare
