// A matrix product of at most 8 rows, as in decoding, whose time is that of reading its weights. They go from
// memory straight to the registers, and the first ones set out while the kernels before still run.
//
// A block has 8 x kLanes filters, and its warps take their 64-byte slabs in turn. The weights are packed as
// for conv.cuh. With kNormalises the rows pass a layer norm on their way to shared memory.
#pragma once

#include "generic/block.cuh"
#include "generic/output_batch.cuh"
#include "sm80/packed_codes.cuh"

namespace sm80 {

template <class P>
struct FewRows {
  using Element = typename P::Element;
  static constexpr int kThreads = 32 * P::kWarps, kM = P::kLanes / 2;
  static constexpr int kTurns = (P::kSlabs + P::kWarps - 1) / P::kWarps;
  static constexpr int kAhead = kTurns < P::kAhead ? kTurns : P::kAhead;
  // Of 8 elements, in a row and in a thread.
  static constexpr int kVectors = 4 * P::kSlabs, kOwnVectors = (kVectors + kThreads - 1) / kThreads;
  static constexpr int kRowPitch = 16 * (kVectors + 1);

  const P& p;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const char* const weights = p.weights + (u64(blockIdx.x) * P::kSlabs + warp) * P::kSlabBytes;
  CodeFragment<P::kCodeBits> fragments[kAhead][kM];
  u32 d[kM][4] = {};

  DEVICE bool has_slab(int turn) const {
    return turn < P::kSlabs / P::kWarps || turn * P::kWarps + warp < P::kSlabs;
  }
  DEVICE void fetch_weights(int turn, int slot) {
    if (!has_slab(turn)) return;
#pragma unroll
    for (int m = 0; m < kM; ++m) fragments[slot][m].load(weights + turn * P::kWarps * P::kSlabBytes, m, kM);
  }

  DEVICE static int column_of(int vector) { return 8 * (vector * kThreads + threadIdx.x); }
  DEVICE static void stage(const Packed<Element, 8>& elements, int row, int vector) {
    if (column_of(vector) < 8 * kVectors)
      elements.store(reinterpret_cast<Element*>(shared_memory() + row * kRowPitch) + column_of(vector));
  }

  DEVICE void stage_rows() const {
    wait_for_previous_kernel();
    Packed<Element, 8> elements[P::kMostRows][kOwnVectors];
#pragma unroll
    for (int i = 0; i < P::kMostRows * kOwnVectors; ++i) {
      const int row = i / kOwnVectors, column = column_of(i % kOwnVectors);
      elements[row][i % kOwnVectors] =
          p.template packed_x<Element>(row, column, row < p.rows ? P::kDepth - column : 0);
    }
#pragma unroll
    for (int i = 0; i < P::kMostRows * kOwnVectors; ++i)
      stage(elements[i / kOwnVectors][i % kOwnVectors], i / kOwnVectors, i % kOwnVectors);
  }

  DEVICE void stage_normalised_rows() const {
    float scale[kOwnVectors][8], bias[kOwnVectors][8] = {};
#pragma unroll
    for (int v = 0; v < kOwnVectors; ++v) {
      p.read_scale(scale[v], 0, column_of(v), P::kDepth - column_of(v), 0);
      if constexpr (P::kHasBias) p.read_bias(bias[v], 0, column_of(v), P::kDepth - column_of(v), 0);
    }
    wait_for_previous_kernel();
    for (int row = 0; row < p.rows; ++row) {
      float x[kOwnVectors][8], sum = 0, squares = 0;
#pragma unroll
      for (int v = 0; v < kOwnVectors; ++v) p.read_x(x[v], row, column_of(v), P::kDepth - column_of(v), 0);
      const auto for_each = [&](auto&& visit) {
#pragma unroll
        for (int i = 0; i < 8 * kOwnVectors; ++i)
          if (column_of(i / 8) + i % 8 < P::kDepth) visit(x[i / 8][i % 8], i / 8, i % 8);
      };
      if constexpr (P::kSubtractsMean) {
        for_each([&](float value, int, int) { sum += value; });
        const float mean = team_sum<kThreads>(sum) / P::kDepth;
        for_each([&](float& value, int, int) { value -= mean; });
      }
      for_each([&](float value, int, int) { squares += value * value; });
      const float inverse = 1 / sqrtf(team_sum<kThreads>(squares) / P::kDepth + p.epsilon);
      for_each([&](float& value, int v, int l) { value = value * inverse * scale[v][l] + bias[v][l]; });
#pragma unroll
      for (int v = 0; v < kOwnVectors; ++v) stage(pack<Element>(x[v]), row, v);
    }
  }

  DEVICE void multiply() {
    // The sums of rows that do not exist are dropped.
    const u32 rows = shared_address(shared_memory()) + minimum<int>(lane % 8, p.rows - 1) * kRowPitch +
                     16 * (4 * warp + lane / 8);
#pragma unroll 1
    for (int first = 0; first < kTurns; first += kAhead) {
#pragma unroll
      for (int slot = 0; slot < kAhead; ++slot) {
        if (!has_slab(first + slot)) break;
        u32 b[4];
        load_matrices(b, rows + (first + slot) * P::kWarps * 64);
#pragma unroll
        for (int m = 0; m < kM; ++m) {
          Words<4> a[2];
          fragments[slot][m].unpack(a);
          mma<Element>(d[m], a[0].word, b[0], b[1]);
          mma<Element>(d[m], a[1].word, b[2], b[3]);
        }
        if constexpr (kTurns > kAhead) fetch_weights(first + slot + kAhead, slot);
      }
    }
  }

  // The first warp ends with the whole sums.
  DEVICE void gather_sums() {
    Words<4>* all = reinterpret_cast<Words<4>*>(shared_memory() + P::kMostRows * kRowPitch) + lane;
#pragma unroll
    for (int m = 0; m < kM; ++m) all[(warp * kM + m) * 32] = {d[m][0], d[m][1], d[m][2], d[m][3]};
    __syncthreads();
    if (warp > 0) return;
#pragma unroll
    for (int i = kM; i < P::kWarps * kM; ++i) {
      const Words<4> sums = all[i * 32];
#pragma unroll
      for (int j = 0; j < 4; ++j) d[i % kM][j] = add_sums<Element>(d[i % kM][j], sums.word[j]);
    }
  }

  DEVICE void run() {
#pragma unroll
    for (int turn = 0; turn < kAhead; ++turn) fetch_weights(turn, turn);
    const int channel = (blockIdx.x * 8 + lane / 4) * P::kLanes;
    const ChannelConstants<P> constants(p, channel);
    if constexpr (P::kNormalises)
      stage_normalised_rows();
    else
      stage_rows();
    const auto row_of = [&](int i) { return u32(lane % 4 * 2 + i); };
    OutputBatch<P, 2> batch;
    if (warp == 0) batch.load(p, channel, p.rows, row_of);
    __syncthreads();
    multiply();
    gather_sums();
    if (warp == 0)
      batch.finish(p, constants, channel, p.rows, row_of,
                   [&](int i, int c) { return sum_as_float<Element>(d[c / 2][c % 2 * 2 + i]); });
  }
};

template <class P>
DEVICE void multiply_few_rows(const P& p) {
  let_next_kernel_start();
  FewRows<P>{p}.run();
}

}  // namespace sm80
