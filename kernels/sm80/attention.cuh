// Attention in FP16 on tensor cores. A warp takes 16 queries and a block 64; the scores of 64 keys at a time
// stay in registers, where they already lie as operand A of the second product.
#pragma once

#include "generic/attention.cuh"
#include "sm80/tile.cuh"

namespace sm80 {

template <class P>
struct Attention {
  static constexpr int kKeySteps = (P::kKeySize + 15) / 16, kValueSteps = (P::kValueSize + 15) / 16;
  using KeyTile = Tile<Half, 64, 16 * kKeySteps, 128>;
  using ValueTile = Tile<Half, 64, 16 * kValueSteps, 128>;

  const P& p;
  const u32 head = blockIdx.x / p.query_tiles;
  const int first_query = blockIdx.x % p.query_tiles * 64;
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, warp_row = threadIdx.x / 32 * 16;
  KeyTile keys{shared_memory()};
  ValueTile values{shared_memory() + KeyTile::kBytes};
  u32 queries[kKeySteps][4];
  u32 sums[2 * kValueSteps][4] = {};
  RunningSoftmax softmax[2];  // Rows g and g + 8. The sums are this thread's columns' only.

  DEVICE int query_of(int half) const { return first_query + warp_row + 8 * half + g; }

  DEVICE void fetch(int start) {
    const u32 first = head * p.keys + start;
    keys.fetch(p.keys - start, P::kKeySize,
               [&](int row, int at, int count) { return p.template packed_k<Half>(first + row, at, count); });
    values.fetch(p.keys - start, P::kValueSize, [&](int row, int at, int count) {
      return p.template packed_v<Half>(first + row, at, count);
    });
  }

  // Turns one row's scores into weights.
  DEVICE void weigh(u32 (&scores)[8][4], int half, int start) {
    float row[16], largest = lowest<float>();
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int key = start + i / 2 * 8 + 2 * t + i % 2;
      row[i] = key < p.keys ? __uint_as_float(scores[i / 2][2 * half + i % 2]) * p.scale : lowest<float>();
      if constexpr (P::kMasked)
        if (key < p.keys && query_of(half) < p.queries)
          row[i] += p.mask_at(head * p.queries + query_of(half), key);
      largest = fmaxf(largest, row[i]);
    }
    const float factor = softmax[half].raise_to(team_max<4>(largest));
#pragma unroll
    for (int i = 0; i < 4 * kValueSteps; ++i) {
      u32& sum = sums[i / 2][2 * half + i % 2];
      sum = __float_as_uint(__uint_as_float(sum) * factor);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float first = softmax[half].weight_of(row[2 * i]),
                  second = softmax[half].weight_of(row[2 * i + 1]);
      softmax[half].sum += first + second;
      scores[i][2 * half] = pack_halves<false>(first, second);
    }
  }

  DEVICE void take_keys(int start) {
    u32 scores[8][4] = {}, b[4];
#pragma unroll
    for (int n = 0; n < 4; ++n)
#pragma unroll
      for (int step = 0; step < kKeySteps; ++step) {
        if (start + 16 * n >= p.keys) continue;
        keys.load_b(b, 16 * n, step);
        mma<Half>(scores[2 * n], queries[step], b[0], b[1]),
            mma<Half>(scores[2 * n + 1], queries[step], b[2], b[3]);
      }
    weigh(scores, 0, start), weigh(scores, 1, start);
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      if (start + 16 * step >= p.keys) continue;
      const u32 weights[4] = {scores[2 * step][0], scores[2 * step][2], scores[2 * step + 1][0],
                              scores[2 * step + 1][2]};
#pragma unroll
      for (int n = 0; n < kValueSteps; ++n) {
        values.load_b_transposed(b, 16 * n, step);
        mma<Half>(sums[2 * n], weights, b[0], b[1]), mma<Half>(sums[2 * n + 1], weights, b[2], b[3]);
      }
    }
  }

  DEVICE void run() {
    keys.fetch(p.queries - first_query, P::kKeySize, [&](int row, int at, int count) {
      return p.template packed_q<Half>(head * p.queries + first_query + row, at, count);
    });
    keys.share();
    fetch(0);
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kKeySteps; ++step) keys.load_a(queries[step], warp_row, step);
    for (int start = 0; start < p.keys; start += 64) {
      __syncthreads();
      keys.share(), values.share();
      __syncthreads();
      fetch(start + 64);
      if (first_query + warp_row < p.queries) take_keys(start);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float inverse = p.keys > 0 ? 1 / team_sum<4>(softmax[half].sum) : 0;
#pragma unroll
      for (int n = 0; n < 2 * kValueSteps; ++n) {
        float results[2] = {__uint_as_float(sums[n][2 * half]) * inverse,
                            __uint_as_float(sums[n][2 * half + 1]) * inverse};
        if (query_of(half) < p.queries && 8 * n + 2 * t < P::kValueSize)
          p.write_y(results, head * p.queries + query_of(half), 8 * n + 2 * t, P::kValueSize - 8 * n - 2 * t);
      }
    }
  }
};

template <class P>
DEVICE void attend(const P& p) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  Attention<P>{p}.run();
}

}  // namespace sm80
