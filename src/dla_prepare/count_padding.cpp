// An average that leaves its padding out -> one that counts it, times a constant for each pixel.
#include <algorithm>

#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

/// How many of the window's places, at each of `outputs` steps, lie in an axis of `size`.
std::vector<float> places_inside(std::int64_t size, std::int64_t outputs, std::int64_t window,
                                 std::int64_t stride, std::int64_t pad) {
  std::vector<float> counts;
  for (std::int64_t start = -pad; std::ssize(counts) < outputs; start += stride)
    counts.push_back(static_cast<float>(std::min(start + window, size) - std::max<std::int64_t>(start, 0)));
  return counts;
}

Outcome count_padding(Preparation& p, const EditNode& pool) {
  if (!pool.is("AveragePool") || !p.falls_back(pool) || !p.is_image(pool.input(0)) ||
      pool.integer("count_include_pad", 0) != 0 || pool.integer("ceil_mode", 0) != 0)
    return std::nullopt;
  const Ints window = pool.integers("kernel_shape"), &in = p.shape(pool.input(0)),
             &out = p.shape(pool.output());
  const Sliding sliding = sliding_of(p, pool, window);
  if (sliding.pads == Ints(4) || sliding.dilations != Ints{1, 1}) return std::nullopt;
  const std::vector<float> rows =
      places_inside(in[2], out[2], window[0], sliding.strides[0], sliding.pads[0]);
  const std::vector<float> columns =
      places_inside(in[3], out[3], window[1], sliding.strides[1], sliding.pads[1]);
  // The DLA broadcasts along no axis but the batch.
  std::vector<float> factors;
  for (std::int64_t channel = 0; channel < out[1]; ++channel)
    for (const float height : rows)
      for (const float width : columns)
        factors.push_back(static_cast<float>(window[0] * window[1]) / (height * width));
  Attributes attributes = pool.attributes;
  attributes["count_include_pad"] = std::int64_t{1};
  Replacement r(p, pool);
  r.finish(r.add("Mul", {r.add("AveragePool", pool.inputs, attributes),
                         r.floats({1, out[1], out[2], out[3]}, factors)}));
  return "it counts its padding, and a Mul corrects the borders";
}

}  // namespace

const DlaRewrite kCountPadding{{"prepare-average-padding",
                                "Where the DLA's averages count their padding, one that must not is followed "
                                "by a Mul that corrects its borders."},
                               count_padding};

}  // namespace pumice::prepare
