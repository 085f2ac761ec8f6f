#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>

#include "cuda/emulator.h"

namespace pumice::test {
namespace {

using cuda::DevicePointer;
using cuda::Handle;
using Recording = std::vector<std::function<void()>>;

constexpr std::size_t kEmulatedMemoryBytes = std::size_t{1} << 30;

Recording* recording = nullptr;

void* on_host(DevicePointer address) {
  return reinterpret_cast<void*>(address);
}  // NOLINT(performance-no-int-to-ptr)

int emulated_attribute(cuda::Attribute attribute) {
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
  d.allocate_pinned = [](void** memory, std::size_t bytes) { return *memory = std::malloc(bytes), 0; };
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
    const auto run = [config = *config, function, arguments = Bytes::copy_of(parameters[0], 4096)] {
      run_emulated_grid(reinterpret_cast<EmulatedKernel>(function), config, arguments.data());
    };
    if (recording != nullptr)
      recording->emplace_back(run);
    else
      run();
    return 0;
  };
  d.begin_capture = [](Handle, int) { return recording = new Recording, 0; };
  d.end_capture = [](Handle, Handle* graph) { return *graph = std::exchange(recording, nullptr), 0; };
  d.instantiate_graph = [](Handle* runnable, Handle graph, unsigned long long) {
    return *runnable = new Recording(*static_cast<Recording*>(graph)), 0;
  };
  d.launch_graph = [](Handle runnable, Handle) {
    for (const auto& run : *static_cast<Recording*>(runnable)) run();
    return 0;
  };
  d.destroy_graph =
      d.destroy_runnable_graph = [](Handle graph) { return delete static_cast<Recording*>(graph), 0; };
}

cuda::Driver emulated_driver() {
  cuda::Driver d{.version = 12000};
  d.device_name = [](char* name, int size, int) { return std::strncpy(name, "the emulator", size), 0; };
  d.device_attribute = [](int* value, cuda::Attribute attribute, int) {
    return *value = emulated_attribute(attribute), 0;
  };
  d.retain_context = [](Handle* context, int) { return *context = &recording, 0; };
  d.pop_context = [](Handle*) { return 0; };
  d.create_stream = [](Handle* stream, unsigned) { return *stream = &recording, 0; };
  d.push_context = d.destroy_stream = d.synchronize = d.unload_module =
      d.destroy_event = [](Handle) { return 0; };
  d.create_event = [](Handle* event, unsigned) { return *event = &recording, 0; };
  emulate_memory(d);
  emulate_kernels(d);
  return d;
}

}  // namespace

const cuda::Gpu& emulated_gpu() {
  static const cuda::Driver kDriver = emulated_driver();
  static const cuda::Gpu kGpu(kDriver, 0);
  return kGpu;
}

}  // namespace pumice::test
