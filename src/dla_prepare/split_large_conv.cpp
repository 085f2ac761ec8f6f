// conv(x) -> conv(x[:, :n]) + conv(x[:, n:]), each small enough for the convolution buffer. A grouped
// convolution is split between its groups instead.
#include <fmt/core.h>

#include <algorithm>

#include "dla_prepare/rewrites.h"
#include "dla_prepare/split_groups.h"

namespace pumice::prepare {
namespace {

/// The buffer holds channels in runs of this many, in INT8.
constexpr std::int64_t kChannelRun = 32;
constexpr std::int64_t kMostConvParts = 32;

/// The fewest near-equal counts of units that fit, and at least two. Empty if there are none.
Ints part_sizes(dla::BufferNeed need, std::int64_t units, std::int64_t unit_channels) {
  for (std::int64_t parts = 2; parts <= std::min(kMostConvParts, units); ++parts) {
    std::int64_t size = ceil_div(units, parts);
    if (unit_channels == 1 && size > kChannelRun) size = round_up(size, kChannelRun);
    need.channels = size * unit_channels;
    if (!need.fits()) continue;
    Ints sizes(units / size, size);
    if (units % size != 0) sizes.push_back(units % size);
    return sizes;
  }
  return {};
}

void split_input_channels(Preparation& p, const EditNode& node, const Convolution& conv, const Ints& sizes) {
  Replacement r(p, node);
  const std::int64_t taps = conv.shape[2] * conv.shape[3];
  std::string sum;
  std::int64_t first = 0;
  for (const std::int64_t size : sizes) {
    Convolution part(conv.filters(), size, conv.shape[2], conv.shape[3]);
    static_cast<Sliding&>(part) = conv;
    if (first == 0) part.bias = conv.bias;
    for (std::int64_t k = 0; k < conv.filters(); ++k)
      std::copy_n(conv.weights.begin() + (k * conv.shape[1] + first) * taps, size * taps, &part.at(k, 0));
    const std::string result = add_convolution(r, r.slice(node.input(0), {1}, {first}, {first + size}), part);
    p.parts.insert(result);
    sum = sum.empty() ? result : r.add("Add", {sum, result});
    first += size;
  }
  r.finish(sum);
}

Outcome split_large_conv(Preparation& p, const EditNode& node) {
  const bool is_too_large = p.falls_back(node, "dla-buffer") && !p.falls_back(node, "dla-limit");
  const std::optional<Convolution> conv =
      is_too_large || p.is_suspect(node) ? read_convolution(p, node) : std::nullopt;
  if (!conv || (!is_too_large && conv->groups != 1)) return std::nullopt;
  const dla::BufferNeed need = conv->buffer_need(p.shape(node.input(0))[3]);
  const Ints sizes = conv->groups == 1 ? part_sizes(need, conv->channels(), 1)
                                       : part_sizes(need, conv->groups, conv->shape[1]);
  if (sizes.empty())
    return p.decline(node,
                     fmt::format("no split into up to {} parts by channels fits the buffer", kMostConvParts));
  if (conv->groups == 1) {
    split_input_channels(p, node, *conv, sizes);
  } else {
    split_groups(p, node, *conv, sizes);
  }
  return fmt::format("its {} input channels are split between {} convolutions", conv->channels(),
                     sizes.size());
}

}  // namespace

const DlaRewrite kSplitLargeConv{{"prepare-buffer",
                                  "A convolution that does not fit the convolution buffer, or is as large as "
                                  "one that was refused, is split by its "
                                  "input channels or its groups."},
                                 split_large_conv};

}  // namespace pumice::prepare
