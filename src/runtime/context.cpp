#include "base/errors.h"
#include "pumice/engine.h"
#include "runtime/engine_state.h"
#include "runtime/inputs.h"

namespace pumice {

struct Context::State {
  /// First, so that its programs outlive the executions.
  std::shared_ptr<const EngineState> engine;
  std::vector<std::unique_ptr<Execution>> executions;
  /// Those of the last run, which a target may read in place when it repeats that run.
  std::vector<std::vector<Tensor>> segment_inputs;
  bool has_run = false;

  void require_repeatable(int count) const {
    if (!has_run) bad_input("no-run", "there is no run to repeat and time", "call run() first");
    if (count < 1) bad_input("run-count", fmt::format("{} runs cannot be timed", count), "ask for 1 or more");
  }
};

Context Engine::create_context() const {
  auto state = std::make_unique<Context::State>();
  state->engine = state_;
  for (const auto& program : state_->programs()) state->executions.push_back(program->create_execution());
  state->segment_inputs.resize(state->executions.size());
  return Context(std::move(state));
}

Context::Context(std::unique_ptr<State> state) : state_(std::move(state)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

std::vector<Tensor> Context::run(const std::vector<Tensor>& inputs) {
  const EngineState& engine = *state_->engine;
  const Ints symbol_values = bind_inputs(engine.plan(), inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    check_specialised_value(engine.file.options.values, engine.inputs[i].name, inputs[i]);

  state_->has_run = false;
  std::vector<Tensor> tensors = inputs;
  for (std::size_t i = 0; i < state_->executions.size(); ++i) {
    Execution& execution = *state_->executions[i];
    state_->segment_inputs[i] = std::move(tensors);
    execution.set_inputs(state_->segment_inputs[i], symbol_values);
    execution.run();
    tensors = execution.outputs();
  }
  state_->has_run = true;
  return tensors;
}

NamedTensors Context::run_named(const NamedTensors& inputs) {
  const EngineState& engine = *state_->engine;
  std::vector<Tensor> outputs = run(order_inputs(engine.plan(), engine.file.options.values, inputs));
  NamedTensors named;
  for (std::size_t i = 0; i < outputs.size(); ++i) named[engine.outputs[i].name] = std::move(outputs[i]);
  return named;
}

std::vector<double> Context::time_runs(int count) {
  state_->require_repeatable(count);
  std::vector<double> totals(count);
  for (const auto& execution : state_->executions) {
    const std::vector<double> times = execution->time_runs(count);
    ensure(times.size() == totals.size(), "a device timed the wrong number of runs");
    for (int i = 0; i < count; ++i) totals[i] += times[i];
  }
  return totals;
}

std::vector<double> Context::time_layers(int count) {
  state_->require_repeatable(count);
  std::vector<double> all;
  for (const auto& execution : state_->executions) {
    const std::vector<double> times = execution->time_layers(count);
    all.insert(all.end(), times.begin(), times.end());
  }
  ensure(all.size() == state_->engine->layers.size(), "a device timed the wrong number of layers");
  return all;
}

}  // namespace pumice
