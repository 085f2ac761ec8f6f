// Implicit-GEMM convolution with mma.sync and cp.async, channels last: TF32, and FP16, BF16, INT8 and FP8,
// dense and 2:4. With kTensorCores off the same pipeline multiplies in true FP32.
// With kCodeBits, FP16 weights are stored as codes, and unpacked in registers.
//
// Only operand A can be sparse, so A is the weights and B the pixels. The weights are packed in the order of
// their fragments, with their rows so permuted that a thread ends with neighbouring channels of each pixel.
// The reduction runs over 16-byte chunks of channels, tap after tap, so narrow layers waste no steps.
#pragma once

#include "generic/block.cuh"
#include "generic/input_scaling.cuh"
#include "generic/output_batch.cuh"
#include "sm80/packed_codes.cuh"

namespace sm80 {

// Gathers a tile's pixels. A thread copies one column of chunks, in every kRowStep-th row.
template <class P>
struct PixelLoader {
  static constexpr int kColumns = P::kRowBytes / 16, kRowStep = P::kThreads / kColumns;
  static constexpr int kRows = (P::kTilePixels + kRowStep - 1) / kRowStep;

  const P& p;
  u32 first_pixel, first_chunk;
  int start[kRows];  // Of each pixel's window, in chunks.
  int y[kRows], x[kRows];

  // Eight rows of one column lie in different banks.
  DEVICE static u32 offset_of(u32 row, u32 column) {
    return row * P::kRowBytes +
           (column ^ (kColumns > 8 ? row % 8 : row * P::kRowBytes / 128 % kColumns)) * 16;
  }
  // Beyond the last pixel it repeats that one; those sums are dropped.
  DEVICE u32 pixel_of(int i) const {
    return minimum<u32>(first_pixel + threadIdx.x / kColumns + i * kRowStep, p.pixels - 1);
  }

