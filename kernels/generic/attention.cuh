// Attention in FP32, for any head size. A warp takes one query, and 32 keys at a time, with a running
// softmax.
#pragma once

#include "generic/hidden_rows.cuh"

// The largest score so far, and the sum of the exponentials below it.
struct RunningSoftmax {
  float largest = lowest<float>(), sum = 0;

  // Gives the factor by which all that has been summed must shrink.
  DEVICE float raise_to(float score) {
    const float before = largest;
    largest = fmaxf(largest, score);
    const float factor = weight_of(before);
    sum *= factor;
    return factor;
  }
  // While every key has been masked there is nothing to subtract.
  DEVICE float weight_of(float score) const {
    return fast_exp2(1.44269504f * (score - (largest == lowest<float>() ? 0 : largest)));
  }
};

template <class P>
DEVICE void attend(const P& p) {
  constexpr int kOwnValues = (P::kValueSize + 31) / 32;
  let_next_kernel_start();
  const int lane = threadIdx.x % 32;
  const u32 query = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, first_key = query / p.queries * p.keys;
  wait_for_previous_kernel();
  if (query >= p.rows) return;

  RunningSoftmax softmax;
  float sums[kOwnValues] = {};
  for (int start = 0; start < p.keys; start += 32) {
    float score = lowest<float>();
    if (const int key = start + lane; key < p.keys) {
      score = 0;
#pragma unroll 4
      for (int i = 0; i < P::kKeySize; i += P::kLanes) {
        float q[P::kLanes], k[P::kLanes];
        p.read_q(q, query, i, P::kKeySize - i, 0), p.read_k(k, first_key + key, i, P::kKeySize - i, 0);
#pragma unroll
        for (int l = 0; l < P::kLanes; ++l) score = fmaf(q[l], k[l], score);
      }
      score *= p.scale;
      if constexpr (P::kMasked) score = masked_score(score, p.mask_at(query, key));
    }
    const float factor = softmax.raise_to(team_max<32>(score)), weight = softmax.weight_of(score);
    softmax.sum += weight;
#pragma unroll
    for (float& sum : sums) sum *= factor;
#pragma unroll 4
    for (int j = 0; j < minimum(32, p.keys - start); ++j) {
      const float of_key = __shfl_sync(~0u, weight, j);
#pragma unroll
      for (int i = 0; i < kOwnValues; ++i)
        if (32 * i + lane < P::kValueSize)
          sums[i] = fmaf(of_key, p.v_at(first_key + start + j, 32 * i + lane), sums[i]);
    }
  }
  const float total = softmax_divisor<P>(team_sum<32>(softmax.sum), softmax.largest);
#pragma unroll
  for (int i = 0; i < kOwnValues; ++i)
    if (32 * i + lane < P::kValueSize) p.set_y(query, 32 * i + lane, p.keys > 0 ? sums[i] / total : 0);
}
