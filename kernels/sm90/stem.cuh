// A network's first steps in one kernel: an image of a few channels, in any layout and type, is convolved and
// max-pooled with a stride of 2, and only the pooled result reaches memory.
//
// A block is one warpgroup, and makes a band of pooled rows. It first folds the input that it needs into
// shared memory: each block of pixels that one stride covers becomes one pixel, whose 16-byte pieces lie in
// separate planes, [row][plane][pixel]. Without a swizzle wgmma reads such pieces from any address, so every
// tap reads the same copy. Each row of the convolution is then one chain of wgmmas, whose sums are pooled as
// they are: the epilogue never falls as they rise, so it can follow the pool, on a quarter of the values.
//
// Where the last plane would be half empty, its other half holds that of the pixel below, and so serves two
// taps. Shared memory bounds the products, so a few weights are kept in registers instead.
#pragma once

#include "generic/output_batch.cuh"
#include "generic/reductions.cuh"
#include "ptx/hopper.cuh"

namespace sm90 {

template <class P>
struct Stem {
  using Element = typename P::Element;
  using Sums = u32[1][P::kRowPixels / 2];
  static constexpr int kGroups = P::kRowPixels / 8, kPieceLanes = 16 / sizeof(Element);
  static constexpr int kPitch = P::kRowPixels + P::kTapsX - 1;
  static constexpr int kRows = 2 * (P::kBandRows - 1) + P::kWindow + P::kTapsY - 1;
  // The reduction runs over pieces, two to a wgmma, in the order of their addresses.
  static constexpr int kPairPieces = (2 * P::kPlanes - P::kPairsRows) * P::kTapsX;  // Of two rows of taps.
  static constexpr int kPieces = kPairPieces * P::kTapsY / 2, kSteps = (kPieces + 1) / 2;
  static constexpr int kWeightBytes = P::kWeightsInRegisters ? 0 : kSteps * 2048;
  using Weights = u32[P::kWeightsInRegisters ? kSteps : 1][4];

  const P& p;
  const int channel_tile = blockIdx.x % p.channel_tiles;
  const u32 strip = blockIdx.x / p.channel_tiles, band = strip / p.segments, image = band / p.bands;
  const int first_x = strip % p.segments * P::kSegmentColumns, first_y = band % p.bands * P::kBandRows;
  // Of the convolution's result. Pooled column i of the tile ends at its column 2i + 1.
  const int left = 2 * (first_x - P::kHalo) - P::kPoolPad + P::kWindow - 2, top = 2 * first_y - P::kPoolPad;

  DEVICE static constexpr int offset_of(int piece) {
    piece = piece < kPieces ? piece : kPieces - 1;
    const int plane = piece / kPairPieces * 2 * P::kPlanes + piece % kPairPieces / P::kTapsX;
    return (plane * kPitch + piece % P::kTapsX) * 16;
  }
  DEVICE static u64 unswizzled(u32 address, u32 between_pieces) {
    return address >> 4 | between_pieces >> 4 << 16 | u64(128 >> 4) << 32;
  }

  DEVICE void fold_input() const {
    constexpr int kValues = P::kCellsY * P::kCellsX * P::kChannels,
                  kAtOnce = kValues <= 12   ? (P::kRowPixels > 64 ? 6 : 4)
                            : kValues <= 24 ? 2
                                            : 1;
    const auto* source = p.source + i64(image) * p.image_stride;
#pragma unroll 1
    for (int first = threadIdx.x; first < kRows * kPitch; first += 128 * kAtOnce) {
      Packed<typename P::Source, 1> stored[kAtOnce][kValues];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int row = (first + 128 * i) / kPitch, column = (first + 128 * i) % kPitch;
        const int y = (top + row) * P::kStrideY - p.pad_y, x = (left + column) * P::kStrideX - p.pad_x;
        const auto* corner = source + (y * p.row_stride + x * p.column_stride);
#pragma unroll
        for (int v = 0; v < kValues; ++v) {
          const int down = v / P::kChannels / P::kCellsX, across = v / P::kChannels % P::kCellsX;
          stored[i][v] = p.source_padding();
          if ((row < kRows) & is_within(y + down, p.height) & is_within(x + across, p.width))
            stored[i][v].load(corner + (down * p.row_stride + across * p.column_stride +
                                        v % P::kChannels * p.channel_stride));
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
#pragma unroll
        for (int plane = 0; plane < P::kPlanes; ++plane) {
          const int row = (first + 128 * i) / kPitch, column = (first + 128 * i) % kPitch;
          float values[kPieceLanes] = {};
#pragma unroll
          for (int l = 0; l < kPieceLanes; ++l)
            if (plane * kPieceLanes + l < kValues)
              values[l] = p.source_value(stored[i][plane * kPieceLanes + l]);
          char* to = shared_memory() + kWeightBytes + ((row * P::kPlanes + plane) * kPitch + column) * 16;
          const auto piece = p.encode_input(values);
          if (P::kPairsRows && plane == P::kPlanes - 1) {
            const Words<2> half{piece.word[0], piece.word[1]};
            if (row < kRows) *reinterpret_cast<Words<2>*>(to) = half;
            if (row < kRows && row > 0)
              *reinterpret_cast<Words<2>*>(to - P::kPlanes * kPitch * 16 + 8) = half;
          } else if (row < kRows) {
            piece.store(reinterpret_cast<Element*>(to));
          }
        }
    }
  }

  // A block has nothing to do while its input comes, so an earlier one asks L2 for it.
  DEVICE void prefetch_later_image() const {
    constexpr int kColumns = 128 / sizeof(typename P::Source), kLines = kPitch * P::kStrideX / kColumns + 1;
    constexpr int kImageRows = kRows * P::kStrideY;
    if (image + p.images_ahead >= p.images) return;
    const auto* source = p.source + i64(image + p.images_ahead) * p.image_stride;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < P::kChannels * kImageRows * kLines; i += 128) {
      const int y = top * P::kStrideY - p.pad_y + i / kLines % kImageRows, channel = i / kLines / kImageRows;
      const int x = maximum<int>(left * P::kStrideX - p.pad_x, 0) + i % kLines * kColumns;
      if (is_within(y, p.height) & is_within(x, p.width))
        prefetch_line_to_l2(source + (y * p.row_stride + x * p.column_stride + channel * p.channel_stride));
    }
  }

