// NVIDIA's run-time compiler, loaded when it is first needed.
#pragma once

#include <string>

#include "pumice/tensor.h"

namespace pumice::cuda {

/// As a `#line` file name, it makes the errors that follow a plugin's rather than Pumice's.
constexpr const char* kPluginSourceName = "cuda_source";

struct CompiledKernel {
  Bytes cubin;
  Bytes ptx;  ///< With its closing zero.
  /// With the assembler's count of registers and spills.
  std::string log;
};

/// Compiles `source`, which may include the kernel library, with the instructions of `target` for a GPU of
/// `sm`.
CompiledKernel compile_kernel(const std::string& source, int target, int sm);

/// Whether this machine's NVRTC makes code for `sm`. It must have one.
bool nvrtc_supports(int sm);

/// The compiler's version and the library's contents: all that the result depends on, besides the arguments.
/// With no NVRTC it throws the error "no-nvrtc".
const std::string& compiler_identity();

}  // namespace pumice::cuda
