#include "common/runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "pumice/error.h"
#include "pumice/gpu_memory.h"

namespace pumice::hosts {
namespace {

Span part_of(const Span& whole, std::size_t offset, std::size_t bytes) {
  return {static_cast<std::byte*>(whole.data) + offset, bytes, whole.gpu};
}

void gather(const Span& whole, const std::vector<Span>& spans, void* stream) {
  std::size_t offset = 0;
  for (const Span& span : spans) {
    copy_span(part_of(whole, offset, span.bytes), span, stream);
    offset += span.bytes;
  }
}

void scatter(const std::vector<Span>& spans, const Span& whole, void* stream) {
  std::size_t offset = 0;
  for (const Span& span : spans) {
    if (span.data != nullptr) copy_span(span, part_of(whole, offset, span.bytes), stream);
    offset += span.bytes;
  }
}

bool is_on_any_gpu(const Scattered& tensor) {
  return std::ranges::any_of(tensor.spans, [](const Span& span) { return span.gpu != kHostMemory; });
}

Tensor converted_output(const Tensor& result, DataType type, const std::string& name) {
  if (type == result.type()) return result;
  Tensor converted = result.cast(type);
  if (result.type() == DataType::Int64 &&
      converted.cast(result.type()).bytes().text() != result.bytes().text()) {
    throw Error(ErrorKind::RunFailed, "output-type",
                fmt::format("the output \"{}\" has a value that {} cannot hold", name, name_of(type)),
                "configure it as int64");
  }
  return converted;
}

}  // namespace

std::size_t bytes_of(DataType type, const Sizes& shape) {
  return std::accumulate(shape.begin(), shape.end(), static_cast<std::size_t>(size_of(type)),
                         std::multiplies<>());
}

void copy_span(const Span& to, const Span& from, void* stream) {
  if (from.bytes == 0) return;
  if (to.gpu == kHostMemory && from.gpu == kHostMemory) {
    std::memmove(to.data, from.data, from.bytes);
  } else if (from.gpu == kHostMemory) {
    copy_to_gpu(to.data, from.data, from.bytes, stream, to.gpu);
  } else if (to.gpu == kHostMemory) {
    copy_from_gpu(to.data, from.data, from.bytes, stream, from.gpu);
  } else {
    copy_on_gpu(to.data, from.data, from.bytes, stream, to.gpu);
  }
}

Tensor on_host(const Scattered& tensor, void* stream) {
  if (tensor.spans.size() == 1 && tensor.spans[0].gpu == kHostMemory && tensor.spans[0].bytes != 0 &&
      reinterpret_cast<std::uintptr_t>(tensor.spans[0].data) % size_of(tensor.type) == 0) {
    return {tensor.type, tensor.shape, Bytes(tensor.spans[0].data, tensor.spans[0].bytes, nullptr)};
  }
  Tensor joined(tensor.type, tensor.shape);
  gather({joined.bytes().data(), joined.bytes().size()}, tensor.spans, stream);
  return joined;
}

Runner::Runner(const Engine& engine, int gpu)
    : engine_(engine),
      context_(engine.create_context()),
      gpu_(gpu),
      can_enqueue_(engine.device() == Device::Cuda),
      staged_inputs_(engine.inputs().size()),
      staged_outputs_(engine.outputs().size()) {}

void Runner::run(const std::vector<Scattered>& inputs, const Destination& destination, void* stream) {
  std::vector<Scattered> outputs;
  // Inputs on the host take Context::run(), which also checks that FP16 can hold them.
  if (can_enqueue_ && std::ranges::any_of(inputs, is_on_any_gpu) &&
      run_on_gpu(inputs, destination, outputs, stream))
    return;
  std::vector<Tensor> tensors;
  for (const Scattered& input : inputs)
    tensors.push_back(on_host(input, stream).cast(engine_.inputs()[tensors.size()].type));
  const std::vector<Tensor> results = context_.run(tensors);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (i == outputs.size()) outputs.push_back(destination(i, results[i].shape()));
    const Tensor result = converted_output(results[i], outputs[i].type, engine_.outputs()[i].name);
    scatter(outputs[i].spans, {result.bytes().data(), result.bytes().size()}, stream);
  }
}

bool Runner::is_whole_on_gpu(const Scattered& tensor) const {
  return tensor.spans.size() == 1 && tensor.spans[0].gpu == gpu_ && tensor.spans[0].data != nullptr;
}

Span Runner::staged(Staging& staging, const Scattered& tensor) const {
  if (is_whole_on_gpu(tensor)) return tensor.spans[0];
  const std::size_t bytes = bytes_of(tensor.type, tensor.shape);
  if (staging.bytes < bytes) staging = {allocate_gpu_memory(bytes, gpu_), bytes};
  return {staging.memory.get(), bytes, gpu_};
}

bool Runner::run_on_gpu(const std::vector<Scattered>& inputs, const Destination& destination,
                        std::vector<Scattered>& outputs, void* stream) {
  std::vector<Sizes> input_shapes;
  for (const Scattered& input : inputs) {
    if (input.type != engine_.inputs()[input_shapes.size()].type) return false;
    input_shapes.push_back(input.shape);
  }
  try {
    std::vector<Buffer> read, written;
    for (const Sizes& shape : engine_.output_shapes(input_shapes)) {
      const std::size_t index = outputs.size();
      const Scattered& output = outputs.emplace_back(destination(index, shape));
      if (output.type != engine_.outputs()[index].type) return false;
      written.push_back({staged(staged_outputs_[index], output).data, output.type, shape});
    }
    for (const Scattered& input : inputs) {
      const Span whole = staged(staged_inputs_[read.size()], input);
      if (!is_whole_on_gpu(input)) gather(whole, input.spans, stream);
      read.push_back({whole.data, input.type, input.shape});
    }
    context_.enqueue(read, written, stream);
    context_.wait();
  } catch (const Error& error) {
    // Context::run() finds shapes that come from data, and repeats a run whose arithmetic fell short.
    if (error.id() == "shape-from-data") can_enqueue_ = false;
    if (!can_enqueue_ || error.id().starts_with("fp16-") || error.id() == "nan-spread") return false;
    throw;
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!is_whole_on_gpu(outputs[i]))
      scatter(outputs[i].spans, staged(staged_outputs_[i], outputs[i]), stream);
  }
  return true;
}

}  // namespace pumice::hosts
