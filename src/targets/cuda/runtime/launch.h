// Loading a kernel and launching it.
#pragma once

#include "targets/cuda/runtime/code.h"
#include "targets/cuda/runtime/gpu.h"

namespace pumice::cuda {

/// Whether code for `target` runs on a GPU of `sm`. Hopper's own instructions run on nothing later.
constexpr bool runs_on(int target, int sm) { return target == 90 ? sm == 90 : sm >= target; }

/// Where an execution's places are.
struct Addresses {
  std::vector<DevicePointer> buffers, constants;
  DevicePointer state = 0;
  /// Unless it is 0, it stands in for the state's words at kStateOverflowOffset.
  DevicePointer overflow_signs = 0;
  /// As Execution::pass_infinities().
  bool passes_infinities = false;

  DevicePointer of(const Place& place, const Ints& symbols) const;
};

/// Constants side by side in one allocation.
struct DeviceConstants {
  DeviceMemory memory;
  std::vector<DevicePointer> addresses;

  DeviceConstants() = default;
  DeviceConstants(const Gpu& gpu, const Stream& stream, const std::vector<Bytes>& constants);
};

class LoadedKernel {
 public:
  /// `target` is the sm that it was generated for. One that cannot load is the error "engine-incompatible".
  LoadedKernel(const Gpu& gpu, const Kernel& kernel, int target, int shared_bytes);

  /// A launch of no blocks does nothing.
  void launch(const Launch& launch, const Addresses& addresses, const Ints& symbols,
              const Stream& stream) const;
  /// Makes a node that an earlier launch() left in a graph into this launch, which has some blocks.
  void change(const LaunchGraph& graph, Handle node, const Launch& launch, const Addresses& addresses,
              const Ints& symbols) const;

 private:
  const Driver* driver_;
  std::shared_ptr<void> module_;
  Handle function_ = nullptr;
  /// It may start while the kernel before still runs.
  bool starts_early_;
};

}  // namespace pumice::cuda
