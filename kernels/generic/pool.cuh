// Max pools over channels-last FP16 or INT8, 16 bytes of channels at a time, without converting them.
//
// P has, for Y and for X: kTaps, kStride, kDilation, a pad, the input's size and pitch and the output's size.
#pragma once

#include "generic/scalar_math.cuh"

// The largest so far of each element of a vector. It starts below every number.
template <class T>
struct Maxima;

template <>
struct Maxima<Half> {
  static constexpr u32 kLowest = 0xfc00fc00;
  u32 pairs[4] = {kLowest, kLowest, kLowest, kLowest};

  DEVICE static Maxima of(const Words<4>& v) { return {{v.word[0], v.word[1], v.word[2], v.word[3]}}; }
  DEVICE void take(const Maxima& other) {
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[i] = maximum_of_halves(pairs[i], other.pairs[i]);
  }
  DEVICE Words<4> stored() const { return {{pairs[0], pairs[1], pairs[2], pairs[3]}}; }
};

// No GPU has a maximum of bytes. That of 16-bit numbers has the right high byte, whatever the low ones hold.
template <>
struct Maxima<i8> {
  static constexpr u32 kLowest = 0x80808080;
  u32 even[4] = {kLowest, kLowest, kLowest, kLowest}, odd[4] = {kLowest, kLowest, kLowest, kLowest};

  DEVICE static Maxima of(const Words<4>& v) {
    return {{v.word[0] << 8, v.word[1] << 8, v.word[2] << 8, v.word[3] << 8},
            {v.word[0], v.word[1], v.word[2], v.word[3]}};
  }
  DEVICE void take(const Maxima& other) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      even[i] = maximum_of_shorts(even[i], other.even[i]), odd[i] = maximum_of_shorts(odd[i], other.odd[i]);
  }
  DEVICE Words<4> stored() const {
    Words<4> v;
#pragma unroll
    for (int i = 0; i < 4; ++i) v.word[i] = permute_bytes(even[i], odd[i], 0x7351);
    return v;
  }
};

// One vector of channels of one image.
template <class P>
struct PooledPlane {
  using Element = typename P::Element;
  using Largest = Maxima<Element>;
  static constexpr int kLanes = 16 / sizeof(Element);

  const P& p;
  u32 image;
  int vector;
  const Element* first = p.x + i64(image) * p.image_pitch + vector * kLanes;

  // At a position of the padded input.
  DEVICE Words<4> load(int y, int x) const {
    y -= p.pad_y, x -= p.pad_x;
    Words<4> v{{Largest::kLowest, Largest::kLowest, Largest::kLowest, Largest::kLowest}};
    if (is_within(y, p.size_y) && is_within(x, p.size_x))
      v = *reinterpret_cast<const Words<4>*>(first + (y * p.pitch_y + x * p.pitch_x));
    return v;
  }
  DEVICE void store(int y, int x, const Largest& largest) const {
    if (y >= p.outputs_y || x >= p.outputs_x) return;
    const Words<4> v = largest.stored();
    p.finish({{v.word[0], v.word[1], v.word[2], v.word[3]}}, (image * p.outputs_y + y) * p.outputs_x + x,
             vector * kLanes, p.channels - vector * kLanes);
  }
};

// For small windows. A thread makes kTileY x kTileX results, and loads what they share once.
template <class P>
DEVICE void pool_patches(const P& p) {
  using Largest = Maxima<typename P::Element>;
  constexpr int kHeight = (P::kTileY - 1) * P::kStrideY + (P::kTapsY - 1) * P::kDilationY + 1;
  constexpr int kWidth = (P::kTileX - 1) * P::kStrideX + (P::kTapsX - 1) * P::kDilationX + 1;
  let_next_kernel_start();
  const u32 index = blockIdx.x * blockDim.x + threadIdx.x, tile = index / p.channel_tiles;
  const u32 strip = tile / p.tiles_x, image = strip / p.tiles_y;
  const int top = strip % p.tiles_y * P::kTileY, left = tile % p.tiles_x * P::kTileX;
  const PooledPlane<P> plane{p, image, int(index % p.channel_tiles)};
  wait_for_previous_kernel();
  if (image >= p.images) return;

  Words<4> patch[kHeight][kWidth];
#pragma unroll
  for (int i = 0; i < kHeight * kWidth; ++i)
    patch[i / kWidth][i % kWidth] =
        plane.load(top * P::kStrideY + i / kWidth, left * P::kStrideX + i % kWidth);
#pragma unroll
  for (int x = 0; x < P::kTileX; ++x) {
    Largest rows[kHeight];
#pragma unroll
    for (int y = 0; y < kHeight; ++y) {
      rows[y] = Largest::of(patch[y][x * P::kStrideX]);
#pragma unroll
      for (int tap = 1; tap < P::kTapsX; ++tap)
        rows[y].take(Largest::of(patch[y][x * P::kStrideX + tap * P::kDilationX]));
    }
#pragma unroll
    for (int y = 0; y < P::kTileY; ++y) {
      Largest largest = rows[y * P::kStrideY];
#pragma unroll
      for (int tap = 1; tap < P::kTapsY; ++tap) largest.take(rows[y * P::kStrideY + tap * P::kDilationY]);
      plane.store(top + y, left + x, largest);
    }
  }
}

// For large windows: along the rows into shared memory, and then down the columns. A warp's lanes are kTileX
// columns of 32 / kTileX vectors, and the block's warps take turns at the rows.
template <class P>
DEVICE void pool_separably(const P& p) {
  using Largest = Maxima<typename P::Element>;
  constexpr int kVectors = 32 / P::kTileX;
  constexpr int kHeight = (P::kTileY - 1) * P::kStrideY + (P::kTapsY - 1) * P::kDilationY + 1;
  let_next_kernel_start();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const u32 tile = blockIdx.x / p.channel_tiles, strip = tile / p.tiles_x;
  const int top = strip % p.tiles_y * P::kTileY, x = tile % p.tiles_x * P::kTileX + lane / kVectors;
  const PooledPlane<P> plane{p, strip / p.tiles_y,
                             int(blockIdx.x % p.channel_tiles * kVectors + lane % kVectors)};
  const bool exists = plane.vector * plane.kLanes < p.channels;
  Words<4>* const rows = reinterpret_cast<Words<4>*>(shared_memory()) + lane;
  wait_for_previous_kernel();

  for (int y = warp; y < kHeight; y += warps) {
    Largest largest;
    if (exists && is_within(top * P::kStrideY + y - p.pad_y, p.size_y))
#pragma unroll 16
      for (int tap = 0; tap < P::kTapsX; ++tap)
        largest.take(Largest::of(plane.load(top * P::kStrideY + y, x * P::kStrideX + tap * P::kDilationX)));
    rows[32 * y] = largest.stored();
  }
  __syncthreads();
  for (int y = warp; y < P::kTileY && exists; y += warps) {
    Largest largest;
#pragma unroll 16
    for (int tap = 0; tap < P::kTapsY; ++tap)
      largest.take(Largest::of(rows[32 * (y * P::kStrideY + tap * P::kDilationY)]));
    plane.store(top + y, x, largest);
  }
}
