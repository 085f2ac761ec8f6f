// Notices an input that is all too small for FP16, where the host never sees it.
#pragma once

#include "generic/elements.cuh"

// Every thread of a kernel that reads the input calls it, and one warp looks. That mostly costs it one load.
DEVICE void watch_for_tiny_input(const float* values, i64 count, int* sign, int number) {
  constexpr float kSmallestNormalHalf = 0x1p-14f;
  constexpr int kAtOnce = 16;
  if (blockIdx.x != 0 || threadIdx.x >= 32 || count == 0) return;
  wait_for_previous_kernel();
  float largest = 0;
  const auto is_large_anywhere = [&](float value) {
    largest = fmaxf(largest, fabs(value));
    return __any_sync(~0u, !(largest < kSmallestNormalHalf));
  };
  const auto is_large_at_every = [&](i64 stride) {
#pragma unroll 1
    for (i64 first = 0; first < count; first += 32 * kAtOnce * stride) {
      float most = 0;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const i64 at = first + (32 * i + threadIdx.x) * stride;
        most = fmaxf(most, fabs(values[at < count ? at : 0]));
      }
      if (is_large_anywhere(most)) return true;
    }
    return false;
  };
  if (is_large_anywhere(values[count * threadIdx.x / 32]) || is_large_at_every(count / 1024 | 1)) return;
  // Searching a blank input would take longer than a run does.
  if (__any_sync(~0u, largest > 0) && !is_large_at_every(1)) *sign = number;
}
