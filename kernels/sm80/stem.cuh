// A network's first steps in one kernel: an image of a few channels, in any layout and type, is converted and
// convolved, and perhaps max-pooled with a stride of 2.
//
// A block first converts the pixels of a band into shared memory, channels last and with hardly any padding.
// A row of the filter is then a run of words, whatever the stride, and the reduction takes four of them at a
// time. The weights are operand A, and stay in registers while a warp walks down a strip of the band. Its
// lanes hold neighbouring channels, so a store writes whole pixels. A pool comes before the epilogue, which
// never falls as the sums rise.
#pragma once

#include "generic/output_batch.cuh"
#include "ptx/mma_sync.cuh"

namespace sm80 {

template <class P>
struct Stem {
  using Element = typename P::Element;
  // A warp's tiles, of 16 channels and of 8 columns.
  static constexpr int kDown = P::kLanes / 2, kAcross = P::kColumnTiles;
  static constexpr bool kPools = P::kWindow > 0;
  static constexpr int kPixelBytes = P::kPixelLanes * sizeof(Element);
  static constexpr int kColumnWords = P::kStrideX * kPixelBytes / 4;
  static constexpr int kRowQuads = (P::kRowWords + 3) / 4, kQuads = P::kTapsY * kRowQuads;
  static constexpr int kSteps = (kQuads + 1) / 2;
  // A unit is the fewest pixels that fill whole words.
  static constexpr int kUnitWords = P::kUnitPixels * kPixelBytes / 4, kPitch = P::kUnits * kUnitWords;
  static constexpr u32 kLeast = kSame<Element, i8> ? 0x80000000 : 0xff800000;
  using Sums = u32[kDown][4];

  const P& p;
  const int lane = threadIdx.x % 32, t = lane % 4;
  const int group = threadIdx.x / 32 % P::kGroups, strip = threadIdx.x / 32 / P::kGroups;
  const u32 band = blockIdx.x / p.segments, image = band / p.bands;
  const int block_x = blockIdx.x % p.segments * (P::kStrips * P::kStripResults);
  const int first_x = block_x + strip * P::kStripResults, first_y = band % p.bands * P::kBandRows;
  const int channel = (8 * group + lane / 4) * P::kLanes;
  Words<4> weights[kDown][kSteps];

  // Of the convolution. A strip's pooled column i ends at its column 2i + 1; the first window of 3 is lost.
  DEVICE static int column_of(int x) { return kPools ? 2 * x - P::kPoolPad - (P::kWindow - 2) : x; }
  DEVICE int top() const { return kPools ? 2 * first_y - P::kPoolPad : first_y; }

  DEVICE void convert_input() const {
    constexpr int kValues = P::kUnitPixels * P::kChannels, kAll = P::kInputRows * P::kUnits;
    constexpr int kRounds = (kAll + P::kThreads - 1) / P::kThreads, kMostAtOnce = P::kLoadsAtOnce / kValues;
    constexpr int kBatches = (kRounds + kMostAtOnce - 1) / kMostAtOnce;
    constexpr int kAtOnce = (kRounds + kBatches - 1) / kBatches;
    const auto* source = p.source + i64(image) * p.image_stride;
    const int up = top() * P::kStrideY - p.pad_y, left = column_of(block_x) * P::kStrideX - p.pad_x;
#pragma unroll 1
    for (u32 first = threadIdx.x; first < kAll; first += P::kThreads * kAtOnce) {
      Packed<typename P::Source, 1> stored[kAtOnce][kValues];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const u32 unit = first + P::kThreads * i;
        const int y = up + unit / P::kUnits, x = left + unit % P::kUnits * P::kUnitPixels;
        const auto* corner = source + (y * p.row_stride + x * p.column_stride);
#pragma unroll
        for (int v = 0; v < kValues; ++v) {
          stored[i][v] = p.source_padding();
          if ((unit < kAll) & is_within(y, p.height) & is_within(x + v / P::kChannels, p.width))
            stored[i][v].load(corner + v / P::kChannels * p.column_stride +
                              i64(v % P::kChannels) * p.channel_stride);
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        float values[P::kUnitPixels * P::kPixelLanes] = {};
#pragma unroll
        for (int v = 0; v < kValues; ++v)
          values[v / P::kChannels * P::kPixelLanes + v % P::kChannels] = p.source_value(stored[i][v]);
        const auto encoded = p.encode_input(values);
        const u32 unit = first + P::kThreads * i;
#pragma unroll
        for (int w = 0; w < kUnitWords; ++w)
          if (unit < kAll) reinterpret_cast<u32*>(shared_memory())[unit * kUnitWords + w] = encoded.word[w];
      }
    }
  }

