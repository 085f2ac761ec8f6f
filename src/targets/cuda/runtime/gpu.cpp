#include "targets/cuda/runtime/gpu.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/errors.h"
#include "base/numbers.h"
#include "base/text.h"

namespace pumice::cuda {
namespace {

constexpr Status kOutOfMemory = 2;
constexpr unsigned kNonBlockingStream = 1;
constexpr int kThreadLocalCapture = 1;

}  // namespace

Gpu::Gpu(const Driver& driver, int index) : driver_(&driver), index_(index) {}

Gpu Gpu::open(int index) {
  const DriverSearch& search = find_driver();
  if (search.driver == nullptr)
    throw Error(ErrorKind::DeviceUnavailable, "no-gpu", "there is no usable GPU: " + search.cause,
                search.fix + "; or build with --device cpu");
  int count = 0;
  search.driver->check(search.driver->device_count(&count), "counting GPUs");
  if (index < 0 || index >= count)
    throw Error(ErrorKind::DeviceUnavailable, "no-gpu",
                fmt::format("there is no GPU {}: this machine has {}, numbered from 0", index, count),
                "choose one that `pumice devices` lists");
  return {*search.driver, index};
}

// Starting a context takes a good part of a second, so it waits for the first use and then stays.
Handle Gpu::context() const {
  static std::mutex mutex;
  static std::map<std::pair<const Driver*, int>, Handle> contexts;
  const std::lock_guard lock(mutex);
  Handle& context = contexts[{driver_, index_}];
  if (context == nullptr) driver_->check(driver_->retain_context(&context, index_), "starting");
  return context;
}

Gpu::Scope::Scope(const Gpu& gpu) : driver_(gpu.driver()) {
  driver_.check(driver_.push_context(gpu.context()), "selecting its context");
}

Gpu::Scope::~Scope() {
  Handle context = nullptr;
  driver_.pop_context(&context);
}

std::string Gpu::name() const {
  char name[256] = {};
  driver_->check(driver_->device_name(name, sizeof name - 1, index_), "giving its name");
  return name;
}

int Gpu::attribute(Attribute attribute) const {
  int value = 0;
  driver_->check(driver_->device_attribute(&value, attribute, index_), "describing itself");
  return value;
}

std::size_t Gpu::memory_bytes() const {
  std::size_t bytes = 0;
  driver_->check(driver_->device_memory(&bytes, index_), "describing itself");
  return bytes;
}

std::shared_ptr<void> Gpu::own(Handle handle, std::function<void(Handle)> release) const {
  return {handle, [driver = driver_, context = context(), release = std::move(release)](Handle owned) {
            // At the process's end the driver may have gone first, and taken everything with it.
            if (driver->push_context(context) != 0) return;
            release(owned);
            Handle popped = nullptr;
            driver->pop_context(&popped);
          }};
}

DeviceMemory::DeviceMemory(const Gpu& gpu, std::size_t bytes, std::string_view purpose) {
  const Driver& driver = gpu.driver();
  DevicePointer address = 0;
  const Status status = driver.allocate(&address, std::max<std::size_t>(bytes, 1));
  if (status == kOutOfMemory) {
    std::size_t free = 0, total = 0;
    driver.memory_info(&free, &total);
    throw Error(ErrorKind::RunFailed, "gpu-memory",
                fmt::format("{} need {} bytes ({}) of GPU memory, and {} has {} free of {}", purpose, bytes,
                            bytes_text(static_cast<double>(bytes)), gpu.name(),
                            bytes_text(static_cast<double>(free)), bytes_text(static_cast<double>(total))),
                "lower the batch or --max-shape, use --precision fp16, or free the GPU's memory");
  }
  driver.check(status, "allocating memory");
  owner_ = gpu.own(reinterpret_cast<Handle>(address),  // NOLINT(performance-no-int-to-ptr)
                   [&driver](Handle owned) { driver.free(reinterpret_cast<DevicePointer>(owned)); });
}

Stream::Stream(const Gpu& gpu) : gpu_(gpu) {
  Handle stream = nullptr;
  gpu.driver().check(gpu.driver().create_stream(&stream, kNonBlockingStream), "making a stream");
  stream_ = gpu.own(stream, gpu.driver().destroy_stream);
}

void Stream::upload(DevicePointer to, const void* from, std::size_t bytes) const {
  if (bytes > 0) gpu_.driver().check(gpu_.driver().upload(to, from, bytes, handle()), "taking data");
}

void Stream::start_download(void* to, DevicePointer from, std::size_t bytes) const {
  if (bytes > 0) gpu_.driver().check(gpu_.driver().download(to, from, bytes, handle()), "running");
}

void Stream::download(void* to, DevicePointer from, std::size_t bytes) const {
  start_download(to, from, bytes);
  wait();
}

void Stream::copy(DevicePointer to, DevicePointer from, std::size_t bytes) const {
  if (bytes > 0) gpu_.driver().check(gpu_.driver().copy(to, from, bytes, handle()), "copying data");
}

void Stream::fill(DevicePointer to, unsigned char value, std::size_t bytes) const {
  if (bytes > 0) gpu_.driver().check(gpu_.driver().fill(to, value, bytes, handle()), "clearing memory");
}

void Stream::wait() const { gpu_.driver().check(gpu_.driver().synchronize(handle()), "running"); }

std::optional<std::uint64_t> Stream::capture_id() const {
  int status = 0;
  std::uint64_t id = 0;
  gpu_.driver().check(gpu_.driver().capture_info(handle(), &status, &id, nullptr, nullptr, nullptr),
                      "looking up a stream");
  return status != 0 ? std::optional(id) : std::nullopt;
}

Handle Stream::last_captured() const {
  int status = 0;
  Handle* nodes = nullptr;
  std::size_t count = 0;
  gpu_.driver().check(gpu_.driver().capture_info(handle(), &status, nullptr, nullptr, &nodes, &count),
                      "recording a graph");
  ensure(count == 1, "what follows a kernel depends on it alone");
  return nodes[0];
}

LaunchGraph Stream::capture(const std::function<void()>& enqueue) const {
  const Driver& driver = gpu_.driver();
  driver.check(driver.begin_capture(handle(), kThreadLocalCapture), "recording a graph");
  Handle graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (driver.end_capture(handle(), &graph) == 0) driver.destroy_graph(graph);
    throw;
  }
  driver.check(driver.end_capture(handle(), &graph), "recording a graph");
  const std::shared_ptr<void> recorded = gpu_.own(graph, driver.destroy_graph);
  Handle runnable = nullptr;
  driver.check(driver.instantiate_graph(&runnable, graph, 0), "preparing a graph");
  return {recorded, gpu_.own(runnable, driver.destroy_runnable_graph)};
}

