#include "compress/quantize/weights.h"

#include <algorithm>
#include <cmath>

#include "base/numbers.h"

namespace pumice::qdq {

std::vector<float> channel_scales(const Tensor& weights, int axis, const Codes& codes) {
  const std::vector<float> values = to_floats(weights);
  const std::int64_t run = element_count(std::span(weights.shape()).subspan(axis + 1));
  std::vector<float> scales(weights.shape()[axis]);
  for (std::int64_t first = 0; first < std::ssize(values); first += run) {
    float& scale = scales[first / run % scales.size()];
    for (const float value : std::span(values).subspan(first, run))
      scale = std::max(scale, std::abs(value) / codes.largest);
  }
  // Some runtimes count the bias in steps of this scale, so 1 would round an empty filter's bias away.
  float smallest = 1;
  for (const float scale : scales)
    if (std::isnormal(scale)) smallest = std::min(smallest, scale);
  for (float& scale : scales)
    if (!std::isnormal(scale)) scale = smallest;
  return scales;
}

}  // namespace pumice::qdq
