// Attention in FP16 or BF16 for Hopper. A block is persistent, and takes one task after another: some queries
// of one head. One warp fetches them and their keys and values through TMA, and each of kConsumers warpgroups
// takes 64 of the queries.
//
// The exponentials take as long as both products. So a consumer weighs the scores of one tile of keys while
// the tensor cores multiply the values of the tile before, and the consumers never wait for each other.
#pragma once

#include "sm80/running_softmax.cuh"
#include "sm80/tile.cuh"
#include "sm90/pipeline.cuh"

namespace sm90 {

template <class P>
struct Attention {
  static constexpr int kKeySteps = (P::kKeySize + 15) / 16, kValueGroups = (P::kValueSize + 7) / 8;
  static constexpr int kKeySlabs = (P::kKeySize + 63) / 64, kValueSlabs = (P::kValueSize + 63) / 64;
  // The results leave through the queries' rows.
  using QueryRows = sm80::SharedRows<typename P::Element, 64,
                                     64 * (kKeySlabs > kValueSlabs ? kKeySlabs : kValueSlabs), true>;
  using Softmax = sm80::RunningSoftmax<P, 1, kValueGroups>;
  using Scores = u32[P::kKeyTile / 8][4];
  using Weights = u32[P::kKeyTile / 16][4];
  static constexpr int kSlabBytes = 128 * P::kKeyTile, kStageBytes = (kKeySlabs + kValueSlabs) * kSlabBytes;

  // Guards a ring of buffers. Consumers arrive once for each warp.
  struct Guards {
    Barrier loaded[kMaxRing], consumed[kMaxRing];

    DEVICE void init(int i) {
      loaded[i].init(1);
      consumed[i].init(4 * P::kConsumers);
    }
    DEVICE void wait(const Ring& slot) { loaded[slot.index].wait(slot.lap); }
    DEVICE void release(Ring& slot) {
      if (threadIdx.x % 32 == 0) consumed[slot.index].arrive();
      slot.next();
    }
  };
  struct Task {
    // It is past the last head once there is no more to do.
    u32 head;
    int first_query, first_key, key_tiles;
    sm80::KeyRange seen[P::kConsumers];
  };
  struct Shared {
    Guards queries, keys, values;
    Task tasks[P::kQueryBuffers];
  };

  const P& p;
  Shared& shared;
  Ring query_slot{P::kQueryBuffers}, key_slot{P::kStages}, value_slot{P::kStages};

  DEVICE u32 keys_address() const { return shared_address(shared_memory()) + key_slot.index * kStageBytes; }
  DEVICE u32 values_address() const {
    return shared_address(shared_memory()) + value_slot.index * kStageBytes + kKeySlabs * kSlabBytes;
  }
  DEVICE QueryRows query_rows(int consumer) const {
    return {shared_memory() + P::kStages * kStageBytes +
            (query_slot.index * P::kConsumers + consumer) * QueryRows::kBytes};
  }

  // A whole warp calls it. Under a causal mask the last queries have the most keys, so they go first.
  DEVICE void describe_task(u32 index) {
    Task& task = shared.tasks[query_slot.index];
    const u32 head = index / p.query_tiles;
    const int first_query = (u32(p.query_tiles) - 1 - index % p.query_tiles) * 64 * P::kConsumers;
    int begin = p.keys, end = 0;
#pragma unroll
    for (int consumer = 0; consumer < P::kConsumers; ++consumer) {
      sm80::KeyRange seen =
          sm80::keys_seen<64>(p, minimum<u32>(head, p.heads - 1), first_query + 64 * consumer);
      if (first_query + 64 * consumer >= p.queries) seen = {int(p.keys), 0};
      begin = minimum(begin, seen.begin);
      end = maximum(end, seen.end);
      task.seen[consumer] = seen;
    }
    task.head = head;
    task.first_query = first_query;
    // The mask is read in aligned pairs.
    task.first_key = begin / 16 * 16;
    task.key_tiles = begin < end ? (end - begin / 16 * 16 + P::kKeyTile - 1) / P::kKeyTile : 0;
  }

