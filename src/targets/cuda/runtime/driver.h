// The part of CUDA's driver API that Pumice uses. It is loaded at run time, and declared here so that Pumice
// builds without a toolkit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace pumice::cuda {

using Status = int;
using DevicePointer = std::uint64_t;
/// A context, stream, module, function, event or graph.
using Handle = void*;

struct LaunchAttribute {
  enum Id : int { ClusterSize = 4, ProgrammaticSerialization = 6 };
  Id id;
  alignas(8) std::uint32_t value[16];
};

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct KernelNode {
  Handle function;
  unsigned grid[3], block[3], shared_bytes;
  void **parameters, **extra;
};

enum class Attribute : int {
  Multiprocessors = 16,
  Integrated = 18,
  MemoryClockKhz = 36,
  MemoryBusBits = 37,
  ClockKhz = 13,
  Major = 75,
  Minor = 76,
  SharedBytesPerBlock = 97,
};

enum class PointerAttribute : int {
  MemoryType = 2,
  DeviceAddress = 3,
  IsManaged = 8,
  DeviceOrdinal = 9,
  RangeStart = 11,
  IsMapped = 13,
};

struct Driver {
  int version = 0;  ///< 12020 is CUDA 12.2.

  Status (*error_name)(Status, const char**);
  Status (*error_text)(Status, const char**);
  Status (*device_count)(int*);
  Status (*device_name)(char*, int, int device);
  Status (*device_attribute)(int*, Attribute, int device);
  Status (*device_memory)(std::size_t*, int device);
  Status (*retain_context)(Handle*, int device);
  Status (*push_context)(Handle);
  Status (*pop_context)(Handle*);

  Status (*allocate)(DevicePointer*, std::size_t);
  Status (*free)(DevicePointer);
  Status (*allocate_pinned)(void**, std::size_t);
  Status (*free_pinned)(void*);
  Status (*pointer_attributes)(unsigned count, const PointerAttribute*, void** values, DevicePointer);
  Status (*memory_info)(std::size_t* free, std::size_t* total);
  Status (*upload)(DevicePointer, const void*, std::size_t, Handle stream);
  Status (*download)(void*, DevicePointer, std::size_t, Handle stream);
  Status (*copy)(DevicePointer to, DevicePointer from, std::size_t, Handle stream);
  Status (*fill)(DevicePointer, unsigned char, std::size_t, Handle stream);

  Status (*create_stream)(Handle*, unsigned flags);
  Status (*destroy_stream)(Handle);
  Status (*synchronize)(Handle stream);
  Status (*create_event)(Handle*, unsigned flags);
  Status (*destroy_event)(Handle);
  Status (*record_event)(Handle event, Handle stream);
  Status (*record_event_with_flags)(Handle event, Handle stream, unsigned flags);
  Status (*wait_for_event)(Handle stream, Handle event, unsigned flags);
  Status (*elapsed_ms)(float*, Handle start, Handle end);

  Status (*load_module)(Handle*, const void* image);
  Status (*unload_module)(Handle);
  Status (*find_function)(Handle*, Handle module, const char*);
  Status (*set_function_attribute)(Handle, int attribute, int value);
  Status (*launch)(const LaunchConfig*, Handle function, void** parameters, void** extra);

  Status (*begin_capture)(Handle stream, int mode);
  Status (*end_capture)(Handle stream, Handle* graph);
  Status (*capture_info)(Handle stream, int* status, std::uint64_t* id, Handle* graph, Handle** nodes,
                         std::size_t* node_count);
  Status (*instantiate_graph)(Handle* runnable, Handle graph, unsigned long long flags);
  Status (*change_kernel_node)(Handle runnable, Handle node, const KernelNode*);
  Status (*launch_graph)(Handle runnable, Handle stream);
  Status (*destroy_graph)(Handle);
  Status (*destroy_runnable_graph)(Handle);

  Status (*encode_tiled)(void* map, int type, std::uint32_t rank, DevicePointer, const std::uint64_t* sizes,
                         const std::uint64_t* pitches, const std::uint32_t* box, const std::uint32_t* steps,
                         int interleave, int swizzle, int l2_promotion, int fill);
  Status (*encode_im2col)(void* map, int type, std::uint32_t rank, DevicePointer, const std::uint64_t* sizes,
                          const std::uint64_t* pitches, const int* lower, const int* upper,
                          std::uint32_t channels, std::uint32_t pixels, const std::uint32_t* steps,
                          int interleave, int swizzle, int l2_promotion, int fill);

  /// Throws the error "cuda" unless `status` is success. `doing` completes "while ...".
  void check(Status status, std::string_view doing) const;
};

/// This machine's driver, or why it has none that sees a GPU.
struct DriverSearch {
  const Driver* driver = nullptr;
  std::string cause, fix;
};
const DriverSearch& find_driver();

}  // namespace pumice::cuda
