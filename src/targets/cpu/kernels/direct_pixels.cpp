#include "targets/cpu/kernels/direct_pixels.h"

#include <algorithm>

#include "targets/cpu/kernels/onednn.h"
#include "targets/cpu/loops/parallel.h"

namespace pumice::cpu {
namespace {

constexpr std::int64_t kTaps = 9;

/// What one output reads, in the order of a filter's weights.
void gather_window(const View& data, const TileGrid& grid, const Pixel& output, float* window) {
  for (std::int64_t tap = 0; tap < kTaps; ++tap) {
    const float* values =
        pixel_of(data, output.image, output.row + tap / 3 - grid.top, output.column + tap % 3 - grid.left);
    for (std::int64_t channel = 0; channel < data.sizes[1]; ++channel)
      window[channel * kTaps + tap] = values != nullptr ? values[channel] : 0;
  }
}

void store_pixel(const WinogradOperands& operands, const Pixel& output, const float* products) {
  float* sums = pixel_of(operands.sums, output.image, output.row, output.column);
  const float* bias = operands.bias.data<float>();
  for (std::int64_t filter = 0; filter < operands.sums.sizes[1]; ++filter) {
    const float sum = products[filter] + bias[filter];
    sums[filter] = operands.applies_relu && sum < 0 ? 0 : sum;
  }
}

}  // namespace

void compute_directly(const WinogradOperands& operands, const TileGrid& grid, const Tensor& filters,
                      std::span<const Pixel> pixels) {
  constexpr std::int64_t kMostAtATime = 256;
  const std::int64_t depth = operands.data.sizes[1] * kTaps;
  const std::int64_t width = operands.sums.sizes[1];
  const std::int64_t batch = std::min<std::int64_t>(kMostAtATime, std::ssize(pixels));
  std::vector<float> windows(batch * depth);
  std::vector<float> products(batch * width);
  for (std::int64_t first = 0; first < std::ssize(pixels); first += batch) {
    const std::int64_t count = std::min(batch, std::ssize(pixels) - first);
    parallel_for(count, depth, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i)
        gather_window(operands.data, grid, pixels[first + i], &windows[i * depth]);
    });
    onednn::multiply({windows.data(), depth}, {filters.elements<float>().data(), depth, true},
                     {count, width, depth}, 1, products.data(), width);
    for (std::int64_t i = 0; i < count; ++i) store_pixel(operands, pixels[first + i], &products[i * width]);
  }
}

}  // namespace pumice::cpu
