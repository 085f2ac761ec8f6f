// What a 1x1 convolution does to its FP16 input, in place of a kernel that scales each channel.
#pragma once

#include "generic/elements.cuh"
#include "ptx/half_pairs.cuh"

template <class P>
DEVICE Words<4> scaled_input(Words<4> chunk, const auto& factors, const auto& offsets) {
  constexpr u32 kMinusZeros = 0x80008000;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const u32 scaled = multiply_add_halves<P::kHasInputRelu>(
        chunk.word[i], factors.word[i], P::kHasInputOffset ? offsets.word[i] : kMinusZeros);
    chunk.word[i] = P::kShowsInputInfinities ? multiply_add_halves<false>(chunk.word[i], 0, scaled) : scaled;
  }
  return chunk;
}
