// An NVDLA loadable, as plain values, and its file. The file's own bookkeeping (ids, blobs, address lists and
// the memory that holds descriptors) is made by write_loadable and resolved by read_loadable.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "pumice/tensor.h"
#include "targets/nvdla/loadable/operations.h"

namespace pumice::nvdla {

/// Buffers are allocated in whole pages of zeros, and an engine may read to the end of the last.
constexpr Field kPageBytes = 4096;

struct Content {
  Field offset = 0;
  Bytes bytes;
};

struct Memory {
  Field size = 0;
  /// What it holds before a run, over zeros. The memory of an input or an output has none.
  std::vector<Content> contents;
  bool is_sram = false;
};

/// An input or an output: a whole Memory that the caller supplies.
struct BoundTensor {
  std::string name;
  Field memory = -1;
  Precision precision = Precision::Int8;
  Field batch = 1, channels = 0, height = 0, width = 0;
  Field line_stride = 0, surface_stride = 0;
  /// kFeatureFormat, kSmallAtomFormat or a pixel format.
  Field pixel_format = kFeatureFormat;
};
/// Feature data in atoms of 8 bytes. Only tensors say so: a convolution always says kFeatureFormat.
constexpr Field kSmallAtomFormat = 37;

struct DlaTask {
  std::vector<Operation> operations;
  std::vector<Lut> luts;
  /// The first operation of each Engine.
  std::array<Field, kEngineCount> heads{-1, -1, -1, -1, -1, -1};
};

struct HostTask {
  std::vector<HostOperation> operations;
};

using Task = std::variant<DlaTask, HostTask>;

/// NVIDIA's regression loadables are in the old layout, which today's firmware misreads.
enum class Layout : std::uint8_t { Current, Old };

struct Loadable {
  std::vector<Memory> memory;
  /// By bind id.
  std::vector<BoundTensor> inputs, outputs;
  /// They run in this order, each after the last has ended.
  std::vector<Task> tasks;
  Layout layout = Layout::Current;
};

/// Throws "loadable-damaged" if the file is not whole or breaks the runtime's rules. `name` is for that
/// message. It does not judge the operations: check_loadable does.
Loadable read_loadable(std::string_view file, std::string_view name = "");

/// In `loadable.layout`. Throws "loadable-limit" if a number does not fit its place in the file.
std::string write_loadable(const Loadable& loadable);

}  // namespace pumice::nvdla
