// Threads of one block working together.
#pragma once

#include "generic/reductions.cuh"

// Combines `value` over each aligned team of `Threads`, and gives every member the result. Every thread of
// the block calls it.
template <int Threads>
DEVICE float combine_in_team(float value, auto&& combine) {
#pragma unroll
  for (int distance = (Threads < 32 ? Threads : 32) / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0u, value, distance));
  if constexpr (Threads > 32) {
    __shared__ float of_warp[32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    const float* mine = of_warp + threadIdx.x / Threads * (Threads / 32);
    value = mine[0];
#pragma unroll
    for (int i = 1; i < Threads / 32; ++i) value = combine(value, mine[i]);
  }
  return value;
}

template <int Threads>
DEVICE float team_sum(float value) {
  return combine_in_team<Threads>(value, [](float a, float b) { return a + b; });
}
template <int Threads>
DEVICE float team_max(float value) {
  return combine_in_team<Threads>(value, [](float a, float b) { return fmaxf(a, b); });
}

// Whether this block is the last of `blocks` to come here. It then sees all that the others wrote before. The
// counter wraps to zero, ready for the next kernel.
DEVICE bool is_last_to_arrive(u32* counter, u32 blocks) {
  __threadfence();
  __syncthreads();
  const bool last = threadIdx.x == 0 && atomicInc(counter, blocks - 1) == blocks - 1;
  if (!__syncthreads_or(last)) return false;
  __threadfence();
  return true;
}

// What the members of its team before this thread have taken. Every thread of the block calls it.
template <int Threads, class Reducer>
DEVICE Reducer merge_of_earlier(const Reducer& mine) {
  Reducer earlier;
  earlier.start();
  if constexpr (Threads > 1) {
    Reducer* all = reinterpret_cast<Reducer*>(shared_memory());
    all[threadIdx.x] = mine;
    __syncthreads();
    for (u32 other = threadIdx.x / Threads * Threads; other < threadIdx.x; ++other) earlier.merge(all[other]);
  }
  return earlier;
}

// The neighbouring indices of `count` that fall to member `member` of a team.
struct Share {
  int begin, end;

  DEVICE Share(int count, int member, int threads) {
    const i64 each = (i64(count) + threads - 1) / threads;
    begin = minimum<i64>(each * member, count), end = minimum<i64>(each * (member + 1), count);
  }
};
