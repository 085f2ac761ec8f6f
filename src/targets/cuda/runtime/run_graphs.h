// An execution's runs as CUDA graphs, which are kept for the sizes and the addresses that come again.
#pragma once

#include <list>

#include "targets/cuda/runtime/launch.h"

namespace pumice::cuda {

/// When a run gets a graph. Making one costs more than launching its kernels, so a caller's addresses get one
/// only when they come again.
enum class Replay : std::uint8_t { Always, OnceSeen, Never };

class RunGraphs {
 public:
  /// It keeps references to the code and the kernels.
  RunGraphs(const Gpu& gpu, const Code& code, const std::vector<LoadedKernel>& kernels);

  /// Adds a run to the stream, for code that only launches. Gives false if its kernels are to be launched one
  /// by one instead.
  bool replay(const Stream& stream, const Addresses& addresses, const Ints& symbols, Replay when);

  /// From now on chosen() gives Launch::exact where there is one.
  void stay_exact();
  const Launch& chosen(const Launch& launch) const {
    return stays_exact_ && !launch.exact.empty() ? launch.exact.front() : launch;
  }

 private:
  struct Run {
    /// Its symbols, then the addresses of its inputs and outputs.
    Ints key;
    std::optional<LaunchGraph> graph;
    /// By step. It is null for a launch of no blocks.
    std::vector<Handle> nodes;
  };

  /// The steps whose launches would differ.
  std::vector<int> steps_between(const Ints& key, const Ints& other) const;
  /// Moves a recent run that is nearly the one of `key` to the front, and changes it into that one.
  bool adjust_recent(const Ints& key, const Addresses& addresses, const Ints& symbols);
  void capture(Run& run, const Addresses& addresses, const Ints& symbols) const;

  Gpu gpu_;
  const Code& code_;
  const std::vector<LoadedKernel>& kernels_;
  /// By step, the entries of a key that its launch depends on.
  std::vector<std::vector<int>> dependencies_;
  /// The most recently used is first.
  std::list<Run> runs_;
  bool stays_exact_ = false;
};

}  // namespace pumice::cuda
