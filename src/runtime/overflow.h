// What the runtime does about an overflow of a tensor that the build, and not the model, made FP16.
#pragma once

#include "runtime/plan_execution.h"

namespace pumice {

/// A GPU only notices infinities and NaNs. This tells an overflow from those that the inputs hold, or that
/// the model makes in any precision, by running the inputs again.
class OverflowTracer {
 public:
  /// The engine must outlive it.
  explicit OverflowTracer(const EngineState& engine) : engine_(engine) {}

  /// Nothing if what was `noticed` in a run on `inputs` is no overflow.
  std::optional<Overflow> trace(const Overflow& noticed, const std::vector<Tensor>& inputs);
  /// The same for enqueued runs. `inputs` is what the last one's buffers hold now, if they still exist. A
  /// real infinity that a layer made a NaN of counts too, since such a run cannot be repeated.
  std::optional<Overflow> trace_enqueued(const Overflow& noticed,
                                         const std::optional<std::vector<Tensor>>& inputs);
  /// Whether any layer makes a NaN of an infinity, so that an overflow shows.
  bool makes_nans_of_infinities() const;
  /// Whether this context has had infinities that were no overflow. Only a run's own inputs can then tell.
  bool has_own_infinities() const { return has_own_infinities_; }

 private:
  std::optional<Overflow> replay(const std::vector<Tensor>& inputs);
  /// With the inputs. Nothing if the GPU has no room for them all.
  std::optional<std::vector<Activation>> activations_on(const std::vector<Tensor>& inputs) const;

  const EngineState& engine_;
  std::optional<PlanExecution> replays_;
  bool has_own_infinities_ = false;
};

/// The first layer that makes an infinity or a NaN from finite tensors, and would not in FP32. Nothing if the
/// model's own infinities explain what was `noticed`.
std::optional<Overflow> first_overflow(const std::vector<Layer>& layers,
                                       const std::vector<Activation>& activations, const Overflow& noticed);

/// The first layer that made a NaN of an infinity only so that an overflow would show. FP32 has no such
/// layer.
std::optional<Overflow> first_infinity_made_nan(const std::vector<Layer>& layers,
                                                const std::vector<Activation>& activations);

/// "the layer "conv2" overflows FP16, which ends at 65504".
std::string overflow_text(const Overflow& overflow);
/// The error "fp16-overflow". `obstacle` says why the engine is not built again.
Error overflow_error(const EngineState& engine, const Overflow& overflow, std::string_view obstacle);

}  // namespace pumice
