// What the kernels that run a whole block of convolutions share.
//
// Pixels are operand A, so one product's sums, once packed, lie as the next one's operand does. Weights are
// operand B, packed as a Words<2> for each lane. An octet is 8 channels, and a step 16 of a reduction.
#pragma once

#include "generic/output_batch.cuh"
#include "ptx/mma_sync.cuh"

namespace sm80 {

constexpr int kFragmentBytes = 256;
// Stands for a pixel outside the image.
constexpr u32 kNoPixel = ~0u;

template <class T>
DEVICE T& shared_at(u32 offset) {
  return *reinterpret_cast<T*>(shared_memory() + offset);
}

template <int Bytes, int Threads>
DEVICE void copy_to_shared(u32 offset, const Words<4>* from) {
  const u32 to = shared_address(shared_memory()) + offset;
#pragma unroll 4
  for (int i = 0; i < Bytes / 16; i += Threads)
    if (i + threadIdx.x < Bytes / 16) copy_async(to + (i + threadIdx.x) * 16, from + i + threadIdx.x);
}

DEVICE void multiply_by_fragment(u32 (&d)[4], const u32 (&a)[4], const Words<2>& b) {
  mma<Half>(d, a, b.word[0], b.word[1]);
}

// The image and the first output pixel of a tile.
struct TileOrigin {
  int image, y, x;

  template <class P>
  DEVICE static TileOrigin of(const P& p, u32 tile) {
    const u32 row = tile / p.tiles_across;
    return {int(row / p.tiles_down), int(row % p.tiles_down * P::kTileHeight),
            int(tile % p.tiles_across * P::kTileWidth)};
  }

  template <class P>
  DEVICE u32 output_pixel(const P& p, int down, int across) const {
    const bool inside = y + down < p.out_height && x + across < p.out_width;
    return inside ? (u32(image) * p.out_height + y + down) * p.out_width + x + across : kNoPixel;
  }
};

}  // namespace sm80
