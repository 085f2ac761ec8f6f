// A dilated convolution -> one whose filter has zeros between its taps. The DLA takes only padding that is
// less than the filter, and does not count the dilation in that.
#include <fmt/core.h>

#include <algorithm>

#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

/// Beyond this, the zeros would cost the DLA more than falling back could.
constexpr std::int64_t kMostTapGrowth = 9;

/// The least factor of the dilation that makes the filter wider than its padding.
std::int64_t tap_gap(const Convolution& conv, int axis) {
  const std::int64_t dilation = conv.dilations[axis], pad = std::max(conv.pads[axis], conv.pads[2 + axis]);
  std::int64_t gap = 1;
  while (gap < dilation && (dilation % gap != 0 || (conv.shape[2 + axis] - 1) * gap < pad)) ++gap;
  return gap;
}

Outcome spread_dilation(Preparation& p, const EditNode& node) {
  const std::optional<Convolution> conv =
      p.falls_back(node, "dla-limit") ? read_convolution(p, node) : std::nullopt;
  if (!conv) return std::nullopt;
  const Ints gaps{tap_gap(*conv, 0), tap_gap(*conv, 1)};
  if (gaps == Ints{1, 1}) return std::nullopt;
  const std::int64_t height = (conv->shape[2] - 1) * gaps[0] + 1, width = (conv->shape[3] - 1) * gaps[1] + 1;
  if (height * width > kMostTapGrowth * conv->shape[2] * conv->shape[3])
    return p.decline(
        node, fmt::format("to be wider than its padding its filter would be {}x{}, over {} times the work",
                          height, width, kMostTapGrowth));
  Convolution spread(conv->filters(), conv->shape[1], height, width);
  spread.strides = conv->strides;
  spread.pads = conv->pads;
  spread.dilations = {conv->dilations[0] / gaps[0], conv->dilations[1] / gaps[1]};
  spread.groups = conv->groups;
  spread.bias = conv->bias;
  // One that is too large for the buffer is split later.
  if (std::optional<std::string> why = spread.obstacle(1)) return p.decline(node, *why);
  for (std::int64_t k = 0; k < conv->filters(); ++k)
    for (std::int64_t c = 0; c < conv->shape[1]; ++c)
      for (std::int64_t y = 0; y < conv->shape[2]; ++y)
        for (std::int64_t x = 0; x < conv->shape[3]; ++x)
          spread.at(k, c, y * gaps[0], x * gaps[1]) = conv->at(k, c, y, x);
  write_convolution(p, node, node.input(0), spread);
  return fmt::format("its filter grows to {}x{}, with zeros between the taps", height, width);
}

}  // namespace

const DlaRewrite kSpreadDilation{{"prepare-dilation",
                                  "A dilated convolution whose padding is not less than its filter gets a "
                                  "wider filter, with zeros between the taps."},
                                 spread_dilation};

}  // namespace pumice::prepare
