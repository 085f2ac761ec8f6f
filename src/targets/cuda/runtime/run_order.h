// Keeps the runs of one execution in order, whatever streams they are on, since they share its memory.
#pragma once

#include <optional>

#include "targets/cuda/runtime/gpu.h"

namespace pumice::cuda {

class Event {
 public:
  /// In a stream that is being captured, an Outside record or wait is repeated whenever the graph is
  /// replayed, and so orders the graph against other work.
  enum Reach : unsigned { Plain = 0, Outside = 1 };

  explicit Event(const Gpu& gpu);

  void record(const Stream& stream, Reach reach = Plain) const;
  /// What is added to `stream` from now on follows the last record.
  void hold_back(const Stream& stream, Reach reach = Plain) const;

 private:
  const Driver* driver_;
  std::shared_ptr<void> event_;
};

class RunOrder {
 public:
  explicit RunOrder(const Gpu& gpu) : finished_(gpu), finished_in_capture_(gpu) {}

  /// `capture` is Stream::capture_id().
  void before_run(const Stream& stream, std::optional<std::uint64_t> capture = {}) const;
  void after_run(const Stream& stream, std::optional<std::uint64_t> capture = {});

 private:
  Event finished_, finished_in_capture_;
  bool has_run_ = false;
  std::optional<std::uint64_t> last_capture_;
};

}  // namespace pumice::cuda
