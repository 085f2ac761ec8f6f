// What the classes of TensorRT's API share. This folder includes only Pumice's public headers.
#pragma once

#include <exception>
#include <optional>
#include <string>

#include "NvInferRuntime.h"
#include "pumice/engine.h"
#include "pumice/error.h"

namespace nvinfer1::detail {

using Severity = ILogger::Severity;
using Sizes = std::vector<std::int64_t>;

/// Throws a pumice::Error for bad input.
[[noreturn]] void refuse(std::string id, std::string cause, std::string fix);

void log(ILogger& logger, Severity severity, const std::string& message);
/// The logger must outlive whatever keeps the result, as it must outlive TensorRT's objects.
pumice::Notice warnings_to(ILogger& logger);
/// The first call in a process says that this is Pumice.
void introduce(ILogger& logger);

/// What `work` gives. If it throws, the logger is told why, and the result is `failure`.
template <class Result, class Work>
Result or_logged(ILogger& logger, const char* call, Result failure, const Work& work) noexcept {
  try {
    return work();
  } catch (const std::exception& error) {
    log(logger, Severity::kERROR, std::string(call) + ": " + error.what());
    return failure;
  }
}

std::string in_quotes(const std::string& name);
/// "1x3x?x?".
std::string sizes_text(const Sizes& sizes);

std::int64_t count_of(const Sizes& sizes);

constexpr Dims64 kNoDims{-1, {}};
Dims64 dims_of(const Sizes& sizes);
Sizes sizes_of(const Dims64& dims);

/// Nothing if TensorRT has no such type.
std::optional<DataType> tensorrt_type(pumice::DataType type);
/// It throws if no input or output can have the type.
pumice::DataType pumice_type(DataType type, const std::string& tensor);

/// Where the program's addresses lie: on the GPU that its thread has made current or, with no GPU, on the
/// host.
class Memory {
 public:
  static Memory current();

  /// Nothing for the host.
  std::optional<int> gpu() const { return gpu_; }
  /// See pumice::tensorrt::wait_if_own_context().
  bool wait_if_own_context(void* stream) const;
  // Each follows the work on `stream`, and waits.
  pumice::Tensor read(const void* address, pumice::DataType type, const Sizes& sizes, void* stream) const;
  void write(void* address, const pumice::Tensor& tensor, void* stream) const;

 private:
  std::optional<int> gpu_;
};

IHostMemory* host_memory_of(const pumice::Bytes& bytes);

}  // namespace nvinfer1::detail
