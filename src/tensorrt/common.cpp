#include "common.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>

#include "pumice/gpu_memory.h"
#include "pumice/version.h"
#include "tensorrt/shared/program_gpu.h"

namespace nvinfer1::detail {
namespace {

constexpr std::array kTypes{std::pair(pumice::DataType::Float32, DataType::kFLOAT),
                            std::pair(pumice::DataType::Float16, DataType::kHALF),
                            std::pair(pumice::DataType::BFloat16, DataType::kBF16),
                            std::pair(pumice::DataType::Int8, DataType::kINT8),
                            std::pair(pumice::DataType::UInt8, DataType::kUINT8),
                            std::pair(pumice::DataType::Int32, DataType::kINT32),
                            std::pair(pumice::DataType::Int64, DataType::kINT64),
                            std::pair(pumice::DataType::Bool, DataType::kBOOL)};

class HostBytes : public IHostMemory {
 public:
  explicit HostBytes(pumice::Bytes bytes) : bytes_(std::move(bytes)) {}

  void* data() const noexcept override { return bytes_.data(); }
  std::size_t size() const noexcept override { return bytes_.size(); }

 private:
  pumice::Bytes bytes_;
};

}  // namespace

void refuse(std::string id, std::string cause, std::string fix) {
  throw pumice::Error(pumice::ErrorKind::BadInput, std::move(id), std::move(cause), std::move(fix));
}

void log(ILogger& logger, Severity severity, const std::string& message) {
  logger.log(severity, message.c_str());
}

pumice::Notice warnings_to(ILogger& logger) {
  return [&logger](std::string_view message) { log(logger, Severity::kWARNING, std::string(message)); };
}

void introduce(ILogger& logger) {
  static std::atomic_flag has_spoken;
  if (has_spoken.test_and_set()) return;
  log(logger, Severity::kWARNING,
      "This is Pumice " + std::string(pumice::version()) +
          ", with TensorRT's API. Its engines are not TensorRT's.");
}

std::string in_quotes(const std::string& name) { return '"' + name + '"'; }

std::string sizes_text(const Sizes& sizes) {
  std::string text;
  for (const std::int64_t size : sizes)
    text += (text.empty() ? "" : "x") + (size < 0 ? "?" : std::to_string(size));
  return text.empty() ? "scalar" : text;
}

std::int64_t count_of(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
}

Dims64 dims_of(const Sizes& sizes) {
  if (sizes.size() > Dims64::MAX_DIMS) return kNoDims;
  Dims64 dims{static_cast<std::int32_t>(sizes.size()), {}};
  std::ranges::copy(sizes, dims.d);
  return dims;
}

Sizes sizes_of(const Dims64& dims) {
  if (dims.nbDims < 0 || dims.nbDims > Dims64::MAX_DIMS)
    refuse("usage", "a shape has nbDims " + std::to_string(dims.nbDims),
           "set it to the number of axes, from 0 to 8");
  return {dims.d, dims.d + dims.nbDims};
}

std::optional<DataType> tensorrt_type(pumice::DataType type) {
  for (const auto& [ours, theirs] : kTypes)
    if (ours == type) return theirs;
  return std::nullopt;
}

pumice::DataType pumice_type(DataType type, const std::string& tensor) {
  for (const auto& [ours, theirs] : kTypes)
    if (theirs == type) return ours;
  refuse("unsupported-type", in_quotes(tensor) + " is given a type that no input or output can have",
         "give it kFLOAT or kHALF, or leave its type as the model has it");
}

Memory Memory::current() {
  Memory memory;
  memory.gpu_ = pumice::tensorrt::current_gpu();
  return memory;
}

bool Memory::wait_if_own_context(void* stream) const {
  return gpu_ && pumice::tensorrt::wait_if_own_context(*gpu_, stream);
}

pumice::Tensor Memory::read(const void* address, pumice::DataType type, const Sizes& sizes,
                            void* stream) const {
  pumice::Tensor tensor(type, sizes);
  const pumice::Bytes& bytes = tensor.bytes();
  if (gpu_) {
    pumice::copy_from_gpu(bytes.data(), address, bytes.size(), stream, *gpu_);
  } else {
    std::copy_n(static_cast<const std::byte*>(address), bytes.size(), bytes.data());
  }
  return tensor;
}

void Memory::write(void* address, const pumice::Tensor& tensor, void* stream) const {
  const pumice::Bytes& bytes = tensor.bytes();
  if (gpu_) {
    pumice::copy_to_gpu(address, bytes.data(), bytes.size(), stream, *gpu_);
  } else {
    std::copy_n(bytes.data(), bytes.size(), static_cast<std::byte*>(address));
  }
}

IHostMemory* host_memory_of(const pumice::Bytes& bytes) { return new (std::nothrow) HostBytes(bytes); }

}  // namespace nvinfer1::detail
