#include <algorithm>
#include <array>
#include <cmath>

#include "io/image.h"

namespace pumice::io {
namespace {

double filter_weight(double distance, Interpolation interpolation) {
  const double x = std::abs(distance);
  if (interpolation == Interpolation::Bilinear) return std::max(0.0, 1 - x);
  // Keys' cubic with a = -0.5.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/// The stretch of source pixels that make one resized pixel.
struct FilterTaps {
  int first = 0;
  std::vector<float> weights;
};

FilterTaps filter_taps(int position, int from, int to, Interpolation interpolation) {
  const double scale = static_cast<double>(from) / to, centre = (position + 0.5) * scale;
  // Widening the filter as the image shrinks is what antialiases it.
  const double width = std::max(scale, 1.0);
  const double reach = width * (interpolation == Interpolation::Bilinear ? 1 : 2);
  FilterTaps taps{std::max(0, static_cast<int>(std::floor(centre - reach + 0.5)))};
  const int end = std::min(from, static_cast<int>(std::floor(centre + reach + 0.5)));
  float total = 0;
  for (int i = taps.first; i < end; ++i)
    total += taps.weights.emplace_back(filter_weight((i + 0.5 - centre) / width, interpolation));
  for (float& weight : taps.weights) weight /= total;
  return taps;
}

/// Resizes the rows and transposes, so that doing it twice resizes both ways.
Image resize_rows_transposed(const Image& image, int width, int first, int count,
                             Interpolation interpolation) {
  std::vector<FilterTaps> columns(count);
  for (int x = 0; x < count; ++x) columns[x] = filter_taps(first + x, image.width, width, interpolation);
  Image result = blank_image(image.height, count, image.white);
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < count; ++x) {
      const std::uint16_t* pixel = &image.rgb[image.offset(columns[x].first, y)];
      std::array<float, 3> sums{0.5f, 0.5f, 0.5f};  // So that truncating rounds.
      for (const float weight : columns[x].weights) {
        for (float& sum : sums) sum += weight * static_cast<float>(*pixel++);
      }
      for (int c = 0; c < 3; ++c)
        result.rgb[result.offset(y, x) + c] =
            static_cast<std::uint16_t>(std::clamp(sums[c], 0.0f, static_cast<float>(image.white)));
    }
  }
  return result;
}

}  // namespace

Image resize_image(const Image& image, int width, int height, const ImageWindow& window,
                   Interpolation interpolation) {
  const Image across = resize_rows_transposed(image, width, window.left, window.width, interpolation);
  return resize_rows_transposed(across, height, window.top, window.height, interpolation);
}

}  // namespace pumice::io
