// [1x1 ->] depthwise 3x3 -> 1x1 in FP16, with nothing between them leaving the registers.
//
// A warp takes a strip 16 input pixels wide, and walks the wide channels 16 at a time. Rows g and g + 8 of a
// fragment are pixels 2g and 2g + 1 of an image row, so a filter's other columns are one shuffle away, and
// the lanes with g = 7 only serve as halo. The depthwise filter runs on tensor cores too, as diagonal
// matrices: widening and multiplying each element by itself would take three times the instructions.
// The warps of a block share only the stream of weights.
#pragma once

#include "sm80/block_parts.cuh"

namespace sm80 {

template <class P>
struct DepthwiseBlock {
  static constexpr int kStride = P::kStride, kFragments = P::kTileHeight / kStride;
  static constexpr int kRows = (P::kTileHeight - 1) * kStride + 3;
  static constexpr bool kExpands = P::kInputSteps > 0;
  // With nothing to expand, the input is loaded two chunks at a time.
  static constexpr int kChunksAtOnce = kExpands ? 1 : 2, kHeldSteps = kExpands ? P::kInputSteps : 2;
  static constexpr int kStepsInLoad = kHeldSteps % 2 ? 1 : 2;

  // A chunk's weights: [octet][step] to expand, [output octet] to project, then for each octet two biases as
  // [t][4] and the taps as [g, or 8 for zeros][12].
  static constexpr int kProjection = 2 * P::kInputSteps * kFragmentBytes;
  static constexpr int kTables = kProjection + P::kOutputOctets * kFragmentBytes;
  static constexpr int kBiasBytes = 64, kTapBytes = 48, kTableBytes = 2 * kBiasBytes + 9 * kTapBytes;
  static_assert(kTables + 2 * kTableBytes == P::kChunkBytes);

  const P& p;
  const TileOrigin origin;
  const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  const int top = origin.y * kStride - p.pad_y, left = origin.x * kStride - p.pad_x + 2 * g;
  u32 input[kRows][kHeldSteps][4];
  u32 sums[kFragments][P::kOutputOctets][4] = {};

  DEVICE u32 row_mask(int row) const { return u32(top + row) < u32(p.height) ? ~0u : 0; }
  DEVICE u32 column_mask(int odd) const { return u32(left + odd) < u32(p.width) ? ~0u : 0; }

  // What lies past the last channel is not ours to multiply, even by zero.
  DEVICE static u32 channel_mask(int channel) {
    if constexpr (P::kInputs % (4 * kStepsInLoad) == 0) return ~0u;
    return channel + 1 < P::kInputs ? ~0u : channel < P::kInputs ? 0xffff : 0;
  }

  DEVICE void load_input(int first_channel) {
    constexpr int kLanes = 4 * kStepsInLoad;
    const Words<4>* corner =
        p.input + (i64(origin.image) * p.image_pitch + i64(top) * p.row_pitch + i64(left) * p.pixel_pitch);
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i)
#pragma unroll
      for (int step = 0; step < kHeldSteps; step += kStepsInLoad) {
        const int row = i / 2, odd = i % 2, channel = first_channel + 16 * step + kLanes * t;
        const auto* pixel = reinterpret_cast<const Half*>(corner + (row * p.row_pitch + odd * p.pixel_pitch));
        const auto loaded =
            load_if<Half, kLanes>(row_mask(row) & column_mask(odd) && channel < P::kInputs, pixel + channel);
#pragma unroll
        for (int j = 0; j < kLanes / 2; ++j)
          input[row][step + j / 2][j % 2 * 2 + odd] = loaded.word[j] & channel_mask(channel + 2 * j);
      }
  }

