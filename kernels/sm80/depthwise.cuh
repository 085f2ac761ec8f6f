// Depthwise convolution in FP16 on tensor cores, channels last. One product takes two taps of 8 channels at
// 16 pixels, with the weights on two diagonals. That wastes seven eighths of it, and is still several times
// as fast as the multiply-adds of a large filter.
//
// A block has kHeight rows of 16 pixels, which lie in one image or side by side in two, and each of its warps
// has 8 channels. A warp walks down the input, and uses each row for every row of results that it belongs to.
//
// Shared memory is [row][image][column][warp], in chunks of 16 bytes. With a stride of 2 the even columns
// come first. A warp's results take the place of its input, and then leave in whole vectors.
#pragma once

#include "generic/output_batch.cuh"
#include "ptx/mma_sync.cuh"

namespace sm80 {

template <class P>
struct Depthwise {
  using Result = typename P::Result;
  static constexpr int kWidth = 16 / P::kImages, kColumns = (kWidth - 1) * P::kStrideX + P::kTapsX;
  static constexpr int kRows = (P::kHeight - 1) * P::kStrideY + P::kTapsY;
  static constexpr int kPhaseCells = (kColumns + P::kStrideX - 1) / P::kStrideX,
                       kImageCells = kPhaseCells * P::kStrideX;
  // An odd number of chunks keeps eight pixels in different banks.
  static constexpr int kCellBytes = 16 * (P::kWarps | 1), kRowBytes = P::kImages * kImageCells * kCellBytes;
  static constexpr int kTaps = P::kTapsY * P::kTapsX;

  const P& p;
  const u32 block = p.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x, tile = block / p.channel_tiles,
            band = tile / p.tiles_across;
  const int first_channel = block % p.channel_tiles * 8 * P::kWarps, first_x = tile % p.tiles_across * kWidth,
            first_y = band % p.tiles_down * P::kHeight, first_image = band / p.tiles_down * P::kImages;

  DEVICE static int cell_of(int image, int column) {
    return image * kImageCells + column % P::kStrideX * kPhaseCells + column / P::kStrideX;
  }
  DEVICE bool exists(int pixel, int row) const {
    return (first_image + pixel / kWidth < p.images) & (first_x + pixel % kWidth < p.out_width) &
           (first_y + row < p.out_height);
  }
  DEVICE u32 index_of(int pixel, int row) const {
    return ((first_image + pixel / kWidth) * p.out_height + first_y + row) * p.out_width + first_x +
           pixel % kWidth;
  }

  DEVICE void load_input() const {
    const int chunk = threadIdx.x % P::kWarps, channel = first_channel + 8 * chunk,
              top = first_y * P::kStrideY - p.pad_y;
    const int bytes = minimum(maximum(2 * (p.out_channels - channel), 0), 16);
#pragma unroll 1
    for (int place = threadIdx.x / P::kWarps; place < P::kImages * kColumns; place += 32) {
      const int image = place / kColumns, column = place % kColumns,
                x = first_x * P::kStrideX - p.pad_x + column;
      const bool inside = (first_image + image < p.images) & is_within(x, p.width);
      const Half* from = p.input + i64(first_image + image) * p.image_pitch + i64(top) * p.row_pitch +
                         i64(x) * p.pixel_pitch + channel;
      const u32 to = shared_address(shared_memory()) + cell_of(image, column) * kCellBytes + 16 * chunk;
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        copy_async(to + row * kRowBytes, from + i64(row) * p.row_pitch,
                   inside & is_within(top + row, p.height) ? bytes : 0);
    }
    commit_copies();
  }

  // Lane 4g + t has channel g's weights where those meet the channels 2t and 2t + 1.
  DEVICE static void spread_weights(u32 (&diagonals)[kTaps], const auto& weights) {
    const int g = threadIdx.x % 32 / 4;
    const bool is_on_diagonal = g / 2 == threadIdx.x % 4;
    const u32 low = !is_on_diagonal ? 0x4444
                    : g % 2         ? 0x1044
                                    : 0x4410,
              high = !is_on_diagonal ? 0x4444
                     : g % 2         ? 0x3244
                                     : 0x4432;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap)
      diagonals[tap] = permute_bytes(weights.word[tap / 2], 0, tap % 2 ? high : low);
  }

