// The inputs and outputs of one enqueued run, which lie in the caller's GPU memory or mapped host memory.
#pragma once

#include <span>

#include "targets/cuda/runtime/launch.h"

namespace pumice::cuda {

/// Kernels use each buffer where it lies if they can. Otherwise it is copied through the execution's own.
class CallerBuffers {
 public:
  /// It is an error if a buffer is not all within the reach of `gpu`.
  CallerBuffers(const Gpu& gpu, const Code& code, Addresses own, std::span<void* const> inputs,
                std::span<void* const> outputs, const Ints& symbols, bool copies_inputs);

  const Addresses& addresses() const { return addresses_; }
  void copy_in(const Stream& stream) const;
  void copy_out(const Stream& stream) const;

 private:
  struct Copy {
    DevicePointer callers = 0, own = 0;
    std::int64_t bytes = 0;

    bool overlaps(const Copy& other) const {
      return other.callers < callers + bytes && callers < other.callers + other.bytes;
    }
  };

  Addresses addresses_;
  std::vector<Copy> copies_in_, copies_out_;
};

struct CallerMemory {
  /// Host memory that was registered may have another address on the GPU.
  DevicePointer on_gpu = 0;
  /// It is aligned, what follows it may be read, and no bus lies between it and the GPU.
  bool is_usable_in_place = false;
};

/// Nothing unless all the bytes, of which there must be some, lie in one block of pinned host memory.
std::optional<CallerMemory> find_pinned_memory(const Gpu& gpu, const Bytes& bytes);
bool is_gpu_memory(const Gpu& gpu, DevicePointer address, std::size_t bytes);

}  // namespace pumice::cuda
