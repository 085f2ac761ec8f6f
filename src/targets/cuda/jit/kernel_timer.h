// Times the candidates of one layer on a GPU, on random data.
#pragma once

#include <map>

#include "targets/cuda/codegen/kernel_writer.h"
#include "targets/cuda/runtime/launch.h"

namespace pumice::cuda {

/// The GPU's context must be current throughout its life.
class KernelTimer {
 public:
  KernelTimer(const Gpu& gpu, int target, const Storage& storage);

  /// Microseconds for each call, at the optimum shapes. `kernels` are theirs.
  std::vector<double> time(const std::vector<KernelCall>& calls, const std::vector<Kernel>& kernels);

 private:
  const LoadedKernel& loaded(const KernelCall& call, const Kernel& kernel);
  DeviceMemory random_buffer(const Storage::Request& request);

  Gpu gpu_;
  int target_;
  const Storage& storage_;
  Stream stream_;
  Ints symbols_;
  DeviceMemory state_;
  std::map<std::string, LoadedKernel> kernels_;
  std::map<DataType, DeviceMemory> patterns_;
};

}  // namespace pumice::cuda
