// How big a convolution may be on a Jetson's DLA, and the shapes that have been reported to fail there.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "base/numbers.h"

namespace pumice::dla {

constexpr std::int64_t kBufferBanks = 16, kBankBytes = 32768, kBankEntries = 256;

/// One filter, and a strip of the input as high as the filter, must fit the convolution buffer. Groups,
/// height, batch and output channels do not count.
struct BufferNeed {
  /// Of the whole input.
  std::int64_t channels = 0, width = 0;
  std::int64_t filter_height = 1, filter_width = 1, vertical_dilation = 1;
  /// 1 in INT8, 2 in FP16.
  std::int64_t element_bytes = 2;

  std::int64_t filter_bytes() const {
    return round_up(channels * filter_height * filter_width * element_bytes, 128);
  }
  std::int64_t weight_banks() const { return ceil_div(filter_bytes(), kBankBytes); }
  std::int64_t row_entries() const { return ceil_div(ceil_div(channels * element_bytes, 32) * width, 4); }
  std::int64_t rows() const { return (filter_height - 1) * vertical_dilation + 1; }
  std::int64_t data_banks() const { return ceil_div(row_entries() * rows(), kBankEntries); }
  bool fits() const { return weight_banks() + data_banks() <= kBufferBanks; }
  /// The arithmetic, with its numbers.
  std::string text() const;
};

/// Under TensorRT on Xavier, depthwise convolutions of these widths, and of up to 64 channels, matched the
/// GPU. 68 gave NaNs, 96 wrong values, and 1024 did not load.
constexpr std::array<std::int64_t, 4> kGoodDepthwiseWidths{64, 128, 256, 512};

inline bool is_good_depthwise_width(std::int64_t channels) {
  return channels <= kGoodDepthwiseWidths.front() ||
         std::find(kGoodDepthwiseWidths.begin(), kGoodDepthwiseWidths.end(), channels) !=
             kGoodDepthwiseWidths.end();
}

}  // namespace pumice::dla
