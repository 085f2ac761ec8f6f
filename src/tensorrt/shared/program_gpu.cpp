#include "tensorrt/shared/program_gpu.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>

#include "pumice/devices.h"
#include "pumice/error.h"

namespace pumice::tensorrt {
namespace {

/// It is called only where there is a GPU, and so a driver.
template <class... Parameters>
auto driver_function(const char* name) {
  static void* const kDriver = dlopen("libcuda.so.1", RTLD_LAZY);
  return reinterpret_cast<int (*)(Parameters...)>(dlsym(kDriver, name));
}

void* primary_context(int gpu) {
  thread_local std::map<int, void*> contexts;
  void*& context = contexts[gpu];
  // Pumice keeps the primary context for good anyway, so it is not released.
  if (context == nullptr) driver_function<void**, int>("cuDevicePrimaryCtxRetain")(&context, gpu);
  return context;
}

}  // namespace

std::optional<int> current_gpu() {
  const auto is_gpu = [](const DeviceInfo& each) { return each.device == Device::Cuda && each.available; };
  if (std::ranges::none_of(list_devices(), is_gpu)) return std::nullopt;
  int gpu = 0;
  return driver_function<int*>("cuCtxGetDevice")(&gpu) == 0 ? gpu : 0;
}

bool wait_if_own_context(int gpu, void* stream) {
  static const auto kGetContext = driver_function<void**>("cuCtxGetCurrent");
  void* context = nullptr;
  kGetContext(&context);
  if (context == nullptr || context == primary_context(gpu)) return false;
  if (const int status = driver_function<void*>("cuStreamSynchronize")(stream); status != 0) {
    throw Error(ErrorKind::RunFailed, "cuda",
                "waiting for the program's stream gave CUDA error " + std::to_string(status),
                "make the stream's CUDA context current; to capture a graph, use the primary context");
  }
  return true;
}

}  // namespace pumice::tensorrt
