// IExecutionContext, which logs what its Runner throws.
#include "runner.h"

namespace nvinfer1 {
namespace {

/// Whether `work` threw nothing.
template <class Work>
bool succeeds(const detail::Runner& runner, const char* call, const Work& work) noexcept {
  return detail::or_logged(runner.engine().logger, call, false, [&] {
    work();
    return true;
  });
}

}  // namespace

IExecutionContext::IExecutionContext(const ICudaEngine& engine, std::unique_ptr<detail::Runner> runner)
    : engine_(engine), runner_(std::move(runner)) {}
IExecutionContext::~IExecutionContext() = default;

bool IExecutionContext::setOptimizationProfile(int32_t index) noexcept {
  return succeeds(*runner_, "IExecutionContext::setOptimizationProfile", [&] {
    if (index != getOptimizationProfile()) runner_->select_profile(runner_->engine().checked_profile(index));
  });
}

int32_t IExecutionContext::getOptimizationProfile() const noexcept {
  return static_cast<int32_t>(runner_->profile());
}

bool IExecutionContext::setShape(const char* name, const Dims64& shape) noexcept {
  return succeeds(*runner_, "IExecutionContext::setInputShape",
                  [&] { runner_->set_shape(runner_->engine().tensor_named(name), detail::sizes_of(shape)); });
}

Dims64 IExecutionContext::shapeOf(const char* name) const noexcept {
  return detail::or_logged(
      runner_->engine().logger, "IExecutionContext::getTensorShape", detail::kNoDims,
      [&] { return detail::dims_of(runner_->shape(runner_->engine().tensor_named(name))); });
}

const char* IExecutionContext::nameOf(int32_t binding) const noexcept {
  return detail::or_logged<const char*>(runner_->engine().logger, "IExecutionContext", nullptr,
                                        [&] { return runner_->engine().binding_name(binding).c_str(); });
}

int32_t IExecutionContext::inferShapes(int32_t most, const char** names) const noexcept {
  int32_t count = 0;
  for (const std::size_t tensor : runner_->inputs_without_shapes()) {
    if (count < most) names[count] = runner_->engine().info(tensor).name.c_str();
    ++count;
  }
  return count;
}

int64_t IExecutionContext::getMaxOutputSize(const char* name) const noexcept {
  const detail::LoadedEngine& engine = runner_->engine();
  return detail::or_logged<int64_t>(engine.logger, "IExecutionContext::getMaxOutputSize", -1, [&] {
    const std::size_t tensor = engine.tensor_named(name);
    return detail::count_of(engine.info(tensor, runner_->profile()).max_shape) *
           size_of(engine.outer_type(tensor));
  });
}

bool IExecutionContext::setTensorAddress(const char* name, void* address) noexcept {
  return succeeds(*runner_, "IExecutionContext::setTensorAddress",
                  [&] { runner_->address(runner_->engine().tensor_named(name)) = address; });
}

const void* IExecutionContext::getTensorAddress(const char* name) const noexcept {
  return detail::or_logged<const void*>(
      runner_->engine().logger, "IExecutionContext::getTensorAddress", nullptr,
      [&] { return runner_->address(runner_->engine().tensor_named(name)); });
}

bool IExecutionContext::setAllocator(const char* name, IOutputAllocator* allocator,
                                     void (*notify)(IOutputAllocator&, const char*, const Dims64&)) noexcept {
  return succeeds(*runner_, "IExecutionContext::setOutputAllocator", [&] {
    runner_->set_allocator(runner_->engine().tensor_named(name), {allocator, notify});
  });
}

void IExecutionContext::setDeviceMemory(void* memory) noexcept {
  setDeviceMemoryV2(memory, runner_->engine().engine.arena_bytes());
}

void IExecutionContext::setDeviceMemoryV2(void* memory, int64_t size) noexcept {
  succeeds(*runner_, "IExecutionContext::setDeviceMemory",
           [&] { runner_->set_arena(memory, std::max<int64_t>(size, 0)); });
}

void IExecutionContext::setProfiler(IProfiler* profiler) noexcept {
  profiler_ = profiler;
  if (profiler == nullptr) return runner_->set_profiler({});
  runner_->set_profiler([profiler](const pumice::Layer& layer, double milliseconds) {
    profiler->reportLayerTime(layer.name.c_str(), static_cast<float>(milliseconds));
  });
}

bool IExecutionContext::enqueueV3(cudaStream_t stream) noexcept {
  return succeeds(*runner_, "IExecutionContext::enqueueV3", [&] { runner_->enqueue(stream); });
}

bool IExecutionContext::executeV2(void* const* bindings) noexcept {
  return succeeds(*runner_, "IExecutionContext::executeV2", [&] {
    runner_->take_bindings(bindings);
    runner_->execute(nullptr);
  });
}

bool IExecutionContext::enqueueV2(void* const* bindings, cudaStream_t stream,
                                  cudaEvent_t* inputConsumed) noexcept {
  return succeeds(*runner_, "IExecutionContext::enqueueV2", [&] {
    runner_->engine().narrows_integers = true;
    runner_->take_bindings(bindings);
    if (inputConsumed != nullptr) return runner_->execute(stream);
    runner_->enqueue(stream);
  });
}

}  // namespace nvinfer1
