// Puts updates into a tensor, one thread for each.
#pragma once

#include "generic/reductions.cuh"

// Replaces an element by `change` of it, whatever other threads do to it and to its neighbours.
template <class T>
DEVICE void change_atomically(T* element, auto&& change) {
  if constexpr (sizeof(T) == 8) {
    u64* word = reinterpret_cast<u64*>(element);
    for (u64 seen = *word, expected = ~seen; seen != expected;)
      seen = atomicCAS(word, expected = seen, bit_cast<u64>(change(bit_cast<T>(seen))));
  } else {
    constexpr int kLanes = 4 / sizeof(T);
    const int lane = u64(element) % 4 / sizeof(T);
    u32* word = reinterpret_cast<u32*>(element - lane);
    for (u32 seen = *word, expected = ~seen; seen != expected;) {
      Packed<T, kLanes> before, after;
      before.word[0] = expected = seen;
#pragma unroll
      for (int i = 0; i < kLanes; ++i) after.put(i, i == lane ? change(before.get(i)) : before.get(i));
      seen = atomicCAS(word, expected, after.word[0]);
    }
  }
}

// Of the updates for one position, the last is to win, as on every other device. So each first claims it.
enum class ScatterStep { Clear, Claim, Put };

template <ScatterStep Step, class P>
DEVICE void scatter(const P& p) {
  let_next_kernel_start();
  const u32 i = blockIdx.x * blockDim.x + threadIdx.x;
  wait_for_previous_kernel();
  if (i >= p.count) return;
  const i64 position = p.positions_at(i, 0);
  if (u64(position) >= u64(p.length)) return;
  if constexpr (Step == ScatterStep::Clear) {
    p.claims[position] = 0;
  } else if constexpr (Step == ScatterStep::Claim) {
    atomicMax(p.claims + position, int(i));
  } else if constexpr (P::kCombines) {
    change_atomically(p.address_of_output(position, 0), [&](auto stored) {
      typename P::Reducer both;
      both.start();
      both.take(p.decode(stored), 0);
      both.take(p.updates_at(i, 0), 0);
      return p.encode(both.result(0));
    });
  } else {
    if constexpr (P::kHasClaims)
      if (p.claims[position] != int(i)) return;
    p.set_output(position, 0, p.updates_at(i, 0));
  }
}
