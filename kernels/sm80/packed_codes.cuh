// FP16 weights that are stored as codes of 4 or 8 bits, and unpacked in registers.
#pragma once

#include "ptx/half_pairs.cuh"

namespace sm80 {

// A thread's share of 16 filters by 32 weights.
template <int Bits>
struct CodeFragment {
  static constexpr int kWords = Bits / 2;
  Words<kWords> codes;
  // The scale and the offset of each of its two filters.
  Words<2> terms;

  // A warp's weights are the codes of all its fragments, and then their terms.
  DEVICE void load(const char* weights, int fragment, int fragments) {
    const int lane = threadIdx.x % 32;
    codes = reinterpret_cast<const Words<kWords>*>(weights)[fragment * 32 + lane];
    terms = reinterpret_cast<const Words<2>*>(weights + fragments * 128 * kWords)[fragment * 8 + lane / 4];
  }

  // A code in the fraction of the FP16 number 1024 adds itself to that, which needs no conversion.
  DEVICE void unpack(Words<4> (&a)[2]) const {
    constexpr u32 kBothHalves1024 = 0x64006400, kMinusZeros = 0x80008000;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const u32 pair =
          Bits == 4 ? (codes.word[i / 4] >> i % 4 * 4 & 0x000f000f) | kBothHalves1024
                    : permute_bytes(codes.word[i / 2 % kWords], kBothHalves1024, i % 2 ? 0x5352 : 0x5150);
      const u32 scales = permute_bytes(terms.word[i % 2], 0, 0x1010),
                offsets = permute_bytes(terms.word[i % 2], 0, 0x3232);
      a[i / 4].word[i % 4] = multiply_add_halves<false>(add_halves(pair, offsets), scales, kMinusZeros);
    }
  }
};

// The same for weights that are stored as they are multiplied.
template <>
struct CodeFragment<0> {
  Words<4> halves[2];

  DEVICE void load(const char* weights, int fragment, int) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      halves[half] =
          reinterpret_cast<const Words<4>*>(weights)[(2 * fragment + half) * 32 + threadIdx.x % 32];
  }
  DEVICE void unpack(Words<4> (&a)[2]) const {
    a[0] = halves[0];
    a[1] = halves[1];
  }
};

}  // namespace sm80
