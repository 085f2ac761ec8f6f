#include "targets/cpu/kernels/outliers.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/vectorised.h"
#include "targets/cpu/kernels/nan_watch.h"
#include "targets/cpu/loops/parallel.h"

namespace pumice::cpu {
namespace {

/// A value this many times as large as an output's own data adds about 1e-5 to its relative error.
constexpr float kOutlierRatio = 256;
/// Winograd's sums of anything larger might overflow.
constexpr float kLargestOrdinary = 1e30F;

constexpr std::int64_t kPeakLanes = 8;
using PeakBits [[gnu::vector_size(kPeakLanes * sizeof(float))]] = std::int32_t;
using HalfOfPeakBits [[gnu::vector_size(kPeakLanes / 2 * sizeof(float))]] = std::int32_t;

/// The largest magnitude, or a NaN if there is one, whose bits are larger still. The vectors are written out,
/// because a compiler's own reduction takes longer to finish than a pixel's channels take to read.
float peak_of(const float* values, std::int64_t count) {
  constexpr std::int32_t kMagnitude = std::numeric_limits<std::int32_t>::max();
  PeakBits peaks{};
  for (std::int64_t i = 0; count < kPeakLanes && i < count; ++i)
    peaks[0] = std::max(peaks[0], std::bit_cast<std::int32_t>(values[i]) & kMagnitude);
  for (std::int64_t i = 0; count >= kPeakLanes && i < count; i += kPeakLanes) {
    PeakBits bits;
    std::memcpy(&bits, values + std::min(i, count - kPeakLanes), sizeof(bits));
    bits &= kMagnitude;
    peaks = bits > peaks ? bits : peaks;
  }
  const auto larger = [](HalfOfPeakBits a, HalfOfPeakBits b) { return a > b ? a : b; };
  const HalfOfPeakBits four = larger(HalfOfPeakBits{peaks[0], peaks[1], peaks[2], peaks[3]},
                                     HalfOfPeakBits{peaks[4], peaks[5], peaks[6], peaks[7]});
  const HalfOfPeakBits two = larger(four, HalfOfPeakBits{four[2], four[3], four[0], four[1]});
  return std::bit_cast<float>(larger(two, HalfOfPeakBits{two[1], two[0], two[3], two[2]})[0]);
}

/// A pixel's scale is its peak. Zeros have no scale of their own, so an error in a result of zeros is judged
/// against 1.
void find_pixel_scales(const float* data, std::int64_t channels, std::int64_t pixels, float* scales) {
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    const float peak = peak_of(data + pixel * channels, channels);
    scales[pixel] = peak == 0 ? 1 : std::isnan(peak) ? std::numeric_limits<float>::infinity() : peak;
  }
}

/// The scale of each pixel of one image.
struct ScaleMap {
  const float* scales;
  std::int64_t image, rows, columns;

  /// Of a square, which may reach into the padding.
  bool has_outlier(std::int64_t top, std::int64_t left, std::int64_t side) const {
    float lowest = kLargestOrdinary;
    float highest = 0;
    for (std::int64_t row = std::max<std::int64_t>(top, 0); row < std::min(top + side, rows); ++row)
      for (std::int64_t column = std::max<std::int64_t>(left, 0); column < std::min(left + side, columns);
           ++column) {
        lowest = std::min(lowest, scales[row * columns + column]);
        highest = std::max(highest, scales[row * columns + column]);
      }
    return highest > std::min(lowest * kOutlierRatio, kLargestOrdinary);
  }

  void add_spoiled(const TileGrid& grid, std::vector<Pixel>& spoiled) const {
    // Nearly all images have no outlier as a whole, which settles it.
    if (!has_outlier(0, 0, std::max(rows, columns))) return;
    for (std::int64_t top = 0; top < grid.output_rows; top += grid.tile)
      for (std::int64_t left = 0; left < grid.output_columns; left += grid.tile) {
        if (!has_outlier(top - grid.top, left - grid.left, grid.tile + 2)) continue;
        for (std::int64_t row = top; row < std::min(top + grid.tile, grid.output_rows); ++row)
          for (std::int64_t column = left; column < std::min(left + grid.tile, grid.output_columns); ++column)
            spoiled.push_back({image, row, column});
      }
  }
};

}  // namespace

void watch_for_non_finite(KernelBuilder& k, const View& data) {
  k.then([data, watch = k.site().nan_watch, peak = vectorised<peak_of>()] {
    std::atomic<bool> is_found = false;
    parallel_for(data.count(), 1, [&](std::int64_t begin, std::int64_t end) {
      if (!std::isfinite(peak(data.data<float>() + begin, end - begin))) is_found = true;
    });
    if (is_found) watch->raise_alarm();
  });
}

std::function<std::vector<Pixel>()> finder_of_spoiled_outputs(KernelBuilder& k, const View& data,
                                                              const TileGrid& grid) {
  const std::int64_t channels = data.sizes[1], rows = data.sizes[2], columns = data.sizes[3];
  const View scales = k.temporary(DataType::Float32, {data.count() / channels}, {0});
  return [=, find_scales = vectorised<find_pixel_scales>()] {
    parallel_for(scales.count(), channels, [&](std::int64_t begin, std::int64_t end) {
      find_scales(data.data<float>() + begin * channels, channels, end - begin, scales.data<float>() + begin);
    });
    std::vector<Pixel> spoiled;
    for (std::int64_t image = 0; image < data.sizes[0]; ++image)
      ScaleMap{scales.data<float>() + image * rows * columns, image, rows, columns}.add_spoiled(grid,
                                                                                                spoiled);
    return spoiled;
  };
}

}  // namespace pumice::cpu
