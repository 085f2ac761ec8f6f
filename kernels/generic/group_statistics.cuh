// The first half of a group norm, channels last: for each image and channel, the factor and the offset that
// normalise it.
//
// A block sums some of an image's pixels, and the last of an image's blocks to finish adds them all up, in
// order. The sums are of distances from one element of the group, so that a large mean cancels nothing.
#pragma once

#include "generic/block.cuh"

template <class P>
struct GroupStatistics {
  static constexpr int kChannels = P::kGroups * P::kGroupChannels,
                       kVectors = (kChannels + P::kLanes - 1) / P::kLanes;
  // The pixels that a block reads side by side.
  static constexpr int kRows = P::kThreads / kVectors, kPitch = kVectors * P::kLanes;

  struct Moments {
    float sum = 0, squares = 0;
  };

  const P& p;
  const u32 image = blockIdx.x / p.parts, part = blockIdx.x % p.parts;
  const int lane = threadIdx.x % 32;
  Moments* const of_threads = reinterpret_cast<Moments*>(shared_memory());

  DEVICE float origin_of(int group) const {
    return P::kSubtractsMean ? p.x_at(image * p.pixels, minimum(group, P::kGroups - 1) * P::kGroupChannels)
                             : 0;
  }

  DEVICE void sum_channels() const {
    constexpr int kAtOnce = 4;
    const int row = threadIdx.x / kVectors, channel = threadIdx.x % kVectors * P::kLanes;
    if (row >= kRows) return;
    float origins[P::kLanes];
#pragma unroll
    for (int l = 0; l < P::kLanes; ++l) origins[l] = origin_of((channel + l) / P::kGroupChannels);
    const Share share(p.pixels, part, u32(p.parts));
    Moments moments[P::kLanes];
#pragma unroll 1
    for (int first = share.begin + row; first < share.end; first += kAtOnce * kRows) {
      // Loads past the end repeat the last, so that none needs a branch.
      Packed<typename P::Held, P::kLanes> values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        values[i] = p.template packed_x<typename P::Held>(
            image * p.pixels + minimum(first + i * kRows, share.end - 1), channel, kChannels - channel);
#pragma unroll
      for (int i = 0; i < kAtOnce * P::kLanes; ++i) {
        const int l = i % P::kLanes;
        const float distance =
            first + i / P::kLanes * kRows < share.end ? widen(values[i / P::kLanes].get(l)) - origins[l] : 0;
        moments[l].sum += distance;
        moments[l].squares = fmaf(distance, distance, moments[l].squares);
      }
    }
#pragma unroll
    for (int l = 0; l < P::kLanes; ++l) of_threads[row * kPitch + channel + l] = moments[l];
  }

  // A warp adds up `count` terms.
  DEVICE Moments total_of(int count, auto&& term_at) const {
    Moments total;
    for (int i = lane; i < count; i += 32) {
      const Moments term = term_at(i);
      total.sum += term.sum;
      total.squares += term.squares;
    }
    return {team_sum<32>(total.sum), team_sum<32>(total.squares)};
  }

  DEVICE void finish_group(int group, Moments total) const {
    const float count = float(p.pixels) * P::kGroupChannels;
    const float distance = P::kSubtractsMean ? total.sum / count : 0;
    const float inverse = 1 / sqrtf(maximum(total.squares / count - distance * distance, 0.0f) + p.epsilon);
    const float mean = origin_of(group) + distance;
    for (int channel = group * P::kGroupChannels + lane; channel < (group + 1) * P::kGroupChannels;
         channel += 32) {
      const float factor = inverse * p.scales[channel];
      p.set_factor(image, channel, factor);
      p.set_offset(image, channel, fmaf(-mean, factor, p.biases[channel]));
    }
  }

  DEVICE void run() const {
    wait_for_previous_kernel();
    sum_channels();
    __syncthreads();
    Words<4>* const of_parts = p.partial_sums + u64(image) * P::kGroups * u32(p.parts);
    for (int group = threadIdx.x / 32; group < P::kGroups; group += P::kThreads / 32) {
      const Moments total = total_of(kRows * P::kGroupChannels, [&](int i) {
        return of_threads[i / P::kGroupChannels * kPitch + group * P::kGroupChannels + i % P::kGroupChannels];
      });
      if (u32(p.parts) == 1)
        finish_group(group, total);
      else if (lane == 0)
        of_parts[group * u32(p.parts) + part] = {__float_as_uint(total.sum), __float_as_uint(total.squares)};
    }
    if (u32(p.parts) == 1) return;
    if (!is_last_to_arrive(p.arrivals + image, u32(p.parts))) return;
    for (int group = threadIdx.x / 32; group < P::kGroups; group += P::kThreads / 32)
      finish_group(group, total_of(u32(p.parts), [&](int i) {
                     const Words<4> words = load_from_l2(of_parts + group * u32(p.parts) + i);
                     return Moments{__uint_as_float(words.word[0]), __uint_as_float(words.word[1])};
                   }));
  }
};

template <class P>
DEVICE void find_group_statistics(const P& p) {
  let_next_kernel_start();
  GroupStatistics<P>{p}.run();
}
