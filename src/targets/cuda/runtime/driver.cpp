#include "targets/cuda/runtime/driver.h"

#include <dlfcn.h>

#include "base/errors.h"

namespace pumice::cuda {
namespace {

constexpr int kOldestDriver = 12000;

/// Gives the name of a function that the library lacks, if there is one.
std::string bind_driver_functions(void* library, Driver& d) {
  std::string missing;
  auto bind = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) missing = name;
  };
  bind(d.error_name, "cuGetErrorName");
  bind(d.error_text, "cuGetErrorString");
  bind(d.device_count, "cuDeviceGetCount");
  bind(d.device_name, "cuDeviceGetName");
  bind(d.device_attribute, "cuDeviceGetAttribute");
  bind(d.device_memory, "cuDeviceTotalMem_v2");
  bind(d.retain_context, "cuDevicePrimaryCtxRetain");
  bind(d.push_context, "cuCtxPushCurrent_v2");
  bind(d.pop_context, "cuCtxPopCurrent_v2");
  bind(d.allocate, "cuMemAlloc_v2");
  bind(d.free, "cuMemFree_v2");
  bind(d.allocate_pinned, "cuMemAllocHost_v2");
  bind(d.free_pinned, "cuMemFreeHost");
  bind(d.pointer_attributes, "cuPointerGetAttributes");
  bind(d.memory_info, "cuMemGetInfo_v2");
  bind(d.upload, "cuMemcpyHtoDAsync_v2");
  bind(d.download, "cuMemcpyDtoHAsync_v2");
  bind(d.copy, "cuMemcpyDtoDAsync_v2");
  bind(d.fill, "cuMemsetD8Async");
  bind(d.create_stream, "cuStreamCreate");
  bind(d.destroy_stream, "cuStreamDestroy_v2");
  bind(d.synchronize, "cuStreamSynchronize");
  bind(d.create_event, "cuEventCreate");
  bind(d.destroy_event, "cuEventDestroy_v2");
  bind(d.record_event, "cuEventRecord");
  bind(d.record_event_with_flags, "cuEventRecordWithFlags");
  bind(d.wait_for_event, "cuStreamWaitEvent");
  bind(d.elapsed_ms, "cuEventElapsedTime");
  bind(d.load_module, "cuModuleLoadData");
  bind(d.unload_module, "cuModuleUnload");
  bind(d.find_function, "cuModuleGetFunction");
  bind(d.set_function_attribute, "cuFuncSetAttribute");
  bind(d.launch, "cuLaunchKernelEx");
  bind(d.begin_capture, "cuStreamBeginCapture_v2");
  bind(d.end_capture, "cuStreamEndCapture");
  bind(d.capture_info, "cuStreamGetCaptureInfo_v2");
  bind(d.instantiate_graph, "cuGraphInstantiateWithFlags");
  bind(d.change_kernel_node, "cuGraphExecKernelNodeSetParams");
  bind(d.launch_graph, "cuGraphLaunch");
  bind(d.destroy_graph, "cuGraphDestroy");
  bind(d.destroy_runnable_graph, "cuGraphExecDestroy");
  bind(d.encode_tiled, "cuTensorMapEncodeTiled");
  bind(d.encode_im2col, "cuTensorMapEncodeIm2col");
  return missing;
}

std::string status_text(const Driver& driver, Status status) {
  const char *name = nullptr, *text = nullptr;
  if (driver.error_name(status, &name) != 0 || driver.error_text(status, &text) != 0)
    return fmt::format("CUDA error {}", status);
  return fmt::format("{} ({})", text, name);
}

DriverSearch search_for_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    return {.cause = "NVIDIA's driver (libcuda.so.1) is not installed",
            .fix = "install NVIDIA's driver, 525 or later; in a container, pass the GPU through"};

  static Driver driver{};
  const auto get_version = reinterpret_cast<Status (*)(int*)>(dlsym(library, "cuDriverGetVersion"));
  const auto initialise = reinterpret_cast<Status (*)(unsigned)>(dlsym(library, "cuInit"));
  const std::string update = "install NVIDIA's driver 525 or later (JetPack 6 on a Jetson)";
  if (get_version == nullptr || initialise == nullptr || get_version(&driver.version) != 0)
    return {.cause = "libcuda.so.1 is a stub, not NVIDIA's driver", .fix = update};
  if (driver.version < kOldestDriver)
    return {.cause = fmt::format("the driver is for CUDA {}.{}, and Pumice needs 12.0", driver.version / 1000,
                                 driver.version % 1000 / 10),
            .fix = update};
  if (const std::string missing = bind_driver_functions(library, driver); !missing.empty())
    return {.cause = fmt::format("the driver has no {}", missing), .fix = update};
  if (const Status status = initialise(0); status != 0)
    return {.cause = "the driver did not start: " + status_text(driver, status),
            .fix = "check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it"};
  return {.driver = &driver};
}

}  // namespace

void Driver::check(Status status, std::string_view doing) const {
  if (status != 0)
    throw Error(ErrorKind::RunFailed, "cuda",
                fmt::format("the GPU failed while {}: {}", doing, status_text(*this, status)),
                "check the GPU with nvidia-smi; if it is well, report this with the model");
}

const DriverSearch& find_driver() {
  static const DriverSearch kSearch = search_for_driver();
  return kSearch;
}

}  // namespace pumice::cuda
