#include "pumice/devices.h"

#include "runtime/program.h"

namespace pumice {

std::vector<DeviceInfo> list_devices() {
  const DeviceStatus processor = cpu::status();
  std::vector<DeviceInfo> devices{
      {"cpu", Device::Cpu, processor.available, processor.description, processor.fix}};
  const std::vector<DeviceStatus> gpus = cuda::status();
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    const DeviceStatus& gpu = gpus[i];
    const std::string name = gpu.available || gpus.size() > 1 ? "cuda:" + std::to_string(i) : "cuda";
    devices.push_back({name, Device::Cuda, gpu.available, gpu.description, gpu.fix});
  }
  devices.push_back(
      {"dla", Device::Dla, true,
       "simulated: nv_full, nv_large and nv_small bit for bit, and xavier and orin approximately"});
  return devices;
}

}  // namespace pumice
