// A GPU, and owners of what is made on it. Each may be used from any thread while a Gpu::Scope is alive.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "targets/cuda/runtime/driver.h"

namespace pumice::cuda {

class Gpu {
 public:
  Gpu(const Driver& driver, int index);
  /// Of this machine. If there is no such GPU, the error "no-gpu" says why.
  static Gpu open(int index);

  /// Makes the GPU's primary context, which other libraries share, current for a while.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Driver& driver_;
  };

  const Driver& driver() const { return *driver_; }
  int index() const { return index_; }
  std::string name() const;
  int attribute(Attribute attribute) const;
  /// 87 for sm_87.
  int sm() const { return 10 * attribute(Attribute::Major) + attribute(Attribute::Minor); }
  std::size_t memory_bytes() const;

  /// Releases a thing of this GPU when the last copy goes.
  std::shared_ptr<void> own(Handle handle, std::function<void(Handle)> release) const;

 private:
  Handle context() const;

  const Driver* driver_;
  int index_;
};

class DeviceMemory {
 public:
  DeviceMemory() = default;
  /// `purpose` ("the weights") is for the error "gpu-memory".
  DeviceMemory(const Gpu& gpu, std::size_t bytes, std::string_view purpose);

  DevicePointer address() const { return reinterpret_cast<DevicePointer>(owner_.get()); }
  const std::shared_ptr<void>& owner() const { return owner_; }

 private:
  std::shared_ptr<void> owner_;
};

/// A CUDA graph as it was recorded, which owns the nodes, and as it runs.
struct LaunchGraph {
  std::shared_ptr<void> recorded, runnable;
};

class Stream {
 public:
  explicit Stream(const Gpu& gpu);
  /// One that the caller owns.
  Stream(const Gpu& gpu, Handle borrowed) : gpu_(gpu), stream_(std::shared_ptr<void>(), borrowed) {}

  Handle handle() const { return stream_.get(); }
  void upload(DevicePointer to, const void* from, std::size_t bytes) const;
  void start_download(void* to, DevicePointer from, std::size_t bytes) const;
  /// Waits for the copy, and so for all before it.
  void download(void* to, DevicePointer from, std::size_t bytes) const;
  void copy(DevicePointer to, DevicePointer from, std::size_t bytes) const;
  void fill(DevicePointer to, unsigned char value, std::size_t bytes) const;
  void wait() const;

  /// Nothing unless its work is being captured into a graph.
  std::optional<std::uint64_t> capture_id() const;
  /// What `enqueue` puts on this stream, as a CUDA graph.
  LaunchGraph capture(const std::function<void()>& enqueue) const;
  /// During a capture, the node of the kernel that has just been launched on it.
  Handle last_captured() const;
  void replay(const LaunchGraph& graph) const;
  /// The GPU's milliseconds for each of `count` calls, queued back to back.
  std::vector<double> time(int count, const std::function<void()>& enqueue) const;
  /// The median microseconds of one of `repeats` calls in a graph, over `replays`.
  double time_repeated(int repeats, int replays, const std::function<void()>& enqueue) const;

 private:
  Gpu gpu_;
  std::shared_ptr<void> stream_;
};

}  // namespace pumice::cuda
