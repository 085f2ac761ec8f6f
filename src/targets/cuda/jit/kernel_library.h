// The files of kernels/, which the build embeds.
#pragma once

#include <span>

namespace pumice::cuda {

struct KernelFile {
  const char* name;
  const char* text;
};

std::span<const KernelFile> kernel_library();

}  // namespace pumice::cuda
