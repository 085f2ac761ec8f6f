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

/// Zeros have no scale of their own, so an error in a result of zeros is judged against 1.
float scale_of_peak(float peak) { return peak == 0 ? 1 : peak; }

void find_pixel_peaks(const float* data, std::int64_t channels, std::int64_t pixels, float* peaks) {
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel)
    peaks[pixel] = peak_of(data + pixel * channels, channels);
}

/// The peak of each pixel of one image.
struct PeakMap {
  const float* peaks;
  std::int64_t image, rows, columns;

  /// Of a square, which may reach into the padding.
  float peak(std::int64_t top, std::int64_t left, std::int64_t side) const {
    float most = 0;
    for (std::int64_t row = std::max<std::int64_t>(top, 0); row < std::min(top + side, rows); ++row)
      for (std::int64_t column = std::max<std::int64_t>(left, 0); column < std::min(left + side, columns);
           ++column)
        most = std::max(most, peaks[row * columns + column]);
    return most;
  }

  /// False if the data is too large for any tile.
  bool add_drowned(const TileGrid& grid, std::vector<Pixel>& drowned) const {
    const float highest = vectorised<peak_of>()(peaks, rows * columns);
    if (!(highest <= kLargestOrdinary)) return false;
    // In nearly all data no pixel at all is so far below the highest, which settles it.
    const auto is_low = [&](float peak) { return scale_of_peak(peak) * kOutlierRatio < highest; };
    if (std::none_of(peaks, peaks + rows * columns, is_low)) return true;
    for (std::int64_t row = 0; row < grid.output_rows; row += grid.tile)
      for (std::int64_t column = 0; column < grid.output_columns; column += grid.tile)
        add_drowned_of_tile(grid, row, column, drowned);
    return true;
  }

  void add_drowned_of_tile(const TileGrid& grid, std::int64_t first_row, std::int64_t first_column,
                           std::vector<Pixel>& drowned) const {
    const float highest = peak(first_row - grid.top, first_column - grid.left, grid.tile + 2);
    for (std::int64_t row = first_row; row < std::min(first_row + grid.tile, grid.output_rows); ++row)
      for (std::int64_t column = first_column;
           column < std::min(first_column + grid.tile, grid.output_columns); ++column)
        if (scale_of_peak(peak(row - grid.top, column - grid.left, 3)) * kOutlierRatio < highest)
          drowned.push_back({image, row, column});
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

std::function<std::vector<Pixel>()> finder_of_drowned_outputs(KernelBuilder& k, const View& data,
                                                              const TileGrid& grid, std::int64_t most) {
  const std::int64_t channels = data.sizes[1], rows = data.sizes[2], columns = data.sizes[3];
  const View peaks = k.temporary(DataType::Float32, {data.count() / channels}, {0});
  return [=, watch = k.site().nan_watch, find_peaks = vectorised<find_pixel_peaks>()] {
    parallel_for(peaks.count(), channels, [&](std::int64_t begin, std::int64_t end) {
      find_peaks(data.data<float>() + begin * channels, channels, end - begin, peaks.data<float>() + begin);
    });
    std::vector<Pixel> drowned;
    for (std::int64_t image = 0; image < data.sizes[0]; ++image) {
      const PeakMap map{peaks.data<float>() + image * rows * columns, image, rows, columns};
      if (map.add_drowned(grid, drowned) && std::ssize(drowned) <= most) continue;
      watch->raise_alarm();
      return std::vector<Pixel>();
    }
    return drowned;
  };
}

}  // namespace pumice::cpu
