// What a device provides to the compiler. runtime/program.h has what it provides to the runtime.
#pragma once

#include "engine/plan.h"
#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice {

// Each takes a simplified graph, and fuses it and assigns its precision itself.
namespace cpu {
Segment compile(Graph graph, const BuildOptions& options);
}
namespace cuda {
Segment compile(Graph graph, const BuildOptions& options);
}

/// `options.device` is the CPU or the GPU.
inline Segment compile_segment(Graph graph, const BuildOptions& options) {
  return (options.device == Device::Cuda ? cuda::compile : cpu::compile)(std::move(graph), options);
}

}  // namespace pumice