  DEVICE PixelLoader(const P& p, u32 first_pixel, u32 first_chunk)
      : p(p), first_pixel(first_pixel), first_chunk(first_chunk) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const u32 pixel = pixel_of(i);
      if constexpr (P::kPointwise) {
        start[i] = pixel * p.pixel_pitch;
      } else {
        const u32 row = pixel / p.out_width;
        y[i] = row % p.out_height * p.stride_y - p.pad_y;
        x[i] = pixel % p.out_width * p.stride_x - p.pad_x;
        start[i] = row / p.out_height * p.image_pitch + y[i] * p.row_pitch + x[i] * p.pixel_pitch;
      }
    }
  }

  DEVICE void copy_rows(u32 stage, auto&& copy_row) const {
    const u32 row = threadIdx.x / kColumns, to = stage + offset_of(row, threadIdx.x % kColumns);
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      if (P::kTilePixels % kRowStep == 0 || row + i * kRowStep < P::kTilePixels)
        copy_row(i, to + i * kRowStep * P::kRowBytes);
  }
  // What lies past the last channel is not ours to multiply, even by zero.
  DEVICE static int bytes_in(int chunk, int channel_bytes) {
    return minimum(maximum(channel_bytes - 16 * chunk, 0), 16);
  }

  DEVICE void load(u32 stage, int step) const {
    const u32 k = step * kColumns + threadIdx.x % kColumns;
    if constexpr (P::kHasShortcut) {
      if (step >= p.main_steps) return load_shortcut(stage, k - p.main_steps * kColumns);
    }
    if constexpr (P::kPointwise) {
      const int chunk = first_chunk + k, bytes = bytes_in(chunk, p.channel_bytes);
      copy_rows(stage,
                [&](int i, u32 to) { copy_async(to, p.input + (bytes ? start[i] + chunk : 0), bytes); });
    } else {
      const u32 tap = k / p.tap_chunks;
      const int chunk = first_chunk + k % p.tap_chunks;
      const int down = tap / p.taps_x * p.dilation_y, across = tap % p.taps_x * p.dilation_x;
      const int bytes = tap < p.taps ? bytes_in(chunk, p.channel_bytes) : 0;
      const int shift = down * p.row_pitch + across * p.pixel_pitch + chunk;
      copy_rows(stage, [&](int i, u32 to) {
        const bool inside = bytes && u32(y[i] + down) < u32(p.height) && u32(x[i] + across) < u32(p.width);
        copy_async(to, p.input + (inside ? start[i] + shift : 0), inside ? bytes : 0);
      });
    }
  }

  // Waits for the oldest stage. With kScalesInput, each thread then scales the chunks that it copied. Only a
  // factor with no offset differs from image to image.
  DEVICE void finish_loading(char* stage, int step) const {
    if constexpr (P::kScalesInput) {
      constexpr int kFactors = P::kHasInputOffset ? 1 : kRows;
      const int channel = 8 * (step * kColumns + threadIdx.x % kColumns),
                count = p.channel_bytes / 2 - channel;
      Packed<Half, 8> factors[kFactors], offsets;
#pragma unroll
      for (int i = 0; i < kFactors; ++i)
        factors[i] = p.template packed_factor<Half>(pixel_of(i) / p.image_pixels, channel, count);
      if constexpr (P::kHasInputOffset) offsets = p.template packed_offset<Half>(0, channel, count);
      wait_for_copies<P::kStages - 2>();
      copy_rows(0, [&](int i, u32 at) {
        Words<4>& chunk = *reinterpret_cast<Words<4>*>(stage + at);
        chunk = scaled_input<P>(chunk, factors[i % kFactors], offsets);
      });
    } else {
      wait_for_copies<P::kStages - 2>();
    }
  }

  // The last steps take the input of a 1x1 convolution whose result would be added to this one's.
  DEVICE void load_shortcut(u32 stage, int chunk) const {
    const int bytes = bytes_in(chunk, p.shortcut_channel_bytes);
    copy_rows(stage, [&](int i, u32 to) {
      const u32 pixel = pixel_of(i), row = pixel / p.out_width;
      const u32 at = row / p.out_height * p.shortcut_image_pitch + row % p.out_height * p.shortcut_row_pitch +
                     pixel % p.out_width * p.shortcut_pixel_pitch;
      copy_async(to, p.shortcut + (bytes ? at + chunk : 0), bytes);
    });
  }
};

template <class P>
struct Convolution {
  using Element = typename P::Element;
  static constexpr int kM = P::kLanes / 2, kN = P::kWarpPixels / 8;  // A warp's 16 x 8 fragments.
  static constexpr int kStageBytes = P::kWeightBytes + P::kTilePixels * P::kRowBytes;
  // A stage is multiplied in slabs of 64 bytes of each pixel. It holds [weights of each slab and
  // warp][pixels], and a warp's weights are [values][metadata].
  static constexpr int kSlabs = P::kRowBytes / 64;
  static constexpr int kWarpWeightBytes = P::kWeightBytes / kSlabs / P::kWarpsDown;

  const P& p;
  const int lane = threadIdx.x % 32;
  const int warp_down = threadIdx.x / 32 % P::kWarpsDown, warp_across = threadIdx.x / 32 / P::kWarpsDown;
  u32 d[kM][kN][4] = {};

  DEVICE void load_weights(u32 stage, const Words<4>* from) const {
#pragma unroll
    for (int i = 0; i < P::kWeightBytes / 16; i += P::kThreads)
      if (P::kWeightBytes / 16 % P::kThreads == 0 || i + threadIdx.x < P::kWeightBytes / 16)
        copy_async(stage + (i + threadIdx.x) * 16, from + i + threadIdx.x);
  }