  DEVICE void multiply(const u32 (&diagonals)[kTaps], const ChannelConstants<P>& constants) const {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, g = lane / 4,
              channel = first_channel + 8 * warp + lane % 4 * 2;
    const u32 own = shared_address(shared_memory()) + 16 * warp;
    const auto address_of_tap = [&](int tap) {
      return own + cell_of(lane % 16 / kWidth, lane % kWidth * P::kStrideX + tap) * kCellBytes;
    };
    const u32 pairs = address_of_tap(lane / 16), last = address_of_tap(P::kTapsX - 1);
    u32 sums[P::kHeight][4] = {}, ends[4];
    typename P::Operands operands[P::kHeight][2] = {};
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      u32 pixels[(P::kTapsX + 1) / 2][4];
#pragma unroll
      for (int i = 0; i < P::kTapsX / 2; ++i)
        load_matrices(pixels[i], pairs + row * kRowBytes + 2 * i / P::kStrideX * kCellBytes);
      // An odd last tap is read for two rows at once.
      if (P::kTapsX % 2 == 1 && row % 2 == 0)
        load_matrices(ends, last + (row + (row + 1 < kRows ? lane / 16 : 0)) * kRowBytes);
#pragma unroll
      for (int i = 0; i < (P::kTapsX + 1) / 2; ++i)
#pragma unroll
        for (int y = 0; y < P::kHeight; ++y) {
          const int tap_y = row - y * P::kStrideY, tap = tap_y * P::kTapsX + 2 * i;
          if (tap_y < 0 || tap_y >= P::kTapsY) continue;
          if (i < P::kTapsX / 2)
            mma<Half>(sums[y], pixels[i], diagonals[tap], diagonals[tap + 1]);
          else
            mma_short(sums[y], ends[row % 2 * 2], ends[row % 2 * 2 + 1], diagonals[tap]);
        }
#pragma unroll
      for (int i = 0; i < 2 * P::kHeight; ++i) {
        const int y = i / 2, half = i % 2, pixel = g + 8 * half;
        if (row == y * P::kStrideY && (exists(pixel, y) & (channel < p.out_channels)))
          p.load_operands(operands[y][half], index_of(pixel, y), channel);
        if (row != y * P::kStrideY + P::kTapsY - 1) continue;
        const float pair[2] = {__uint_as_float(sums[y][2 * half]), __uint_as_float(sums[y][2 * half + 1])};
        p.finish(pair, constants.lane, operands[y][half]).store(result_at(pixel, y, warp) + lane % 4 * 2);
      }
    }
  }

  DEVICE static Result* result_at(int pixel, int row, int chunk) {
    return reinterpret_cast<Result*>(shared_memory() + row * kRowBytes + pixel * kCellBytes + 16 * chunk);
  }

  DEVICE void store_results() const {
    const int chunk = threadIdx.x % P::kWarps, channel = first_channel + 8 * chunk,
              pixel = threadIdx.x / P::kWarps % 16;
#pragma unroll
    for (int pair = 0; pair < P::kHeight; pair += 2) {
      const int row = pair + threadIdx.x / P::kWarps / 16;
      if ((row < P::kHeight) & exists(pixel, row) & (channel < p.out_channels))
        p.store_vector(load_if<Result, 8>(true, result_at(pixel, row, chunk)), index_of(pixel, row), channel,
                       p.out_channels - channel);
    }
  }

  DEVICE void run() const {
    const int warp_channel = first_channel + threadIdx.x / 32 * 8;
    Packed<Half, (kTaps + 7) / 8 * 8> weights;
    weights.load(p.weights + (warp_channel + threadIdx.x % 32 / 4) * (weights.kBytes / 2));
    const ChannelConstants<P> constants(p, warp_channel + threadIdx.x % 4 * 2);
    wait_for_previous_kernel();
    load_input();
    u32 diagonals[kTaps];
    spread_weights(diagonals, weights);
    wait_for_copies<0>();
    __syncthreads();
    multiply(diagonals, constants);
    __syncthreads();
    store_results();
  }
};

template <class P>
DEVICE void convolve_depthwise(const P& p) {
  let_next_kernel_start();
  Depthwise<P>{p}.run();
}

}  // namespace sm80
