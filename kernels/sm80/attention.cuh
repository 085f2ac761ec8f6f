// Attention in FP16, BF16 or TF32 on mma.sync. A warp takes kRowTiles tiles of 16 queries, and kKeyTile keys
// at a time: their scores stay in registers, where they already lie as operand A of the second product.
//
// A block has kQueryWarps x kKeyWarps warps. Those that share their queries take different keys of each
// stage, and merge their sums at the end, which shortens the work where there is too little to fill the GPU.
// With kSplits, so many blocks share their queries too, as one token's must where its cache is long.
#pragma once

#include "generic/block.cuh"
#include "sm80/running_softmax.cuh"
#include "sm80/tile.cuh"

namespace sm80 {

template <class P>
struct Attention {
  using Element = typename P::Element;
  static constexpr int kStepColumns = 32 / sizeof(Element);
  static constexpr int kKeySteps = (P::kKeySize + 15) / 16 * 16 / kStepColumns,
                       kValueSteps = (P::kValueSize + 15) / 16;
  static constexpr int kRowTiles = P::kRowTiles, kChunks = P::kKeyTile / 16;
  // The threads that have different queries.
  static constexpr int kMembers = 32 * P::kQueryWarps, kThreads = kMembers * P::kKeyWarps;
  static constexpr int kQueries = 16 * kRowTiles * P::kQueryWarps, kStageKeys = P::kKeyTile * P::kKeyWarps;
  // The results leave through the queries' rows.
  using QueryRows =
      SharedRows<Element, kQueries,
                 16 * (((P::kKeySize > P::kValueSize ? P::kKeySize : P::kValueSize) + 15) / 16)>;
  using KeyRows = SharedRows<Element, kStageKeys, kStepColumns * kKeySteps>;
  using ValueRows = SharedRows<Element, kStageKeys, 16 * kValueSteps>;
  static constexpr int kStageBytes = KeyRows::kBytes + ValueRows::kBytes;

  const P& p;
  const u32 query_tile = blockIdx.x / P::kSplits, split = blockIdx.x % P::kSplits;
  const u32 head = query_tile / p.query_tiles;
  const int first_query = query_tile % p.query_tiles * kQueries;
  const int warp_row = threadIdx.x / 32 % P::kQueryWarps * 16 * kRowTiles;
  const int key_warp = P::kKeyWarps == 1 ? 0 : threadIdx.x / 32 / P::kQueryWarps;
  const QueryRows query_rows{stage_at(P::kStages)};
  const decltype(p.address_of_k(0, 0)) first_key = p.address_of_k(head * p.keys, 0);
  const decltype(p.address_of_v(0, 0)) first_value = p.address_of_v(head * p.keys, 0);
  RunningSoftmax<P, kRowTiles, 2 * kValueSteps> softmax{p, head, first_query + warp_row};
  u32 queries[kRowTiles][kKeySteps][4];

  DEVICE static char* stage_at(int stage) { return shared_memory() + stage * kStageBytes; }

  DEVICE void fetch_queries() const {
    const u32 first = head * p.queries + first_query;
    if constexpr (P::kCopiesQ)
      query_rows.template copy<kThreads>(p.address_of_q(first, 0), p.q_pitch, p.queries - first_query,
                                         P::kKeySize);
    else
      query_rows.template fill<kThreads>(
          p.queries - first_query, P::kKeySize,
          [&](int row, int at, int count) { return p.template packed_q<Element>(first + row, at, count); });
  }

  DEVICE void fetch_keys(int start, int end, int stage) const {
    if (start < end) {
      const KeyRows keys{stage_at(stage)};
      const ValueRows values{stage_at(stage) + KeyRows::kBytes};
      const int rows = end - start;
      if constexpr (P::kCopiesK)
        keys.template copy<kThreads>(first_key + i64(start) * p.k_pitch, p.k_pitch, rows, P::kKeySize);
      else
        keys.template fill<kThreads>(rows, P::kKeySize, [&](int row, int at, int count) {
          return p.template packed_k<Element>(head * p.keys + start + row, at, count);
        });
      if constexpr (P::kCopiesV)
        values.template copy<kThreads>(first_value + i64(start) * p.v_pitch, p.v_pitch, rows, P::kValueSize);
      else
        values.template fill<kThreads>(rows, P::kValueSize, [&](int row, int at, int count) {
          return p.template packed_v<Element>(head * p.keys + start + row, at, count);
        });
    }
    commit_copies();
  }