  DEVICE void multiply_on_tensor_cores(const char* weights, u32 pixels, int slab) {
    constexpr int kHalves = P::kSparse ? 1 : 2;
    Words<4> a[kM][kHalves];
#pragma unroll
    for (int m = 0; m < kM; ++m) {
      if constexpr (P::kSparse) {
        a[m][0] = reinterpret_cast<const Words<4>*>(weights)[m * 32 + lane];
      } else {
        CodeFragment<P::kCodeBits> fragment;
        fragment.load(weights, m, kM);
        fragment.unpack(a[m]);
      }
    }
    Words<kM> metadata;
    if constexpr (P::kSparse)
      metadata = reinterpret_cast<const Words<kM>*>(
          weights + kM * 512)[sizeof(Element) == 1 ? lane : lane / 4 * 2 + lane % 2];
    const u32 rows =
        pixels + PixelLoader<P>::offset_of(warp_across * P::kWarpPixels + lane % 8, slab * 4 + lane / 8);
#pragma unroll
    for (int n = 0; n < kN; ++n) {
      u32 b[4];
      load_matrices(b, rows + n * 8 * P::kRowBytes);
      if constexpr (kSame<Element, float>)
#pragma unroll
        for (u32& word : b) word = round_to_tf32(word);
#pragma unroll
      for (int half = 0; half < kHalves; ++half)
#pragma unroll
        for (int m = 0; m < kM; ++m)
          if constexpr (P::kSparse)
            mma_sparse<Element>(d[m][n], a[m][0].word, b, metadata.word[m]);
          else
            mma<Element>(d[m][n], a[m][half].word, b[2 * half], b[2 * half + 1]);
    }
  }

  // The sums lie as mma's do. The weights are [chunk][a thread's channel][g].
  DEVICE void multiply_in_fp32(const char* weights, const char* pixels, int slab) {
#pragma unroll
    for (int chunk = 0; chunk < 4; ++chunk) {
      Words<4> a[P::kLanes];
#pragma unroll
      for (int i = 0; i < P::kLanes; ++i)
        a[i] = reinterpret_cast<const Words<4>*>(weights)[(chunk * P::kLanes + i) * 8 + lane / 4];
#pragma unroll
      for (int j = 0; j < 2 * kN; ++j) {
        const u32 row = warp_across * P::kWarpPixels + lane % 4 * 2 + j % 2;
        const auto b = *reinterpret_cast<const Words<4>*>(pixels + j / 2 * 8 * P::kRowBytes +
                                                          PixelLoader<P>::offset_of(row, slab * 4 + chunk));
#pragma unroll
        for (int k = 0; k < 4; ++k)
#pragma unroll
          for (int i = 0; i < P::kLanes; ++i) {
            u32& sum = d[i / 2][j / 2][i % 2 * 2 + j % 2];
            sum = __float_as_uint(
                fmaf(__uint_as_float(a[i].word[k]), __uint_as_float(b.word[k]), __uint_as_float(sum)));
          }
      }
    }
  }

