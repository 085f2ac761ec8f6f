#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "cuda/emulator.h"

namespace pumice::test {
namespace {

using cuda::DevicePointer;
using cuda::Handle;

/// A CUDA graph.
struct Recording {
  struct Node {
    std::function<void()> run;
    std::set<std::size_t> needs;
  };
  std::vector<Node> nodes;
  /// The nodes that whatever follows each stream or event needs.
  std::map<Handle, std::set<std::size_t>> fronts;

  /// Always runs the latest node that may run, so that a missing dependency or a buffer reused too soon
  /// shows.
  void replay() const {
    std::vector<bool> done(nodes.size());
    const auto is_done = [&](std::size_t node) { return static_cast<bool>(done[node]); };
    for (std::size_t count = 0; count < nodes.size(); ++count) {
      std::size_t next = nodes.size() - 1;
      while (is_done(next) || !std::all_of(nodes[next].needs.begin(), nodes[next].needs.end(), is_done))
        --next;
      nodes[next].run();
      done[next] = true;
    }
  }
};

constexpr std::size_t kEmulatedMemoryBytes = std::size_t{1} << 30;

Recording* recording = nullptr;
/// The emulator's clock, on which each kernel takes a microsecond.
std::int64_t kernels_run = 0;

void* on_host(DevicePointer address) {
  return reinterpret_cast<void*>(address);
}  // NOLINT(performance-no-int-to-ptr)

int emulated_attribute(cuda::Attribute attribute, int gpu) {
  if (attribute == cuda::Attribute::Integrated) return gpu == kEmulatedIntegratedGpu ? 1 : 0;
  if (attribute == cuda::Attribute::Major) return kEmulatedSm / 10;
  return attribute == cuda::Attribute::Minor ? kEmulatedSm % 10 : 99 << 10;
}

void emulate_memory(cuda::Driver& d) {
  d.allocate = [](DevicePointer* address, std::size_t bytes) {
    if (bytes > kEmulatedMemoryBytes) return 2;
    void* memory = std::aligned_alloc(256, round_up(static_cast<std::int64_t>(bytes), 256));
    *address = reinterpret_cast<DevicePointer>(std::memset(memory, 0xff, bytes));
    return 0;
  };
  d.free = [](DevicePointer address) { return std::free(on_host(address)), 0; };
  d.allocate_pinned = [](void** memory, std::size_t bytes) { return posix_memalign(memory, 256, bytes); };
  d.pointer_attributes = [](unsigned, const cuda::PointerAttribute*, void**, DevicePointer) { return 0; };
  d.free_pinned = [](void* memory) { return std::free(memory), 0; };
  d.memory_info = [](std::size_t* free, std::size_t* total) {
    return *free = *total = kEmulatedMemoryBytes, 0;
  };
  d.upload = [](DevicePointer to, const void* from, std::size_t bytes, Handle) {
    return std::memcpy(on_host(to), from, bytes), 0;
  };
  d.download = [](void* to, DevicePointer from, std::size_t bytes, Handle) {
    return std::memcpy(to, on_host(from), bytes), 0;
  };
  d.copy = [](DevicePointer to, DevicePointer from, std::size_t bytes, Handle) {
    std::memcpy(on_host(to), on_host(from), bytes);
    return 0;
  };
  d.fill = [](DevicePointer to, unsigned char value, std::size_t bytes, Handle) {
    return std::memset(on_host(to), value, bytes), 0;
  };
}

// A cubin is the address of the kernel's host code.
void emulate_kernels(cuda::Driver& d) {
  d.load_module = [](Handle* module, const void* image) {
    return std::memcpy(module, image, sizeof(Handle)), 0;
  };
  d.find_function = [](Handle* function, Handle module, const char*) { return *function = module, 0; };
  d.set_function_attribute = [](Handle, int, int) { return 0; };
  d.launch = [](const cuda::LaunchConfig* config, Handle function, void** parameters, void**) {
    const auto run = emulated_launch(*config, function, parameters);
    if (recording == nullptr) return run(), 0;
    const std::size_t node = recording->nodes.size();
    recording->nodes.push_back({run, std::exchange(recording->fronts[config->stream], {node})});
    return 0;
  };
  d.record_event = [](Handle event, Handle) {
    *static_cast<std::int64_t*>(event) = kernels_run;
    return 0;
  };
  d.elapsed_ms = [](float* ms, Handle start, Handle end) {
    *ms = static_cast<float>(*static_cast<std::int64_t*>(end) - *static_cast<std::int64_t*>(start)) / 1000;
    return 0;
  };
  d.record_event_with_flags = [](Handle event, Handle stream, unsigned) {
    if (recording != nullptr) recording->fronts[event] = recording->fronts[stream];
    return 0;
  };
  d.wait_for_event = [](Handle stream, Handle event, unsigned) {
    if (recording != nullptr) recording->fronts[stream].merge(std::set(recording->fronts[event]));
    return 0;
  };
  d.begin_capture = [](Handle, int) { return recording = new Recording, 0; };
  d.end_capture = [](Handle, Handle* graph) { return *graph = std::exchange(recording, nullptr), 0; };
  d.capture_info = [](Handle stream, int*, std::uint64_t*, Handle*, Handle** nodes, std::size_t* count) {
    if (nodes != nullptr) tell_captured_node(*recording->fronts[stream].begin(), nodes, count);
    return 0;
  };
  d.change_kernel_node = [](Handle runnable, Handle node, const cuda::KernelNode* changed) {
    static_cast<Recording*>(runnable)->nodes.at(captured_node_index(node)).run = emulated_launch(*changed);
    return 0;
  };
  d.instantiate_graph = [](Handle* runnable, Handle graph, unsigned long long) {
    return *runnable = new Recording(*static_cast<Recording*>(graph)), 0;
  };
  d.launch_graph = [](Handle runnable, Handle) { return static_cast<Recording*>(runnable)->replay(), 0; };
  d.destroy_graph =
      d.destroy_runnable_graph = [](Handle graph) { return delete static_cast<Recording*>(graph), 0; };
}

cuda::Driver emulated_driver() {
  cuda::Driver d{.version = 12000};
  d.device_name = [](char* name, int size, int) { return std::strncpy(name, "the emulator", size), 0; };
  d.device_attribute = [](int* value, cuda::Attribute attribute, int gpu) {
    return *value = emulated_attribute(attribute, gpu), 0;
  };
  d.retain_context = [](Handle* context, int) { return *context = &recording, 0; };
  d.pop_context = [](Handle*) { return 0; };
  d.push_context = d.synchronize = d.unload_module = [](Handle) { return 0; };
  d.create_stream = d.create_event = [](Handle* made, unsigned) { return *made = new std::int64_t, 0; };
  d.destroy_stream = d.destroy_event = [](Handle made) { return delete static_cast<std::int64_t*>(made), 0; };
  emulate_memory(d);
  emulate_kernels(d);
  return d;
}

}  // namespace

std::function<void()> emulated_launch(const cuda::LaunchConfig& config, Handle function, void** parameters) {
  return [config, function, arguments = Bytes::copy_of(parameters[0], 4096)] {
    ++kernels_run;
    run_emulated_grid(reinterpret_cast<EmulatedKernel>(function), config, arguments.data());
  };
}

std::function<void()> emulated_launch(const cuda::KernelNode& node) {
  return emulated_launch({{node.grid[0], 1, 1}, {node.block[0], 1, 1}, node.shared_bytes}, node.function,
                         node.parameters);
}

void tell_captured_node(std::size_t index, Handle** nodes, std::size_t* count) {
  static Handle node = nullptr;
  node = std::bit_cast<Handle>(index + 1);
  *nodes = &node;
  *count = 1;
}

std::size_t captured_node_index(Handle node) { return std::bit_cast<std::size_t>(node) - 1; }

const cuda::Gpu& emulated_gpu() {
  static const cuda::Driver kDriver = emulated_driver();
  static const cuda::Gpu kGpu(kDriver, 0);
  return kGpu;
}

}  // namespace pumice::test
