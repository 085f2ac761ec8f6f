// Depthwise convolution, channels last. A thread makes a small patch of pixels for a few channels, so that it
// loads and widens each input once for all the windows that hold it.
#pragma once

#include "generic/output_batch.cuh"

template <class P>
DEVICE void convolve_depthwise(const P& p) {
  constexpr int kLanes = P::kLanes, kHeight = P::kPatchHeight, kWidth = P::kPatchWidth;
  constexpr int kRows = (kHeight - 1) * P::kStrideY + (P::kTapsY - 1) * P::kDilationY + 1;
  constexpr int kColumns = (kWidth - 1) * P::kStrideX + (P::kTapsX - 1) * P::kDilationX + 1;

  let_next_kernel_start();
  const u32 thread = (p.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * blockDim.x + threadIdx.x;
  const u32 patch = thread / p.channel_vectors, patch_row = patch / p.patches_x,
            image = patch_row / p.patches_y;
  const int channel = thread % p.channel_vectors * kLanes;
  const int out_x = patch % p.patches_x * kWidth, out_y = patch_row % p.patches_y * kHeight;
  const ChannelConstants<P> constants(p, channel);
  Packed<float, kLanes> weights[P::kTapsY][P::kTapsX];
  auto load_weights = [&](int tap_y) {
#pragma unroll
    for (int tap_x = 0; tap_x < P::kTapsX; ++tap_x)
      weights[tap_y][tap_x].load(p.weights + channel +
                                 (tap_y * P::kTapsX + tap_x) * u32(p.channel_vectors) * kLanes);
  };
  wait_for_previous_kernel();
  if (image >= p.images) return;

  const int left = out_x * P::kStrideX - p.pad_x, top = out_y * P::kStrideY - p.pad_y;
  const auto* corner =
      p.input + i64(image) * p.image_pitch + i64(top) * p.row_pitch + i64(left) * p.pixel_pitch + channel;
  // The tap that reads offset `at` for output `out`, or -1. After unrolling it is a constant.
  auto tap_of = [](int at, int out, int stride, int dilation, int taps) {
    const int distance = at - out * stride;
    return distance >= 0 && distance % dilation == 0 && distance / dilation < taps ? distance / dilation : -1;
  };

  float sums[kHeight][kWidth][kLanes] = {};
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (tap_of(row, 0, P::kStrideY, P::kDilationY, P::kTapsY) >= 0) load_weights(row / P::kDilationY);
    const bool row_inside = is_within(top + row, p.height);
    Packed<typename P::Element, kLanes> stored[kColumns];
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      stored[column] = p.padding();
      if (row_inside & is_within(left + column, p.width))
        stored[column].load(corner + (row * p.row_pitch + column * p.pixel_pitch));
    }
#pragma unroll
    for (int column = 0; column < kColumns; ++column)
#pragma unroll
      for (int y = 0; y < kHeight; ++y)
#pragma unroll
        for (int x = 0; x < kWidth; ++x) {
          const int tap_y = tap_of(row, y, P::kStrideY, P::kDilationY, P::kTapsY);
          const int tap_x = tap_of(column, x, P::kStrideX, P::kDilationX, P::kTapsX);
          if (tap_y < 0 || tap_x < 0) continue;
#pragma unroll
          for (int lane = 0; lane < kLanes; ++lane)
            sums[y][x][lane] =
                fmaf(p.input_value(stored[column], lane), weights[tap_y][tap_x].get(lane), sums[y][x][lane]);
        }
  }

#pragma unroll
  for (int y = 0; y < kHeight; ++y) {
    const u32 row_start = (image * p.out_height + out_y + y) * p.out_width;
    const u32 end = out_y + y < p.out_height ? row_start + p.out_width : 0;
    auto pixel_of = [&](int x) { return row_start + out_x + x; };
    OutputBatch<P, kWidth> batch;
    batch.load(p, channel, end, pixel_of);
    batch.finish(p, constants, channel, end, pixel_of, [&](int x, int lane) { return sums[y][x][lane]; });
  }
}
