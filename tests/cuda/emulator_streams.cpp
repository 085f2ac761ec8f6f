#include "cuda/emulator_streams.h"

#include <bit>
#include <deque>
#include <map>
#include <utility>

#include "cuda/emulator.h"

namespace pumice::test {
namespace lazy {
namespace {

using cuda::DevicePointer;
using cuda::Handle;
using cuda::Status;

constexpr Status kNotWhileCapturing = 900, kCrossesCapture = 905;

struct Stream;
/// What adding an operation to a stream does. A graph is a list of them.
using Submission = std::function<void(Stream&)>;
using Graph = std::vector<Submission>;

struct Stream {
  std::vector<std::function<void()>> work;
  std::size_t done = 0;
  Graph* capture = nullptr;
  std::uint64_t capture_id = 0;

  void run_until(std::size_t end) {
    while (done < end) std::exchange(work[done++], nullptr)();
  }
};

struct Event {
  Stream* stream = nullptr;
  std::size_t position = 0;
  std::uint64_t capture_id = 0;
};

struct Allocation {
  std::size_t bytes = 0;
  int gpu = 0;
  bool is_pinned = false;
};

// Events may outlive the streams that they were recorded on, so no stream is freed.
std::deque<Stream> streams(1);
std::map<DevicePointer, Allocation> allocations;
std::vector<int> current_gpus;
int contexts[] = {0, 1, kEmulatedIntegratedGpu};

const cuda::Driver& eager() { return emulated_gpu().driver(); }
Stream& stream_of(Handle handle) { return handle != nullptr ? *static_cast<Stream*>(handle) : streams[0]; }

Status submit(Handle handle, const Submission& submission) {
  Stream& stream = stream_of(handle);
  stream.capture != nullptr ? stream.capture->push_back(submission) : submission(stream);
  return 0;
}

Status defer(Handle handle, const std::function<void()>& work) {
  return submit(handle, [=](Stream& stream) { stream.work.push_back(work); });
}

auto allocation_at(DevicePointer address) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return allocations.end();
  --found;
  return address < found->first + found->second.bytes ? found : allocations.end();
}

bool is_pinned(const void* memory) {
  return allocation_at(std::bit_cast<DevicePointer>(memory)) != allocations.end();
}

void emulate_memory(cuda::Driver& d) {
  d.allocate_pinned = [](void** memory, std::size_t bytes) {
    ++emulated_calls().pinnings;
    const Status status = eager().allocate_pinned(memory, bytes);
    allocations[std::bit_cast<DevicePointer>(*memory)] = {bytes, current_gpus.back(), true};
    return status;
  };
  d.free_pinned = [](void* memory) {
    allocations.erase(std::bit_cast<DevicePointer>(memory));
    return eager().free_pinned(memory);
  };
  d.allocate = [](DevicePointer* address, std::size_t bytes) {
    const Status status = eager().allocate(address, bytes);
    if (status == 0) allocations[*address] = {bytes, current_gpus.back()};
    return status;
  };
  d.free = [](DevicePointer address) { return allocations.erase(address), eager().free(address); };
  d.pointer_attributes = [](unsigned count, const cuda::PointerAttribute* asked, void** answers,
                            DevicePointer address) {
    const auto found = allocation_at(address);
    if (found == allocations.end()) return 0;
    for (unsigned i = 0; i < count; ++i) {
      using enum cuda::PointerAttribute;
      if (asked[i] == MemoryType) *static_cast<unsigned*>(answers[i]) = found->second.is_pinned ? 1 : 2;
      if (asked[i] == DeviceAddress) *static_cast<DevicePointer*>(answers[i]) = address;
      if (asked[i] == IsMapped) *static_cast<unsigned*>(answers[i]) = 1;
      if (asked[i] == DeviceOrdinal) *static_cast<int*>(answers[i]) = found->second.gpu;
      if (asked[i] == RangeStart) *static_cast<DevicePointer*>(answers[i]) = found->first;
    }
    return 0;
  };
  d.upload = [](DevicePointer to, const void* from, std::size_t bytes, Handle stream) {
    (is_pinned(from) ? emulated_calls().pinned_bytes : emulated_calls().pageable_bytes) += bytes;
    if (is_pinned(from)) return defer(stream, [=] { eager().upload(to, from, bytes, {}); });
    return defer(stream,
                 [=, data = Bytes::copy_of(from, bytes)] { eager().upload(to, data.data(), bytes, {}); });
  };
  d.download = [](void* to, DevicePointer from, std::size_t bytes, Handle stream) {
    (is_pinned(to) ? emulated_calls().pinned_bytes : emulated_calls().pageable_bytes) += bytes;
    return defer(stream, [=] { eager().download(to, from, bytes, {}); });
  };
  d.copy = [](DevicePointer to, DevicePointer from, std::size_t bytes, Handle stream) {
    ++emulated_calls().copies;
    return defer(stream, [=] { eager().download(std::bit_cast<void*>(to), from, bytes, {}); });
  };
  d.fill = [](DevicePointer to, unsigned char value, std::size_t bytes, Handle stream) {
    return defer(stream, [=] { eager().fill(to, value, bytes, {}); });
  };
}

void emulate_streams(cuda::Driver& d) {
  d.create_stream = [](Handle* stream, unsigned) { return *stream = &streams.emplace_back(), 0; };
  d.destroy_stream = [](Handle) { return 0; };
  d.synchronize = [](Handle handle) {
    ++emulated_calls().waits;
    Stream& stream = stream_of(handle);
    return stream.capture != nullptr ? kNotWhileCapturing : (stream.run_until(stream.work.size()), 0);
  };
  d.create_event = [](Handle* event, unsigned) { return *event = new Event, 0; };
  d.destroy_event = [](Handle event) { return delete static_cast<Event*>(event), 0; };
  d.record_event_with_flags = [](Handle handle, Handle stream, unsigned is_external) {
    auto* event = static_cast<Event*>(handle);
    if (stream_of(stream).capture != nullptr && is_external == 0)
      return *event = {.stream = &stream_of(stream), .capture_id = stream_of(stream).capture_id}, 0;
    return submit(stream, [=](Stream& on) { *event = {&on, on.work.size()}; });
  };
  d.wait_for_event = [](Handle stream, Handle handle, unsigned is_external) {
    const auto* event = static_cast<Event*>(handle);
    // A stream that waits for a captured event joins the capture.
    if (event->capture_id != 0 && event->stream->capture != nullptr && stream_of(stream).capture == nullptr) {
      stream_of(stream).capture = event->stream->capture;
      stream_of(stream).capture_id = event->capture_id;
    }
    if (stream_of(stream).capture != nullptr && is_external == 0)
      return event->capture_id == stream_of(stream).capture_id ? 0 : kCrossesCapture;
    if (event->capture_id != 0) return kCrossesCapture;
    return submit(stream, [=](Stream& on) {
      if (event->stream != nullptr)
        on.work.emplace_back([mark = *event] { mark.stream->run_until(mark.position); });
    });
  };
}

void emulate_graphs(cuda::Driver& d) {
  d.launch = [](const cuda::LaunchConfig* config, Handle function, void** parameters, void**) {
    ++emulated_calls().launches;
    return defer(config->stream, emulated_launch(*config, function, parameters));
  };
  d.begin_capture = [](Handle handle, int) {
    static std::uint64_t captures = 0;
    stream_of(handle).capture_id = ++captures;
    return stream_of(handle).capture = new Graph, 0;
  };
  d.end_capture = [](Handle handle, Handle* graph) {
    *graph = stream_of(handle).capture;
    for (Stream& stream : streams)
      if (stream.capture == *graph) stream.capture = nullptr;
    return 0;
  };
  d.capture_info = [](Handle handle, int* status, std::uint64_t* id, Handle*, Handle** nodes,
                      std::size_t* count) {
    const Stream& stream = stream_of(handle);
    *status = stream.capture != nullptr ? 1 : 0;
    if (id != nullptr) *id = stream.capture_id;
    if (nodes != nullptr) tell_captured_node(stream.capture->size() - 1, nodes, count);
    return 0;
  };
  d.change_kernel_node = [](Handle runnable, Handle node, const cuda::KernelNode* changed) {
    static_cast<Graph*>(runnable)->at(captured_node_index(node)) =
        [work = emulated_launch(*changed)](Stream& stream) { stream.work.push_back(work); };
    return 0;
  };
  d.instantiate_graph = [](Handle* runnable, Handle graph, unsigned long long) {
    return *runnable = new Graph(*static_cast<Graph*>(graph)), 0;
  };
  d.launch_graph = [](Handle runnable, Handle handle) {
    if (stream_of(handle).capture != nullptr) return kNotWhileCapturing;
    for (const Submission& submission : *static_cast<Graph*>(runnable)) submission(stream_of(handle));
    return 0;
  };
  d.destroy_graph =
      d.destroy_runnable_graph = [](Handle graph) { return delete static_cast<Graph*>(graph), 0; };
}

cuda::Driver driver() {
  cuda::Driver d = eager();
  d.retain_context = [](Handle* context, int gpu) { return *context = &contexts[gpu], 0; };
  d.push_context = [](Handle context) { return current_gpus.push_back(*static_cast<int*>(context)), 0; };
  d.pop_context = [](Handle*) { return current_gpus.pop_back(), 0; };
  emulate_memory(d);
  emulate_streams(d);
  emulate_graphs(d);
  return d;
}

}  // namespace
}  // namespace lazy

cuda::Gpu emulated_gpu_with_streams(int index) {
  static const cuda::Driver kDriver = lazy::driver();
  return {kDriver, index};
}

EmulatedCalls& emulated_calls() {
  static EmulatedCalls calls;
  return calls;
}

}  // namespace pumice::test
