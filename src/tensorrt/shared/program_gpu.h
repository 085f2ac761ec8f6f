// What a program has set up in NVIDIA's driver: its GPU, and its CUDA context.
#pragma once

#include <optional>
#include <string_view>

namespace pumice::tensorrt {

/// The GPU that this thread has selected, or else the first. It is nothing on a machine that has none.
std::optional<int> current_gpu();

/// Pumice works in the GPU's primary CUDA context, and can add no work to a stream of another. If this thread
/// has another, as after PyCUDA's autoinit or cuCtxCreate, this waits for `stream` and gives true.
bool wait_if_own_context(int gpu, void* stream);

constexpr std::string_view kOwnContextNotice =
    "The program has a CUDA context of its own, so each run waits for its stream and then for the outputs. "
    "Runs are asynchronous in the primary context, which CUDA's runtime and pycuda.autoprimaryctx use.";

}  // namespace pumice::tensorrt
