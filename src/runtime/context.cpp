#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "pumice/engine.h"
#include "runtime/engine_state.h"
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

/// It is copied only if its elements are not aligned.
Tensor host_tensor_over(const Buffer& buffer) {
  const std::size_t bytes = bytes_of(buffer);
  if (bytes == 0) return {buffer.type, buffer.shape};
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(buffer.data) % size_of(buffer.type) == 0;
  return {buffer.type, buffer.shape,
          is_aligned ? Bytes(buffer.data, bytes, nullptr) : Bytes::copy_of(buffer.data, bytes)};
}

std::vector<void*> addresses_of(const std::vector<Buffer>& buffers) {
  std::vector<void*> addresses;
  for (const Buffer& buffer : buffers) addresses.push_back(buffer.data);
  return addresses;
}

}  // namespace

struct Context::State {
  /// First, so that its programs outlive the executions.
  std::shared_ptr<const EngineState> engine;
  std::vector<std::unique_ptr<Execution>> executions;
  /// Those of the last run, which a target may read in place when it repeats that run.
  std::vector<std::vector<Tensor>> segment_inputs;
  bool has_run = false;

  /// Null unless the engine's buffers lie in GPU memory.
  StreamExecution* on_stream() const {
    const bool is_mixed = executions.size() > 1 || engine->plan().device == Device::Dla;
    return is_mixed ? nullptr : dynamic_cast<StreamExecution*>(executions.front().get());
  }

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
  const Plan& plan = engine.plan();
  const bool is_chain = plan.results.empty();
  std::vector<Tensor> slots = inputs;
  for (std::size_t i = 0; i < state_->executions.size(); ++i) {
    Execution& execution = *state_->executions[i];
    state_->segment_inputs[i] =
        is_chain ? std::exchange(slots, {}) : tensors_in_slots(slots, plan.segments[i].reads);
    execution.set_inputs(state_->segment_inputs[i], symbol_values);
    execution.run();
    for (Tensor& output : execution.outputs()) slots.push_back(std::move(output));
  }
  state_->has_run = true;
  if (is_chain) return slots;
  // No output shares its elements with an input, with another output, or with what a repeated run reads.
  std::vector<Tensor> outputs = tensors_in_slots(slots, plan.results);
  for (Tensor& output : outputs) output = output.clone();
  return outputs;
}

void Context::enqueue(const std::vector<Buffer>& inputs, const std::vector<Buffer>& outputs, void* stream) {
  const EngineState& engine = *state_->engine;
  const Ints symbol_values = bind_inputs(engine.plan(), inputs);
  check_buffers(engine.plan(), inputs, outputs, symbol_values);
  // The caller's buffers may be gone by the time that a run would be repeated.
  state_->has_run = false;
  if (StreamExecution* execution = state_->on_stream())
    return execution->enqueue(addresses_of(inputs), addresses_of(outputs), symbol_values, stream);

  std::vector<Tensor> tensors;
  for (const Buffer& input : inputs) tensors.push_back(host_tensor_over(input));
  const std::vector<Tensor> results = run(tensors);
  state_->has_run = false;
  for (std::size_t i = 0; i < results.size(); ++i)
    std::copy_n(results[i].bytes().data(), std::min(results[i].bytes().size(), bytes_of(outputs[i])),
                static_cast<std::byte*>(outputs[i].data));
}

void Context::wait() {
  if (StreamExecution* execution = state_->on_stream()) execution->wait();
}

std::vector<std::vector<std::int64_t>> Engine::output_shapes(
    const std::vector<std::vector<std::int64_t>>& input_shapes) const {
  return pumice::output_shapes(state_->plan(), bind_shapes(state_->plan(), input_shapes));
}

NamedTensors Context::activations() {
  if (!state_->engine->file.options.keep_activations)
    bad_input("activations-not-kept", "the engine reuses the memory of its activations",
              "build it with BuildOptions::keep_activations");
  if (!state_->has_run) bad_input("no-run", "there is no run whose activations to read", "call run() first");
  NamedTensors named;
  for (const auto& execution : state_->executions)
    for (const Activation& activation : execution->activations())
      named[activation.name] = activation.values();
  return named;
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
