// The table of targets. A target's name is parsed here and nowhere else.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "pumice/options.h"

namespace pumice {

struct NamedTarget {
  /// In lower case.
  std::string name;
  Device device = Device::Cpu;
  /// It is a Jetson's GPU or DLA, and not a GPU's architecture or an open NVDLA.
  bool is_jetson = false;
  /// For a name such as "sm_87", the number. It is 0 if the name has none that Pumice builds for.
  int sm = 0;
};

/// Letter case does not matter. Nothing if the name is no target's.
std::optional<NamedTarget> find_target(std::string_view name);
/// The same, but a target that Pumice does not build for is an error.
NamedTarget parse_target(std::string_view name);

}  // namespace pumice
