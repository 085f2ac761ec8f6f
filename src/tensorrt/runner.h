// What an IExecutionContext holds between calls: a profile, shapes and addresses. It throws where that logs.
#pragma once

#include <set>

#include "loaded_engine.h"

namespace nvinfer1::detail {

class Runner {
 public:
  struct Allocator {
    IOutputAllocator* allocator = nullptr;
    /// It comes from the program's side, which knows how wide the program's Dims is.
    void (*notify)(IOutputAllocator&, const char*, const Dims64&) = nullptr;
  };

  Runner(std::shared_ptr<LoadedEngine> engine, bool owns_memory);

  LoadedEngine& engine() const { return *engine_; }
  std::size_t profile() const { return profile_; }
  void select_profile(std::size_t profile);

  void set_shape(std::size_t tensor, const Sizes& shape);
  /// With -1 for each size that is not known yet.
  Sizes shape(std::size_t tensor);
  std::vector<std::size_t> inputs_without_shapes() const;

  void*& address(std::size_t tensor) { return buffer(tensor).data; }
  /// `bindings` has an address for each tensor or, for a program of TensorRT 7 or 8, each of each profile.
  void take_bindings(void* const* bindings);
  void set_allocator(std::size_t tensor, Allocator allocator);
  void set_arena(void* memory, std::size_t bytes);
  void set_profiler(pumice::Profiler profiler);

  void enqueue(void* stream);
  /// It follows the work on `stream`, and returns when the outputs are written.
  void execute(void* stream);

 private:
  pumice::Buffer& buffer(std::size_t tensor) {
    return tensor < inputs_.size() ? inputs_[tensor] : outputs_[tensor - inputs_.size()];
  }
  pumice::Context& context();
  /// Sets the outputs' shapes from the inputs', unless they depend on the data.
  void infer_shapes();
  bool has_narrowed_tensor() const;
  void allocate_outputs(void* stream);
  void start(void* stream);
  void run_and_wait(void* stream);
  void run_through_host(void* stream);
  void warn_once(std::string_view message);

  std::shared_ptr<LoadedEngine> engine_;
  bool owns_memory_;
  void* arena_ = nullptr;
  std::size_t arena_bytes_ = 0, profile_ = 0;
  /// Each profile's is kept, since a CUDA graph that the program has captured may still use it.
  std::map<std::size_t, pumice::Context> contexts_;
  pumice::Profiler profiler_;
  std::vector<pumice::Buffer> inputs_, outputs_;
  std::map<std::size_t, Allocator> allocators_;
  bool has_inferred_ = false, has_shapes_from_data_ = false;
  std::set<std::string_view> warnings_;
};

}  // namespace nvinfer1::detail
