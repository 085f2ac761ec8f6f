// What the runtime does about an input that is all too small for FP16.
#pragma once

#include <set>

#include "runtime/plan_execution.h"

namespace pumice {

class TinyInputFinder {
 public:
  /// The engine must outlive it.
  explicit TinyInputFinder(const EngineState& engine);

  /// The number of an input that is all below FP16's normal numbers, if the engine was not built for such
  /// values.
  std::optional<std::size_t> find(const std::vector<Tensor>& inputs);
  /// For an engine that cannot be built again, which `obstacle` says. It throws "fp16-underflow" unless
  /// values so small leave the outputs as they are, as a moment's silence does in a model with biases.
  void require_harmless(std::size_t input, const std::vector<Tensor>& inputs, std::string_view obstacle);

  /// Whether it could matter that a GPU has found this input so small.
  bool may_harm(std::size_t input) const { return is_rounded(input) && !harmless_.contains(input); }
  /// `inputs` is what the last run's buffers hold now, if they still exist. An input that proves harmless is
  /// not examined again, since that makes the caller's stream wait.
  void require_harmless_after_enqueue(std::size_t input, std::optional<std::vector<Tensor>> inputs,
                                      std::string_view obstacle);

 private:
  bool is_rounded(std::size_t input) const;
  bool is_tiny(std::span<const float> values);

  const EngineState& engine_;
  bool may_round_, has_had_zeros_ = false;
  std::set<std::size_t> harmless_;
  std::optional<PlanExecution> replays_;
};

}  // namespace pumice
