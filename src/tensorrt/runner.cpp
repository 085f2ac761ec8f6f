#include "runner.h"

#include <algorithm>
#include <utility>

#include "tensorrt/shared/program_gpu.h"
#include "tensorrt/shared/translation.h"

namespace nvinfer1::detail {
namespace {

Sizes open_sizes(const pumice::TensorInfo& info) {
  Sizes sizes = info.max_shape;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    if (info.min_shape[axis] != sizes[axis]) sizes[axis] = -1;
  return sizes;
}

void require_address(const pumice::Buffer& buffer, const std::string& name) {
  if (buffer.data == nullptr && count_of(buffer.shape) != 0)
    refuse("buffer-null", in_quotes(name) + " has no address", "give it one with setTensorAddress");
}

/// It refuses a value that the narrower type cannot hold.
pumice::Tensor narrowed(const pumice::Tensor& tensor, pumice::DataType type, const std::string& name) {
  pumice::Tensor result = tensor.cast(type);
  if (result.cast(tensor.type()).bytes().text() != tensor.bytes().text())
    refuse("output-buffer", "the output " + in_quotes(name) + " has a value that INT32 cannot hold",
           "use TensorRT 10's calls, which have INT64");
  return result;
}

}  // namespace

Runner::Runner(std::shared_ptr<LoadedEngine> engine, bool owns_memory)
    : engine_(std::move(engine)), owns_memory_(owns_memory) {
  for (const pumice::TensorInfo& input : engine_->engine.inputs()) inputs_.push_back({nullptr, input.type});
  for (const pumice::TensorInfo& output : engine_->engine.outputs())
    outputs_.push_back({nullptr, output.type});
  select_profile(0);
}

void Runner::select_profile(std::size_t profile) {
  profile_ = profile;
  for (std::size_t tensor = 0; tensor < engine_->tensor_count(); ++tensor)
    buffer(tensor).shape = open_sizes(engine_->info(tensor, profile));
  has_inferred_ = false;
  // A run may be captured, and must then allocate nothing.
  if (owns_memory_ || arena_ != nullptr) context();
}

pumice::Context& Runner::context() {
  if (!contexts_.contains(profile_)) {
    const pumice::Engine& engine = engine_->profiles[profile_];
    if (!owns_memory_ && arena_ == nullptr && engine.arena_bytes() != 0)
      refuse("arena", "the context has no device memory", "call setDeviceMemory");
    contexts_.emplace(
        profile_, arena_ != nullptr ? engine.create_context(arena_, arena_bytes_) : engine.create_context());
    contexts_.at(profile_).set_profiler(profiler_);
  }
  return contexts_.at(profile_);
}

void Runner::set_shape(std::size_t tensor, const Sizes& shape) {
  const pumice::TensorInfo& info = engine_->info(tensor, profile_);
  if (!engine_->is_input(tensor))
    refuse("input-name", in_quotes(info.name) + " is an output", "set only the inputs' shapes");
  if (!std::ranges::equal(info.min_shape, shape, std::less_equal()) ||
      !std::ranges::equal(shape, info.max_shape, std::less_equal()))
    refuse(
        "input-shape",
        in_quotes(info.name) + " cannot be " + sizes_text(shape) + ": profile " + std::to_string(profile_) +
            " takes " + sizes_text(info.min_shape) + " to " + sizes_text(info.max_shape),
        "stay in that range; a program that fills Dims::d as 32-bit numbers needs -DPUMICE_TENSORRT_MAJOR=8");
  if (shape == inputs_[tensor].shape) return;
  inputs_[tensor].shape = shape;
  has_inferred_ = false;
}

std::vector<std::size_t> Runner::inputs_without_shapes() const {
  std::vector<std::size_t> tensors;
  for (std::size_t tensor = 0; tensor < inputs_.size(); ++tensor)
    if (std::ranges::count(inputs_[tensor].shape, -1) != 0) tensors.push_back(tensor);
  return tensors;
}

void Runner::infer_shapes() {
  if (has_inferred_) return;
  for (const std::size_t tensor : inputs_without_shapes())
    refuse("input-shape", "the shape of " + in_quotes(engine_->info(tensor).name) + " is not set",
           "call setInputShape or setBindingDimensions first");
  std::vector<Sizes> given;
  for (const pumice::Buffer& input : inputs_) given.push_back(input.shape);
  const pumice::Engine& engine = engine_->profiles[profile_];
  std::vector<Sizes> found;
  try {
    found = engine.output_shapes(given);
  } catch (const pumice::Error& error) {
    if (error.id() != "shape-from-data") throw;
  }
  has_shapes_from_data_ = found.size() != outputs_.size();
  for (std::size_t i = 0; i < outputs_.size(); ++i)
    outputs_[i].shape = has_shapes_from_data_ ? open_sizes(engine.outputs()[i]) : found[i];
  has_inferred_ = true;
}

Sizes Runner::shape(std::size_t tensor) {
  if (!engine_->is_input(tensor) && inputs_without_shapes().empty()) infer_shapes();
  return buffer(tensor).shape;
}

void Runner::take_bindings(void* const* bindings) {
  if (bindings == nullptr) refuse("buffer-null", "the bindings are null", "give an address for each tensor");
  const std::size_t first = engine_->narrows_integers ? profile_ * engine_->tensor_count() : 0;
  for (std::size_t tensor = 0; tensor < engine_->tensor_count(); ++tensor)
    address(tensor) = bindings[first + tensor];
}

void Runner::set_allocator(std::size_t tensor, Allocator allocator) {
  if (engine_->is_input(tensor))
    refuse("output-name", in_quotes(engine_->info(tensor).name) + " is an input",
           "give allocators only to outputs");
  allocators_.erase(tensor);
  if (allocator.allocator != nullptr) allocators_[tensor] = allocator;
}

void Runner::set_arena(void* memory, std::size_t bytes) {
  if (memory == arena_ && bytes == arena_bytes_) return;
  contexts_.clear();
  arena_ = memory;
  arena_bytes_ = bytes;
  context();
}

void Runner::set_profiler(pumice::Profiler profiler) {
  profiler_ = std::move(profiler);
  for (auto& [profile, each] : contexts_) each.set_profiler(profiler_);
}

bool Runner::has_narrowed_tensor() const {
  for (std::size_t tensor = 0; tensor < engine_->tensor_count(); ++tensor)
    if (engine_->outer_type(tensor) != engine_->info(tensor).type) return true;
  return false;
}

void Runner::allocate_outputs(void* stream) {
  constexpr std::uint64_t kAlignment = 256;
  for (const auto& [tensor, each] : allocators_) {
    pumice::Buffer& output = buffer(tensor);
    const char* name = engine_->info(tensor).name.c_str();
    const std::int64_t bytes =
        std::max<std::int64_t>(count_of(output.shape) * size_of(engine_->outer_type(tensor)), 1);
    output.data = each.allocator->reallocateOutputAsync(name, output.data, bytes, kAlignment,
                                                        static_cast<cudaStream_t>(stream));
    each.notify(*each.allocator, name, dims_of(output.shape));
  }
}

void Runner::enqueue(void* stream) {
  if (!engine_->memory.wait_if_own_context(stream)) return start(stream);
  warn_once(pumice::tensorrt::kOwnContextNotice);
  run_and_wait(nullptr);
}

void Runner::execute(void* stream) {
  run_and_wait(engine_->memory.wait_if_own_context(stream) ? nullptr : stream);
}

void Runner::start(void* stream) {
  infer_shapes();
  if (!has_shapes_from_data_ && !has_narrowed_tensor()) {
    allocate_outputs(stream);
    return context().enqueue(inputs_, outputs_, stream);
  }
  if (engine_->memory.gpu()) {
    warn_once(has_shapes_from_data_
                  ? "Each run copies its tensors through the host and waits, because an output's shape "
                    "depends on the data."
                  : "Each run copies its tensors through the host and waits, because the program has 32-bit "
                    "buffers for INT64 tensors. Give those the type INT32 in the model.");
  }
  run_through_host(stream);
}

void Runner::run_and_wait(void* stream) {
  // An earlier run's failure must not pass for this one's, which is mended.
  context().wait();
  try {
    start(stream);
    context().wait();
  } catch (const pumice::Error& error) {
    if (!pumice::tensorrt::needs_wider_engine(error.id())) throw;
    run_through_host(stream);
  }
}

void Runner::warn_once(std::string_view message) {
  if (warnings_.insert(message).second) log(engine_->logger, Severity::kWARNING, std::string(message));
}

void Runner::run_through_host(void* stream) {
  std::vector<pumice::Tensor> given;
  for (std::size_t tensor = 0; tensor < inputs_.size(); ++tensor) {
    const pumice::Buffer& input = inputs_[tensor];
    require_address(input, engine_->info(tensor).name);
    given.push_back(
        engine_->memory.read(input.data, engine_->outer_type(tensor), input.shape, stream).cast(input.type));
  }
  const std::vector<pumice::Tensor> results = context().run(given);
  for (std::size_t i = 0; i < results.size(); ++i) outputs_[i].shape = results[i].shape();
  allocate_outputs(stream);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::size_t tensor = inputs_.size() + i;
    const std::string& name = engine_->info(tensor).name;
    require_address(outputs_[i], name);
    engine_->memory.write(outputs_[i].data, narrowed(results[i], engine_->outer_type(tensor), name), stream);
  }
}

}  // namespace nvinfer1::detail
