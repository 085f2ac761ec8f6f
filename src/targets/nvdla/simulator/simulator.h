// Runs NVDLA loadables on the host, with the bits that NVIDIA's C-model gives.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "targets/nvdla/loadable/check.h"
#include "targets/nvdla/loadable/loadable.h"

namespace pumice::nvdla {

class Simulator {
 public:
  /// Checks the loadable and unpacks its weights. Throws "loadable-fault", with the fatal faults, if it has
  /// any.
  Simulator(Loadable loadable, const Hardware& hardware);

  const Loadable& loadable() const;
  /// The faults that were not fatal.
  const std::vector<Fault>& doubts() const;

  /// Sees all of Loadable::memory before the first DLA operation and after each, with the number that are
  /// done.
  using Watch = std::function<void(Field done, std::span<const Bytes> memory)>;

  /// Takes raw buffers by bind id, and gives each output's whole memory. What is missing of an input, or of
  /// the list, is zeros. Several threads may call it at once. `threads` of 0 means every core.
  /// While watched, operations run in the order of their list, which must be one that their links allow.
  std::vector<Bytes> run(std::span<const Bytes> inputs, int threads = 0, const Watch& watch = {}) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace pumice::nvdla