  DEVICE void multiply(u32 channel_tile, u32 first_pixel, int first_step, int steps) {
    const u32 memory = shared_address(shared_memory());
    const Words<4>* weights = p.weights + (u64(channel_tile) * p.steps + first_step) * (P::kWeightBytes / 16);
    const PixelLoader<P> pixels(p, first_pixel, first_input_chunk(p, channel_tile * P::kTileChannels));

    // Weights do not depend on the kernel before, so the first ones are fetched while it ends.
    for (int step = 0; step < P::kStages - 1 && step < steps; ++step)
      load_weights(memory + step * kStageBytes, weights + step * (P::kWeightBytes / 16));
    wait_for_previous_kernel();
#pragma unroll 1
    for (int step = 0; step < P::kStages - 1; ++step) {
      if (step < steps) pixels.load(memory + step * kStageBytes + P::kWeightBytes, first_step + step);
      commit_copies();
    }

    int reading = 0, writing = P::kStages - 1, next_step = first_step;
    auto take_step = [&](auto&& load_ahead) {
      pixels.finish_loading(shared_memory() + reading * kStageBytes + P::kWeightBytes, next_step++);
      __syncthreads();
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        const char* stage = shared_memory() + reading * kStageBytes;
        const char* mine = stage + (slab * P::kWarpsDown + warp_down) * kWarpWeightBytes;
        if constexpr (P::kTensorCores)
          multiply_on_tensor_cores(mine, shared_address(stage) + P::kWeightBytes, slab);
        else
          multiply_in_fp32(mine, stage + P::kWeightBytes, slab);
        if (slab == 0) load_ahead();
      }
      commit_copies();
      writing = reading;
      reading = reading + 1 == P::kStages ? 0 : reading + 1;
    };
    // With no branch around the loads, their addresses are worked out between the products.
#pragma unroll 1
    for (int ahead = P::kStages - 1; ahead < steps; ++ahead)
      take_step([&] {
        load_weights(memory + writing * kStageBytes, weights + ahead * (P::kWeightBytes / 16));
        pixels.load(memory + writing * kStageBytes + P::kWeightBytes, first_step + ahead);
      });
#pragma unroll 1
    for (int left = minimum<int>(steps, P::kStages - 1); left > 0; --left) take_step([] {});
  }

  // Each block leaves its sums in memory. The last to arrive adds them all, in a fixed order, and goes on.
  DEVICE bool gather_split_sums(u32 tile, u32 part) {
    constexpr int kPartWords = kM * kN * P::kThreads;
    Words<4>* all = p.partial_sums + u64(tile) * p.splits * kPartWords + threadIdx.x;
#pragma unroll
    for (int i = 0; i < kM * kN; ++i) {
      const u32(&sums)[4] = d[i / kN][i % kN];
      all[part * kPartWords + i * P::kThreads] = {sums[0], sums[1], sums[2], sums[3]};
    }
    if (!is_last_to_arrive(p.arrivals + tile, p.splits)) return false;
#pragma unroll 2
    for (u32 other = 0; other < p.splits; ++other)
#pragma unroll
      for (int i = 0; i < kM * kN; ++i) {
        const Words<4> sums = load_from_l2(all + other * kPartWords + i * P::kThreads);
#pragma unroll
        for (int j = 0; j < 4; ++j)
          d[i / kN][i % kN][j] = add_sums<Element>(other ? d[i / kN][i % kN][j] : 0, sums.word[j]);
      }
    return true;
  }

  DEVICE void run() {
    // Channels vary fastest, so that blocks that run together share their pixels in L2.
    u32 tile = p.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x, part = 0;
    int first_step = 0, steps = p.steps;
    if constexpr (P::kSplit) {
      part = tile % p.splits, tile = tile / p.splits;
      first_step = part * p.steps / p.splits;
      steps = (part + 1) * p.steps / p.splits - first_step;
    }
    const u32 channel_tile = tile % p.channel_tiles, first_pixel = tile / p.channel_tiles * P::kTilePixels;
    multiply(channel_tile, first_pixel, first_step, steps);
    if constexpr (P::kSplit) {
      if (!gather_split_sums(tile, part)) return;
    }

    const int channel = channel_tile * P::kTileChannels + (warp_down * 8 + lane / 4) * P::kLanes;
    const ChannelConstants<P> constants(p, channel);
#pragma unroll
    for (int first = 0; first < 2 * kN; first += P::kBatchPixels) {
      auto pixel_of = [&](int i) {
        return first_pixel + warp_across * P::kWarpPixels + lane % 4 * 2 + (first + i) / 2 * 8 + i % 2;
      };
      OutputBatch<P, P::kBatchPixels> batch;
      batch.load(p, channel, p.pixels, pixel_of);
      batch.finish(p, constants, channel, p.pixels, pixel_of, [&](int i, int c) {
        return sum_as_float<Element>(d[c / 2][(first + i) / 2][c % 2 * 2 + i % 2]);
      });
    }
  }
};

template <class P>
DEVICE void convolve(const P& p) {
  let_next_kernel_start();
  Convolution<P>{p}.run();
}

}  // namespace sm80