  // One thread.
  DEVICE void fetch_task() {
    const Task& task = shared.tasks[query_slot.index];
    const u32 head = task.head;
    const int first_key = task.first_key, key_tiles = task.key_tiles;
    Barrier& queries = shared.queries.loaded[query_slot.index];
    queries.arrive_expecting(P::kConsumers * kKeySlabs * QueryRows::kSlabBytes);
#pragma unroll
    for (int i = 0; i < P::kConsumers * kKeySlabs; ++i)
      p.fetch_q(shared_address(query_rows(i / kKeySlabs).at(0, i % kKeySlabs * 64)), i % kKeySlabs * 64,
                task.first_query + i / kKeySlabs * 64, head, queries);
#pragma unroll 1
    for (int tile = 0; tile < key_tiles; ++tile, key_slot.next(), value_slot.next()) {
      const int row = first_key + tile * P::kKeyTile;
      Barrier &keys = shared.keys.loaded[key_slot.index], &values = shared.values.loaded[value_slot.index];
      shared.keys.consumed[key_slot.index].wait(key_slot.lap ^ 1);
      keys.arrive_expecting(kKeySlabs * kSlabBytes);
#pragma unroll
      for (int slab = 0; slab < kKeySlabs; ++slab)
        p.fetch_k(keys_address() + slab * kSlabBytes, 64 * slab, row, head, keys);
      shared.values.consumed[value_slot.index].wait(value_slot.lap ^ 1);
      values.arrive_expecting(kValueSlabs * kSlabBytes);
#pragma unroll
      for (int slab = 0; slab < kValueSlabs; ++slab)
        p.fetch_v(values_address() + slab * kSlabBytes, 64 * slab, row, head, values);
    }
  }

  // One warp. Tasks differ in length under a mask, so each block draws its next from a counter. That is drawn
  // from once for each task, and so wraps to zero, ready for the next kernel.
  DEVICE void produce() {
    const bool leads = threadIdx.x % 32 == 0;
    if (leads) {
      prefetch(p.q);
      prefetch(p.k);
      prefetch(p.v);
    }
    wait_for_previous_kernel();
    for (u32 index = blockIdx.x;; query_slot.next()) {
      shared.queries.consumed[query_slot.index].wait(query_slot.lap ^ 1);
      describe_task(index);
      __syncwarp();
      if (index >= p.tasks) break;
      if (leads) {
        fetch_task();
        index = gridDim.x < p.tasks ? gridDim.x + atomicInc(p.drawn, p.tasks - 1) : p.tasks;
      }
      index = __shfl_sync(~0u, index, 0);
    }
    if (leads) shared.queries.loaded[query_slot.index].arrive();
  }

  DEVICE void start_scores(Scores& scores, u64 queries) {
    const u64 keys = descriptor(keys_address(), 128);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeySteps; ++step)
      P::wgmma(reinterpret_cast<u32(&)[P::kKeyTile / 2]>(scores),
               queries + (step / 4 * QueryRows::kSlabBytes + step % 4 * 32) / 16,
               keys + (step / 4 * kSlabBytes + step % 4 * 32) / 16, 0, 0, step > 0);
    wgmma_commit();
  }