  // Lane t gets columns 2t and 2t + 1 of a tile to pool, or else t and t + 4, so that each store is one run.
  DEVICE void multiply(Sums (&d)[kAcross], int row) const {
    const int g = lane / 4,
              column = column_of(first_x) - column_of(block_x) + (kPools ? g : g / 2 + g % 2 * 4);
    const u32* window =
        reinterpret_cast<const u32*>(shared_memory()) + row * P::kStrideY * kPitch + column * kColumnWords;
    // Past the filter's row its last word is read again, for weights of zero.
    const u32 *words = window + t, *last = window + minimum(4 * kRowQuads - 4 + t, P::kRowWords - 1);
    auto load = [&](int quad, int tile) {
      const int offset = quad / kRowQuads * kPitch + 8 * tile * kColumnWords;
      return quad % kRowQuads == kRowQuads - 1 ? last[offset] : words[offset + quad % kRowQuads * 4];
    };
#pragma unroll
    for (int i = 0; i < kSteps * kAcross; ++i) {
      const int step = i / kAcross, j = i % kAcross;
      const bool is_whole = 2 * step + 1 < kQuads;
      const u32 low = load(2 * step, j), high = is_whole ? load(2 * step + 1, j) : 0;
#pragma unroll
      for (int m = 0; m < kDown; ++m)
        if (const auto& a = weights[m][step].word; is_whole || kSame<Element, i8>)
          mma<Element>(d[j][m], a, low, high);
        else
          mma_short(d[j][m], a[0], a[1], low);
    }
  }

  template <int Pixels>
  DEVICE void store_row(const ChannelConstants<P>& constants, int y, auto&& sum_of) const {
    constexpr int kLost = P::kWindow == 3;
    const u32 start = (image * p.out_height + y) * p.out_width + first_x;
    const u32 end = start + minimum<int>(P::kStripResults, p.out_width - first_x);
    auto pixel_of = [&](int i) { return i == 0 && t < kLost ? end : start + 4 * i + t - kLost; };
    OutputBatch<P, Pixels> batch;
    batch.load(p, channel, end, pixel_of);
    batch.finish(p, constants, channel, end, pixel_of,
                 [&](int i, int c) { return sum_as_float<Element>(sum_of(i, c)); });
  }

  DEVICE void convolve(const ChannelConstants<P>& constants, int rows) const {
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      Sums d[kAcross] = {};
      multiply(d, row);
      store_row<2 * kAcross>(constants, first_y + row,
                             [&](int i, int c) { return d[i / 2][c / 2][c % 2 * 2 + i % 2]; });
    }
  }

  // A window of 3 starts at the second column of the lane to its left.
  DEVICE u32 pool_across(const Sums (&d)[kAcross], int tile, int c) const {
    auto sum = [&](int j, int i) {
      const bool may_lack = (j == 0 && P::kPoolPad > 0) || P::kOverhangs;
      const bool exists = !may_lack || is_within(column_of(first_x) + 8 * j + 2 * t + i, p.conv_width);
      return exists ? d[j][c / 2][c % 2 * 2 + i] : kLeast;
    };
    const u32 pair = larger_sum<Element>(sum(tile, 0), sum(tile, 1));
    if constexpr (P::kWindow == 2) return pair;
    const u32 sent = t < 3 || tile == 0 ? sum(tile, 1) : sum(tile - 1, 1);
    return larger_sum<Element>(
        pair, __float_as_uint(__shfl_sync(~0u, __uint_as_float(sent), lane - t + (t + 3) % 4)));
  }

  DEVICE void convolve_and_pool(const ChannelConstants<P>& constants, int pooled_rows) const {
    u32 best[kAcross * P::kLanes];
#pragma unroll
    for (u32& each : best) each = kLeast;
#pragma unroll 1
    for (int row = 0; row < 2 * (pooled_rows - 1) + P::kWindow; ++row) {
      u32 pooled[kAcross * P::kLanes];
#pragma unroll
      for (u32& each : pooled) each = kLeast;
      if (is_within(top() + row, p.conv_height)) {
        Sums d[kAcross] = {};
        multiply(d, row);
#pragma unroll
        for (int i = 0; i < kAcross * P::kLanes; ++i) {
          pooled[i] = pool_across(d, i / P::kLanes, i % P::kLanes);
          best[i] = larger_sum<Element>(best[i], pooled[i]);
        }
      }
      if (row < P::kWindow - 1 || (row + P::kWindow) % 2 == 0) continue;
      store_row<kAcross>(constants, first_y + (row + 1 - P::kWindow) / 2,
                         [&](int i, int c) { return best[i * P::kLanes + c]; });
      // A window of 3 shares its last row with the next.
#pragma unroll
      for (int i = 0; i < kAcross * P::kLanes; ++i) best[i] = P::kWindow == 3 ? pooled[i] : kLeast;
    }
  }

  DEVICE void run() {
#pragma unroll
    for (int i = 0; i < kDown * kSteps; ++i)
      weights[i / kSteps][i % kSteps] = p.weights[(group * kDown * kSteps + i) * 32 + lane];
    const ChannelConstants<P> constants(p, channel);
    wait_for_previous_kernel();
    convert_input();
    __syncthreads();
    if (first_x >= p.out_width) return;
    const int rows = minimum<int>(P::kBandRows, p.out_height - first_y);
    if constexpr (kPools)
      convolve_and_pool(constants, rows);
    else
      convolve(constants, rows);
  }
};

template <class P>
DEVICE void run_stem(const P& p) {
  let_next_kernel_start();
  Stem<P>{p}.run();
}

}  // namespace sm80
