// Estimated cycles, never measured ones. docs/nvdla.md gives the model and what it was fitted to.
#pragma once

#include <vector>

#include "targets/nvdla/loadable/loadable.h"

namespace pumice::nvdla {

struct Cycles {
  /// Of the engine's own arithmetic, and of its traffic to and from memory.
  std::int64_t compute = 0, memory = 0;
  /// What the operation adds to its task. Operations joined by wires run as one, and the first has it all.
  std::int64_t total = 0;
};

/// One for each operation. The task need not have its addresses or its links yet.
std::vector<Cycles> estimate_cycles(const DlaTask& task, const Hardware& hardware);
/// All DLA tasks. Host tasks count as nothing.
std::int64_t estimate_cycles(const Loadable& loadable, const Hardware& hardware);

inline double milliseconds(std::int64_t cycles, const Hardware& hardware) {
  return static_cast<double>(cycles) / hardware.clock_ghz / 1e6;
}

}  // namespace pumice::nvdla
