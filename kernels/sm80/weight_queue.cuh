// Weights that pass through three slots of shared memory, a part at a time. While one part is used, the next
// two are on their way. Hopper's copy engine fetches them without the threads.
#pragma once

#include "sm80/block_parts.cuh"
#if PUMICE_SM == 90
#include "ptx/hopper.cuh"
#endif

namespace sm80 {

// An entry of the table with which the weights begin. Two empty ones end it.
struct alignas(16) WeightPart {
  u32 first_vector, vectors, octets, depth;
};

template <class P>
struct WeightQueue {
  // A barrier for each slot lies before the table.
  u32 entry = P::kTable + 32, parities = 0;

  DEVICE static constexpr u32 slot(int index) {
    return index == 0 ? 0 : index == 1 ? P::kMiddleSlot : P::kLastSlot;
  }

  // It is a barrier of the block. The first part goes to slot `index`.
  DEVICE void start(const P& p, int index) {
    for (int i = threadIdx.x; i < p.parts; i += P::kThreads)
      shared_at<Words<4>>(entry + 16 * i) = p.weights[i];
#if PUMICE_SM == 90
    if (threadIdx.x < 3) shared_at<Barrier>(P::kTable + 8 * threadIdx.x).init(1);
    fence_for_async_reads();
#endif
    __syncthreads();
    fetch(p, 0, index);
    fetch(p, 1, (index + 1) % 3);
  }

  // Waits for the next part, which lies in slot `index`. It is a barrier too, and frees the part before.
  DEVICE WeightPart next(const P& p, int index) {
    const auto part = shared_at<WeightPart>(entry);
#if PUMICE_SM == 90
    shared_at<Barrier>(P::kTable + 8 * index).wait(parities >> index & 1);
    parities ^= 1 << index;
#else
    wait_for_copies<1>();
#endif
    __syncthreads();
    fetch(p, 2, (index + 2) % 3);
    entry += 16;
    return part;
  }

 private:
  DEVICE void fetch(const P& p, int ahead, int index) const {
    const auto part = shared_at<WeightPart>(entry + 16 * ahead);
    const Words<4>* from = p.weights + part.first_vector;
    u32 to = shared_address(shared_memory()) + slot(index);
#if PUMICE_SM == 90
    if (threadIdx.x == 0 && part.vectors > 0) {
      Barrier& arrived = shared_at<Barrier>(P::kTable + 8 * index);
      arrived.arrive_expecting(16 * part.vectors);
      load_bytes(to, from, 16 * part.vectors, arrived);
    }
    __syncwarp();
#else
    constexpr int kAtOnce = 4 * P::kThreads;
    from += threadIdx.x, to += 16 * threadIdx.x;
#pragma unroll 1
    for (int left = part.vectors - threadIdx.x; left > 0;
         left -= kAtOnce, from += kAtOnce, to += 16 * kAtOnce)
#pragma unroll
      for (int i = 0; i < kAtOnce; i += P::kThreads)
        if (i < left) copy_async(to + 16 * i, from + i);
    commit_copies();
#endif
  }
};

}  // namespace sm80
