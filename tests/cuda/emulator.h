// Runs the generic and mma.sync kernels on the host, behind the real GPU runtime. Each thread of a block is a
// coroutine, so barriers, warp-wide products and asynchronous copies keep their meaning, and a misaligned
// access traps.
#pragma once

#include "host/machine.h"
#include "targets/cuda/runtime/code.h"
#include "targets/cuda/runtime/gpu.h"

namespace pumice::test {

constexpr int kEmulatedSm = 86;
/// The emulated GPU of this number shares the host's memory.
constexpr int kEmulatedIntegratedGpu = 2;

const cuda::Gpu& emulated_gpu();

/// Whether the host's compiler and the stand-in headers are here.
bool can_compile_for_emulator();
std::vector<cuda::Kernel> compile_for_emulator(const std::vector<std::string>& sources);

void run_emulated_grid(EmulatedKernel kernel, const cuda::LaunchConfig& config, const void* arguments);

// What the emulated drivers share. A graph's node is known by its index.
std::function<void()> emulated_launch(const cuda::LaunchConfig& config, cuda::Handle function,
                                      void** parameters);
std::function<void()> emulated_launch(const cuda::KernelNode& node);
void tell_captured_node(std::size_t index, cuda::Handle** nodes, std::size_t* count);
std::size_t captured_node_index(cuda::Handle node);

}  // namespace pumice::test