void Stream::replay(const LaunchGraph& graph) const {
  gpu_.driver().check(gpu_.driver().launch_graph(graph.runnable.get(), handle()), "starting a run");
}

std::vector<double> Stream::time(int count, const std::function<void()>& enqueue) const {
  const Driver& driver = gpu_.driver();
  std::vector<std::shared_ptr<void>> marks;
  for (int i = 0; i <= count; ++i) {
    Handle event = nullptr;
    driver.check(driver.create_event(&event, 0), "making an event");
    marks.push_back(gpu_.own(event, driver.destroy_event));
  }
  // The first call is not timed: it lets the queue fill, so that no time is the host's.
  for (const auto& mark : marks) {
    enqueue();
    driver.check(driver.record_event(mark.get(), handle()), "timing");
  }
  wait();
  std::vector<double> times;
  for (int i = 0; i < count; ++i) {
    float ms = 0;
    driver.check(driver.elapsed_ms(&ms, marks[i].get(), marks[i + 1].get()), "timing");
    times.push_back(ms);
  }
  return times;
}

double Stream::time_repeated(int repeats, int replays, const std::function<void()>& enqueue) const {
  const LaunchGraph graph = capture([&] {
    for (int i = 0; i < repeats; ++i) enqueue();
  });
  return 1000 * median_of(time(replays, [&] { replay(graph); })) / repeats;
}

}  // namespace pumice::cuda