  // Only the first `count` keys matter.
  DEVICE void take_keys(int start, int count, const KeyRange& own, int stage) {
    const KeyRows keys{stage_at(stage) + key_warp * P::kKeyTile * KeyRows::kPitch};
    const ValueRows values{stage_at(stage) + KeyRows::kBytes + key_warp * P::kKeyTile * ValueRows::kPitch};
    u32 scores[kRowTiles][2 * kChunks][4] = {}, b[4];
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (16 * chunk >= count) break;
#pragma unroll
      for (int step = 0; step < kKeySteps; ++step) {
        keys.load_b(b, 16 * chunk, step);
        round_operand(b);
#pragma unroll
        for (int i = 0; i < 2 * kRowTiles; ++i)
          mma<Element>(scores[i / 2][2 * chunk + i % 2], queries[i / 2][step], b[i % 2 * 2],
                       b[i % 2 * 2 + 1]);
      }
    }
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      softmax.mask_tile(scores[tile], tile, start, own);
      if (float factors[2]; softmax.raise_for_tile(scores[tile], tile, factors)) {
        softmax.scale_sums(2 * tile, factors[0]);
        softmax.scale_sums(2 * tile + 1, factors[1]);
      }
      softmax.weigh_tile(scores[tile], tile);
    }
    if constexpr (kSame<Element, float>)
      add_floats(scores, values, count);
    else
      add_halves(scores, values, count);
  }

  DEVICE static void round_operand(u32 (&words)[4]) {
    if constexpr (kSame<Element, float>)
#pragma unroll
      for (u32& word : words) word = round_to_tf32(word);
  }

  // A TF32 operand wants keys t and t + 4 where a thread has the weights of 2t and 2t + 1, so the values are
  // read in that order.
  DEVICE void add_floats(const u32 (&scores)[kRowTiles][2 * kChunks][4], const ValueRows& values, int count) {
#pragma unroll
    for (int group = 0; group < 2 * kChunks; ++group) {
      if (8 * group >= count) break;
      u32 weights[kRowTiles][4];
#pragma unroll
      for (int i = 0; i < 4 * kRowTiles; ++i)
        weights[i / 4][i % 4] = round_to_tf32(scores[i / 4][group][i % 2 * 2 + i % 4 / 2]);
      const auto value_at = [&](int key, int n) {
        return round_to_tf32(
            __float_as_uint(widen(*values.at(8 * group + 2 * softmax.t + key, 8 * n + softmax.g))));
      };
#pragma unroll
      for (int n = 0; n < 2 * kValueSteps; ++n) {
        const u32 even = value_at(0, n), odd = value_at(1, n);
#pragma unroll
        for (int tile = 0; tile < kRowTiles; ++tile)
          mma<float>(softmax.sums[tile][n], weights[tile], even, odd);
      }
    }
  }

  DEVICE void add_halves(const u32 (&scores)[kRowTiles][2 * kChunks][4], const ValueRows& values, int count) {
    u32 weights[kRowTiles][kChunks][4], b[4];
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) softmax.pack_weights(weights[tile], scores[tile]);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (16 * chunk >= count) break;
#pragma unroll
      for (int n = 0; n < kValueSteps; ++n) {
        values.load_b_transposed(b, 16 * n, chunk);
#pragma unroll
        for (int i = 0; i < 2 * kRowTiles; ++i)
          mma<Element>(softmax.sums[i / 2][2 * n + i % 2], weights[i / 2][chunk], b[i % 2 * 2],
                       b[i % 2 * 2 + 1]);
      }
    }
  }

  DEVICE void take_tile(int start, const KeyRange& own, int stage) {
    if (start >= own.end || start + P::kKeyTile <= own.begin) return;
    // A whole tile needs no branch between its products.
    if (start + P::kKeyTile <= own.end)
      take_keys(start, P::kKeyTile, own, stage);
    else
      take_keys(start, own.end - start, own, stage);
  }

  template <int Pending>
  DEVICE static void wait_for_stage() {
    wait_for_copies<Pending>();
    __syncthreads();
  }

  DEVICE void merge_key_warps() {
    if constexpr (P::kKeyWarps > 1) {
      static_assert(4 * (kThreads - kMembers) * 2 * kRowTiles * (4 * kValueSteps + 2) <= kStageBytes);
      softmax.template merge_parts<P::kKeyWarps, kMembers>(reinterpret_cast<float*>(stage_at(0)), key_warp,
                                                           threadIdx.x % kMembers, [] { __syncthreads(); });
    }
  }

  // Each block leaves its sums in memory. The last to arrive merges them all, in a fixed order, and goes on.
  DEVICE bool gather_splits() {
    constexpr int kPartVectors = decltype(softmax)::kSavedVectors * kMembers;
    Words<4>* all = p.partial_sums + u64(query_tile) * P::kSplits * kPartVectors + threadIdx.x % kMembers;
    if (key_warp == 0) softmax.template save<kMembers>(all + split * kPartVectors);
    if (!is_last_to_arrive(p.arrivals + query_tile, P::kSplits)) return false;
    softmax.template restore<P::kSplits / P::kKeyWarps, kMembers>(
        all + key_warp * (P::kSplits / P::kKeyWarps) * kPartVectors);
    merge_key_warps();
    return true;
  }

  DEVICE void run() {
    const bool has_queries = softmax.first_query < p.queries;
    wait_for_previous_kernel();
    fetch_queries();
    KeyRange fetched = keys_seen<kQueries>(p, head, first_query);
    const KeyRange own = keys_seen<16 * kRowTiles>(p, head, softmax.first_query);
    // The mask is read in aligned pairs.
    int first_start = fetched.begin / 16 * 16;
    if constexpr (P::kSplits > 1) {
      constexpr int kRound = P::kSplits * kStageKeys;
      const int share = (maximum(fetched.end - first_start, 0) + kRound - 1) / kRound * kStageKeys;
      first_start += split * share;
      fetched.end = minimum(fetched.end, first_start + share);
    }
    constexpr int kAhead = P::kStages > 1 ? P::kStages - 1 : 1;
#pragma unroll
    for (int stage = 0; stage < kAhead; ++stage)
      fetch_keys(first_start + stage * kStageKeys, fetched.end, stage);
    wait_for_stage<kAhead - 1>();
#pragma unroll
    for (int i = 0; i < kRowTiles * kKeySteps; ++i) {
      query_rows.load_a(queries[i / kKeySteps][i % kKeySteps], warp_row + i / kKeySteps * 16, i % kKeySteps);
      round_operand(queries[i / kKeySteps][i % kKeySteps]);
    }

    // One stage is enough only if it holds every key.
    for (int start = first_start, stage = 0;; stage = (stage + 1) % P::kStages) {
      if constexpr (P::kStages > 1)
        fetch_keys(start + kAhead * kStageKeys, fetched.end, (stage + kAhead) % P::kStages);
      if (has_queries) take_tile(start + key_warp * P::kKeyTile, own, stage);
      start += kStageKeys;
      if (P::kStages == 1 || start >= fetched.end) break;
      wait_for_stage<kAhead - 1>();
    }
    merge_key_warps();
    if constexpr (P::kSplits > 1) {
      if (!gather_splits()) return;
    }
    if (has_queries && key_warp == 0) softmax.write_results(query_rows, warp_row);
  }
};

template <class P>
DEVICE void attend(const P& p) {
  let_next_kernel_start();
  Attention<P>{p}.run();
}

}  // namespace sm80
