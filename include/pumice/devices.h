#pragma once

#include <string>
#include <vector>

#include "pumice/options.h"

namespace pumice {

struct DeviceInfo {
  /// "cpu", "cuda:0", or "cuda" where there is no GPU.
  std::string name;
  Device device = Device::Cpu;
  bool available = false;
  /// What it is, or why it is not available.
  std::string description;
  /// What would make it available.
  std::string fix;
};

/// What this machine has and what it lacks.
std::vector<DeviceInfo> list_devices();

}  // namespace pumice
