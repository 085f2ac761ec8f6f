// One caller's executions of all of an engine's segments.
#pragma once

#include "runtime/engine_state.h"

namespace pumice {

class PlanExecution {
 public:
  /// The engine must outlive it. So must `arena`, the caller's memory for the activations, if there is one.
  explicit PlanExecution(const EngineState& engine, void* arena = nullptr);

  /// Checks the inputs, and passes the tensors from segment to segment.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);
  /// The same, for inputs whose infinities are known to be real: see Execution::pass_infinities().
  std::vector<Tensor> run_passing_infinities(const std::vector<Tensor>& inputs);
  /// The first that a segment noticed since the last call.
  std::optional<Overflow> take_overflow();
  /// Those of every segment, in order.
  std::vector<Activation> activations() const;

  const std::vector<std::unique_ptr<Execution>>& segments() const { return segments_; }

  /// Whether the segments hold a whole run, which can be read back or repeated.
  bool has_run() const { return has_run_; }
  void forget_run() { has_run_ = false; }

 private:
  const EngineState& engine_;
  std::vector<std::unique_ptr<Execution>> segments_;
  /// Those of the last run, which a target may read in place when it repeats that run.
  std::vector<std::vector<Tensor>> segment_inputs_;
  bool has_run_ = false;
};

}  // namespace pumice
