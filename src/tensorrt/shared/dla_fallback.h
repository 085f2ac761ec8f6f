// A build that asks for a DLA. Pumice drives none, and a simulator would be far too slow to stand in.
#pragma once

#include "pumice/engine.h"

namespace pumice::tensorrt {

struct LogLine {
  bool is_warning = false;
  std::string text;
};

/// Says what the DLA of `planned` would have taken, and why it would leave the rest. `device` runs it all
/// instead. It throws if the program does not allow that.
std::vector<LogLine> fall_back_from_dla(const Engine& planned, bool allows_fallback, Device device);

}  // namespace pumice::tensorrt