  DEVICE void multiply_row(Sums& d, const Weights& held, int row) const {
    const u32 weights = shared_address(shared_memory()),
              pixels = weights + kWeightBytes + row * P::kPlanes * kPitch * 16;
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const u64 b =
          unswizzled(pixels, offset_of(2 * step + 1) - offset_of(2 * step)) + offset_of(2 * step) / 16;
      if constexpr (P::kWeightsInRegisters)
        P::wgmma(d[0], held[step], b, step > 0);
      else
        P::wgmma(d[0], unswizzled(weights, 1024) + step * 2048 / 16, b, 0, 0, step > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(d);
  }

  static constexpr u32 kLeast = kSame<Element, i8> ? 0x80000000 : 0xff800000;

  // Lane t gets pooled columns 4j + t. A window of 3 starts at the second column of the lane to its left.
  DEVICE void pool_across(u32 (&pooled)[kGroups][2], const Sums& d) const {
    const int t = threadIdx.x % 4;
    auto sum = [&](int group, int half, int i) {
      const bool exists = !P::kOverhangs || is_within(left + 8 * group + 2 * t + i, p.conv_width);
      return exists ? d[0][4 * group + 2 * half + i] : kLeast;
    };
#pragma unroll
    for (int j = 0; j < kGroups; ++j)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        pooled[j][half] = larger_sum<Element>(sum(j, half, 0), sum(j, half, 1));
        if constexpr (P::kWindow == 3) {
          const u32 sent = t < 3 ? sum(j, half, 1) : j > 0 ? sum(j - 1, half, 1) : kLeast;
          pooled[j][half] = larger_sum<Element>(pooled[j][half], __shfl_sync(~0u, sent, t + 3, 4));
        }
      }
  }

  DEVICE void store_row(const u32 (&best)[kGroups][2], const ChannelConstants<P>& constants, int channel,
                        int y) const {
    const u32 start = (image * p.pooled_height + y) * p.pooled_width + first_x;
    const u32 end = start + minimum<int>(P::kSegmentColumns, p.pooled_width - first_x);
    auto pixel_of = [&](int j) {
      const int column = 4 * j + threadIdx.x % 4 - P::kHalo;
      return column < 0 ? end : start + column;
    };
    const OutputBatch<P, kGroups> all;
    all.finish(p, constants, channel, end, pixel_of,
               [&](int j, int half) { return sum_as_float<Element>(best[j][half]); });
  }

  DEVICE void run() {
    __shared__ Barrier weights_loaded;
    let_next_kernel_start();
    if (!P::kWeightsInRegisters && threadIdx.x == 0) {
      weights_loaded.init(1);
      fence_for_async_reads();
      weights_loaded.arrive_expecting(kWeightBytes);
      load_bytes(shared_address(shared_memory()), p.weights + channel_tile * kWeightBytes, kWeightBytes,
                 weights_loaded);
    }
    const int channel = channel_tile * 64 + threadIdx.x / 4 * 2;
    const ChannelConstants<P> constants(p, channel);
    wait_for_previous_kernel();
    fold_input();
    prefetch_later_image();
    Weights held;
    if constexpr (P::kWeightsInRegisters) {
      const u32* mine = reinterpret_cast<const u32*>(p.weights) + channel_tile * kSteps * 512 +
                        threadIdx.x / 32 * 64 + threadIdx.x % 32;
#pragma unroll
      for (int i = 0; i < 4 * kSteps; ++i) held[i / 4][i % 4] = mine[i / 2 * 256 + i % 2 * 32];
    }
    fence_for_async_reads();
    __syncthreads();
    if constexpr (!P::kWeightsInRegisters) weights_loaded.wait(0);

    // A window of 3 shares its last row with the next.
    u32 best[kGroups][2];
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) best[i / 2][i % 2] = kLeast;
    const int rows = 2 * (minimum<int>(P::kBandRows, p.pooled_height - first_y) - 1) + P::kWindow;
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      Sums d;
      u32 pooled[kGroups][2];
      multiply_row(d, held, row);
      pool_across(pooled, d);
      const bool exists = is_within(top + row, p.conv_height),
                 ends_window = row >= P::kWindow - 1 && (row + P::kWindow) % 2 == 1;
      if (exists)
#pragma unroll
        for (int i = 0; i < 2 * kGroups; ++i)
          best[i / 2][i % 2] = larger_sum<Element>(best[i / 2][i % 2], pooled[i / 2][i % 2]);
      if (!ends_window) continue;
      store_row(best, constants, channel, first_y + (row + 1 - P::kWindow) / 2);
#pragma unroll
      for (int i = 0; i < 2 * kGroups; ++i)
        best[i / 2][i % 2] = P::kWindow == 3 && exists ? pooled[i / 2][i % 2] : kLeast;
    }
  }
};

template <class P>
DEVICE void convolve_and_pool(const P& p) {
  Stem<P>{p}.run();
}

}  // namespace sm90
