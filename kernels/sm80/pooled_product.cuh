// The mean of each channel of an image, and a product of those means with constant weights: a classifier.
//
// A block takes one image, a slice of kVectors * 8 channels, one of kBands bands of its pixels, and a group
// of outputs. Its threads form teams, in which each has 8 of the channels. A team first sums some of the
// pixels, and then makes 4 outputs, whose weights it has fetched while the kernel before still ran. The
// product is linear, so the last of a group's blocks to finish adds up all their results, in order.
#pragma once

#include "generic/block.cuh"
#include "generic/output_batch.cuh"

namespace sm80 {

template <class P>
struct PooledProduct {
  static constexpr int kTeams = P::kThreads / P::kVectors, kChannels = 8 * P::kVectors,
                       kParts = P::kSlices * P::kBands;

  const P& p;
  const int member = threadIdx.x % P::kVectors, team = threadIdx.x / P::kVectors;
  const u32 part = blockIdx.x % kParts, slice = part % P::kSlices, tile = blockIdx.x / kParts,
            image = tile / P::kGroups;
  const int channel = slice * kChannels + 8 * member, output = (tile % P::kGroups * kTeams + team) * 4;

  DEVICE Packed<float, 8> means() const {
    constexpr int kAtOnce = 4;
    // Loads past the ends repeat the last, so that none needs a branch.
    const int read = minimum(channel, (p.channels - 1) / 8 * 8);
    float sums[8] = {};
#pragma unroll 1
    for (int first = team + part / P::kSlices * kAtOnce * kTeams; first < p.pixels;
         first += P::kBands * kAtOnce * kTeams) {
      float values[kAtOnce][8];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        p.read_x(values[i], image * p.pixels + minimum<int>(first + i * kTeams, p.pixels - 1), read,
                 p.channels - read, 0);
#pragma unroll
      for (int i = 0; i < 8 * kAtOnce; ++i)
        sums[i % 8] += first + i / 8 * kTeams < p.pixels ? values[i / 8][i % 8] : 0;
    }
    float* all = reinterpret_cast<float*>(shared_memory());
    pack<float>(sums).store(all + 8 * threadIdx.x);
    __syncthreads();
    if (threadIdx.x < kChannels) {
      float sum = 0;
#pragma unroll
      for (int other = 0; other < kTeams; ++other) sum += all[other * kChannels + threadIdx.x];
      all[threadIdx.x] = p.activate(sum / p.pixels);
    }
    __syncthreads();
    return load_if<float, 8>(channel < p.channels, all + 8 * member);
  }

  // False for all blocks but the one that has the whole sums.
  DEVICE bool add_parts(float (&sums)[4]) const {
    Words<4>* all = p.partial_sums + (tile * kTeams + team) * kParts;
    if (member == 0) pack<float>(sums).store(reinterpret_cast<float*>(all + part));
    if (!is_last_to_arrive(p.arrivals + tile, kParts)) return false;
    float own[4] = {};
#pragma unroll
    for (int first = 0; first < kParts; first += P::kVectors) {
      const Words<4> words = first + member < kParts ? load_from_l2(all + first + member) : Words<4>{};
#pragma unroll
      for (int o = 0; o < 4; ++o) own[o] += __uint_as_float(words.word[o]);
    }
#pragma unroll
    for (int o = 0; o < 4; ++o) sums[o] = team_sum<P::kVectors>(own[o]);
    return true;
  }

  DEVICE void run() const {
    Packed<typename P::Weight, 8> weights[4];
#pragma unroll
    for (int o = 0; o < 4; ++o)
      weights[o].load(p.weights + (i64(output + o) * P::kSlices * kChannels + channel));
    const ChannelConstants<P> constants(p, output);
    wait_for_previous_kernel();
    const Packed<float, 8> mean = means();
    float sums[4] = {};
#pragma unroll
    for (int o = 0; o < 4; ++o) {
#pragma unroll
      for (int l = 0; l < 8; ++l) sums[o] = fmaf(mean.get(l), widen(weights[o].get(l)), sums[o]);
      sums[o] = team_sum<P::kVectors>(sums[o]);
    }
    if constexpr (kParts > 1)
      if (!add_parts(sums)) return;
    if (member > 0) return;
    auto row = [&](int) { return image; };
    OutputBatch<P, 1> batch;
    batch.load(p, output, image + 1, row);
    batch.finish(p, constants, output, image + 1, row, [&](int, int o) { return sums[o]; });
  }
};

template <class P>
DEVICE void run_pooled_product(const P& p) {
  let_next_kernel_start();
  PooledProduct<P>{p}.run();
}

}  // namespace sm80
