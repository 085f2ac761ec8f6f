// Captures launches that may run side by side as the branches of a CUDA graph.
#pragma once

#include "targets/cuda/runtime/code.h"
#include "targets/cuda/runtime/gpu.h"

namespace pumice::cuda {

/// The steps must all be launches. `add` puts one on a stream.
std::shared_ptr<void> capture_lanes(const Gpu& gpu, const Stream& stream, const std::vector<Step>& steps,
                                    const std::function<void(const Launch&, const Stream&)>& add);

}  // namespace pumice::cuda
