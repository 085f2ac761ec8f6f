#include "runtime/plan_execution.h"

#include <utility>

#include "base/errors.h"
#include "runtime/inputs.h"

namespace pumice {
namespace {

std::vector<Tensor> tensors_in_slots(const std::vector<Tensor>& slots, const std::vector<int>& wanted) {
  std::vector<Tensor> tensors;
  for (const int slot : wanted) {
    if (slot < 0 || slot >= std::ssize(slots))
      damaged_record("it reads a tensor that no segment has written");
    tensors.push_back(slots[slot]);
  }
  return tensors;
}

}  // namespace

PlanExecution::PlanExecution(const EngineState& engine, void* arena) : engine_(engine) {
  for (const auto& program : engine.programs()) {
    segments_.push_back(arena != nullptr ? program->create_execution_in(arena) : program->create_execution());
    ensure(segments_.back() != nullptr, "a device was given an arena that it cannot use");
  }
  segment_inputs_.resize(segments_.size());
}

std::vector<Tensor> PlanExecution::run(const std::vector<Tensor>& inputs) {
  const Plan& plan = engine_.plan();
  const Ints symbol_values = engine_.with_next_draw(bind_inputs(plan, inputs));
  for (std::size_t i = 0; i < inputs.size(); ++i)
    check_specialised_value(engine_.file.options.values, engine_.inputs[i].name, inputs[i]);

  has_run_ = false;
  const bool is_chain = plan.results.empty();
  std::vector<Tensor> slots = inputs;
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    Execution& execution = *segments_[i];
    segment_inputs_[i] =
        is_chain ? std::exchange(slots, {}) : tensors_in_slots(slots, plan.segments[i].reads);
    execution.set_inputs(segment_inputs_[i], symbol_values);
    execution.run();
    for (Tensor& output : execution.outputs()) slots.push_back(std::move(output));
  }
  has_run_ = true;
  if (is_chain) return slots;
  // No output shares its elements with an input, with another output, or with what a repeated run reads.
  std::vector<Tensor> outputs = tensors_in_slots(slots, plan.results);
  for (Tensor& output : outputs) output = output.clone();
  return outputs;
}

std::vector<Tensor> PlanExecution::run_passing_infinities(const std::vector<Tensor>& inputs) {
  const auto restore = [](PlanExecution* execution) {
    for (const auto& segment : execution->segments_) segment->pass_infinities(false);
    execution->take_overflow();
  };
  const std::unique_ptr<PlanExecution, decltype(restore)> restoring(this, restore);
  for (const auto& segment : segments_) segment->pass_infinities(true);
  return run(inputs);
}

std::optional<Overflow> PlanExecution::take_overflow() {
  std::optional<Overflow> first;
  for (const auto& segment : segments_)
    if (std::optional<Overflow> noticed = segment->take_overflow(); !first) first = std::move(noticed);
  return first;
}

std::vector<Activation> PlanExecution::activations() const {
  std::vector<Activation> all;
  for (const auto& segment : segments_)
    for (Activation& activation : segment->activations()) all.push_back(std::move(activation));
  return all;
}

}  // namespace pumice