  DEVICE void start_sums(Softmax& softmax, const Weights& weights) {
    shared.values.wait(value_slot);
    const u64 values = transposed_descriptor(values_address(), kSlabBytes);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < P::kKeyTile / 16; ++step)
      P::wgmma(reinterpret_cast<u32(&)[4 * kValueGroups]>(softmax.sums), weights[step],
               values + step * 16 * 128 / 16, true);
    wgmma_commit();
  }

  DEVICE void skip_tiles(int count) {
#pragma unroll 1
    for (int tile = 0; tile < count; ++tile) {
      shared.keys.wait(key_slot);
      shared.keys.release(key_slot);
      shared.values.wait(value_slot);
      shared.values.release(value_slot);
    }
  }

  // There is at least one.
  DEVICE void take_tiles(Softmax& softmax, u64 queries, const sm80::KeyRange& own, int start, int count) {
    Scores scores;
    Weights weights;
    float factors[2];
    define_sums(scores);
    shared.keys.wait(key_slot);
    start_scores(scores, queries);
    wgmma_wait<0>();
    pin(scores);
    shared.keys.release(key_slot);
    softmax.mask_tile(scores, 0, start, own);
    softmax.raise_for_tile(scores, 0, factors);
    softmax.weigh_tile(scores, 0);
    softmax.pack_weights(weights, scores);
    if (count > 1) shared.keys.wait(key_slot);
#pragma unroll 1
    for (int tile = 1; tile < count; ++tile) {
      pin(weights);
      pin(softmax.sums[0]);
      start_scores(scores, queries);
      start_sums(softmax, weights);
      wgmma_wait<1>();
      pin(scores);
      shared.keys.release(key_slot);
      softmax.mask_tile(scores, 0, start + tile * P::kKeyTile, own);
      const bool raised = softmax.may_raise(scores) && softmax.raise_for_tile(scores, 0, factors);
      softmax.weigh_tile(scores, 0);
      // ptxas would move the exponentials below the wait for the sums, unless a branch before that needed
      // them. No total is negative.
      if (tile + 1 < count && !(softmax.totals[0] + softmax.totals[1] < 0)) shared.keys.wait(key_slot);
      wgmma_wait<0>();
      pin(softmax.sums[0]);
      pin(weights);
      shared.values.release(value_slot);
      if (raised) {
        softmax.scale_sums(0, factors[0]);
        softmax.scale_sums(1, factors[1]);
      }
      softmax.pack_weights(weights, scores);
    }
    pin(weights);
    pin(softmax.sums[0]);
    start_sums(softmax, weights);
    wgmma_wait<0>();
    pin(softmax.sums[0]);
    shared.values.release(value_slot);
  }

  // One warpgroup. A branch around wgmma must be known to be the same in all lanes.
  DEVICE void consume(int consumer) {
    const auto uniform = [](int value) { return __shfl_sync(~0u, value, 0); };
    const int warp_row = threadIdx.x / 32 % 4 * 16;
    wait_for_previous_kernel();
    for (;;) {
      shared.queries.wait(query_slot);
      const Task& task = shared.tasks[query_slot.index];
      const u32 head = uniform(task.head);
      if (head >= p.heads) return;
      const sm80::KeyRange& seen = task.seen[consumer];
      const sm80::KeyRange all{0, int(p.keys), 0, int(p.keys), true};
      const int first_key = task.first_key;
      const int first = uniform(minimum(maximum(seen.begin - first_key, 0) / P::kKeyTile, task.key_tiles));
      const int end = uniform(
          maximum(first, seen.begin < seen.end ? (seen.end - first_key + P::kKeyTile - 1) / P::kKeyTile : 0));

      Softmax softmax(p, head, task.first_query + 64 * consumer + warp_row);
      skip_tiles(first);
      if (first < end)
        take_tiles(softmax, descriptor(shared_address(query_rows(consumer).memory), 128),
                   P::kHasSpans ? seen : all, first_key + first * P::kKeyTile, end - first);
      skip_tiles(uniform(task.key_tiles) - end);
      softmax.write_results(query_rows(consumer), warp_row);
      // The copy engine writes these rows next.
      fence_for_async_reads();
      __syncwarp();
      shared.queries.release(query_slot);
    }
  }
};

template <class P>
DEVICE void attend(const P& p) {
  __shared__ typename Attention<P>::Shared shared;
  start_block(shared.queries, shared.keys, shared.values);
  Attention<P> attention{p, shared};
  const int warp = uniform_warp();
  if constexpr (P::kConsumers == 1) {
    if (warp < 4)
      attention.consume(0);
    else
      attention.produce();
  } else if (warp < 4) {
    give_up_registers<P::kConsumers == 2 ? 40 : 32>();
    if (warp == 0) attention.produce();
  } else {
    take_registers<P::kConsumers == 2 ? 232 : P::kConsumers == 3 ? 160 : 112>();
    attention.consume(warp / 4 - 1);
  }
}

}  // namespace sm90
