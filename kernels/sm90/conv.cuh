// Implicit-GEMM convolution for Hopper, channels last: TF32, and FP16, BF16, INT8 and FP8, dense and 2:4.
//
// It may be persistent, one block to a multiprocessor. Or each block makes a single tile, and is mostly small
// enough to wait, its weights loaded, beside the kernel before: that is for batch 1.
#pragma once

#include "sm90/direct_output.cuh"
#include "sm90/staged_output.cuh"

namespace sm90 {

template <template <class> class OutputOf, class P>
DEVICE void convolve(const P& p) {
  using Output = OutputOf<P>;
  __shared__ typename Pipeline<P>::Barriers pipeline_barriers;
  __shared__ typename Output::Barriers output_barriers;
  start_block(pipeline_barriers, output_barriers);
  if constexpr (P::kSplits > 1 || P::kPaired) sync_cluster();

  Pipeline<P> pipeline{p, pipeline_barriers, shared_address(shared_memory())};
  Output output{p, pipeline, output_barriers};
  const int warp = uniform_warp();
  constexpr bool kHasLongWalk = P::kSkipsPadding || P::kHasFrames;
  if constexpr (!P::kPersistent) {
    if (warp < 4 * P::kConsumers)
      pipeline.consume(P::kConsumers == 1 ? 0 : warp / 4, output);
    else if (elect_one())
      pipeline.produce();
  } else if (warp < 4) {
    give_up_registers<kHasLongWalk ? 56 : 40>();
    if (warp == 0 && elect_one())
      pipeline.produce();
    else if ((warp == 1 || warp == 2) && elect_one())
      output.assist(warp - 1);
  } else {
    take_registers<kHasLongWalk ? 224 : 232>();
    pipeline.consume(warp / 4 - 1, output);
  }
}

}  // namespace sm90