  // cells[row][i] is the depthwise filter's input at pixel 2g + i.
  DEVICE void expand(u32 (&cells)[kRows][4], u32 chunk, int held, int octet) const {
    if constexpr (kExpands) {
      const auto bias = shared_at<Words<4>>(chunk + kTables + octet * kTableBytes + 16 * t);
      Words<4> d[kRows];
#pragma unroll
      for (int step = 0; step < P::kInputSteps; ++step) {
        const auto b =
            shared_at<Words<2>>(chunk + (octet * P::kInputSteps + step) * kFragmentBytes + 8 * lane);
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          if (step == 0) d[row] = bias;
          multiply_by_fragment(d[row].word, input[row][step], b);
        }
      }
#pragma unroll
      for (int i = 0; i < 2 * kRows; ++i)
        cells[i / 2][i % 2] =
            p.activate_first(d[i / 2].word + i % 2 * 2) & row_mask(i / 2) & column_mask(i % 2);
    } else {
#pragma unroll
      for (int i = 0; i < 2 * kRows; ++i) cells[i / 2][i % 2] = input[i / 2][held][2 * octet + i % 2];
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row)
#pragma unroll
      for (int i = 0; i < 3 - kStride; ++i)
        cells[row][2 + i] =
            __float_as_uint(__shfl_sync(~0u, __uint_as_float(cells[row][i]), (lane + 4) % 32));
  }

  // The two halves of a fragment of results are neighbours in a row or, with stride 2, in a column.
  DEVICE void filter(u32 (&results)[kFragments][4], const u32 (&cells)[kRows][4], u32 chunk,
                     int octet) const {
    const u32 table = chunk + kTables + octet * kTableBytes + kBiasBytes;
    const auto bias = shared_at<Words<4>>(table + 16 * t);
    // The outer taps of each row, then the middle ones.
    Words<4> taps[3];
#pragma unroll
    for (int i = 0; i < 3; ++i)
      taps[i] = shared_at<Words<4>>(table + kBiasBytes + (g / 2 == t ? g : 8) * kTapBytes + 16 * i);
    auto tap = [&](int i) { return taps[i / 4].word[i % 4]; };
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      Words<4> d = bias;
#pragma unroll
      for (int y = 0; y < 3; ++y) {
        auto cell = [&](int x, int half) {
          return kStride == 1 ? cells[f + y][x + half] : cells[4 * f + 2 * half + y][x];
        };
        const u32 outer[4] = {cell(0, 0), cell(0, 1), cell(2, 0), cell(2, 1)};
        mma<Half>(d.word, outer, tap(2 * y), tap(2 * y + 1));
        mma_short(d.word, cell(1, 0), cell(1, 1), tap(6 + y));
      }
      results[f][2 * octet] = p.activate_middle(d.word);
      results[f][2 * octet + 1] = p.activate_middle(d.word + 2);
    }
  }

  DEVICE void add_chunk(u32 chunk, int held) {
    u32 results[kFragments][4];
#pragma unroll
    for (int octet = 0; octet < 2; ++octet) {
      u32 cells[kRows][4];
      expand(cells, chunk, held, octet);
      filter(results, cells, chunk, octet);
    }
#pragma unroll
    for (int octet = 0; octet < P::kOutputOctets; ++octet) {
      const auto b = shared_at<Words<2>>(chunk + kProjection + octet * kFragmentBytes + 8 * lane);
#pragma unroll
      for (int f = 0; f < kFragments; ++f) multiply_by_fragment(sums[f][octet], results[f], b);
    }
  }

  DEVICE void fetch_chunk(int chunk) const {
    if (chunk < p.chunks)
      copy_to_shared<P::kChunkBytes, P::kThreads>(u32(chunk) % P::kStages * P::kChunkBytes,
                                                  p.weights + chunk * (P::kChunkBytes / 16));
    commit_copies();
  }

  DEVICE void finish() const {
    constexpr int kOctets = P::kLanes / 2, kPixels = P::kBatchPixels;
#pragma unroll
    for (int octet = 0; octet < P::kOutputOctets; octet += kOctets) {
      const int channel = 8 * octet + P::kLanes * t;
      const ChannelConstants<P> constants(p, channel);
#pragma unroll
      for (int first = 0; first < 2 * kFragments; first += kPixels) {
        auto pixel_of = [&](int i) {
          return kStride == 1 ? origin.output_pixel(p, (first + i) / 2, 2 * g + i % 2)
                              : origin.output_pixel(p, first + i, g);
        };
        OutputBatch<P, kPixels> batch;
        batch.load(p, channel, kNoPixel, pixel_of);
        batch.finish(p, constants, channel, kNoPixel, pixel_of, [&](int i, int c) {
          return __uint_as_float(sums[(first + i) / 2][octet + c / 2][i % 2 * 2 + c % 2]);
        });
      }
    }
  }

  DEVICE void run(bool stores) {
#pragma unroll 1
    for (int chunk = 0; chunk < P::kStages - 1; ++chunk) fetch_chunk(chunk);
    wait_for_previous_kernel();
    if constexpr (kExpands) load_input(0);
#pragma unroll 1
    for (int first = 0; first < p.chunks; first += kChunksAtOnce) {
      if constexpr (!kExpands) load_input(16 * first);
#pragma unroll
      for (int held = 0; held < kChunksAtOnce; ++held) {
        wait_for_copies<P::kStages - 2>();
        __syncthreads();
        fetch_chunk(first + held + P::kStages - 1);
        add_chunk(u32(first + held) % P::kStages * P::kChunkBytes, held);
      }
    }
    if (stores && g < 7) finish();
  }
};

template <class P>
DEVICE void run_depthwise_block(const P& p) {
  let_next_kernel_start();
  const u32 block = p.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const u32 tile = block * (P::kThreads / 32) + threadIdx.x / 32;
  DepthwiseBlock<P>{p, TileOrigin::of(p, minimum<u32>(tile, p.tiles - 1))}.run(tile < p.tiles);
}

}  // namespace sm80
