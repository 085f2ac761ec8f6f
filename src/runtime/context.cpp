#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "ir/run_checks.h"
#include "pumice/engine.h"
#include "runtime/inputs.h"
#include "runtime/overflow.h"
#include "runtime/tiny_inputs.h"

namespace pumice {
namespace {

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

std::vector<Ints> shapes_of_inputs(const std::vector<Tensor>& inputs) {
  std::vector<Ints> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  return shapes;
}

std::vector<Ints> shapes_of_inputs(const std::vector<Buffer>& inputs) {
  std::vector<Ints> shapes;
  for (const Buffer& input : inputs) shapes.push_back(input.shape);
  return shapes;
}

void require_real_scales(const Engine& engine) {
  if (!engine.build_options().made_up_scales) return;
  bad_input("made-up-scales",
            "the engine's INT8 scales were made up, by `pumice-trtexec --int8` with no --calib, so its "
            "results would be wrong",
            "build it again with --calib or --data; `pumice bench` and `pumice-trtexec` can still time it");
}

void check_arena(const Engine& engine, void* arena, std::size_t bytes) {
  constexpr std::uintptr_t kArenaAlignment = 256;
  const BuildOptions& options = engine.build_options();
  const char* obstacle = engine.device() == Device::Dla ? "is for a DLA, whose simulator has its own memory"
                         : options.check_bounds         ? "keeps guard bytes between its buffers"
                         : options.keep_activations     ? "keeps its activations"
                                                        : nullptr;
  if (obstacle != nullptr)
    unsupported("arena", fmt::format("the engine {}, so it cannot use the caller's arena", obstacle),
                "create the context with no arena");
  const std::string fix = fmt::format("give {} bytes, aligned to {}", engine.arena_bytes(), kArenaAlignment);
  if (std::cmp_less(bytes, engine.arena_bytes()))
    bad_input("arena", fmt::format("the arena has only {} bytes", bytes), fix);
  if (arena == nullptr && engine.arena_bytes() > 0) bad_input("arena", "the arena is null", fix);
  if (reinterpret_cast<std::uintptr_t>(arena) % kArenaAlignment != 0)
    bad_input("arena", "the arena is not aligned", fix);
}

}  // namespace

struct Context::State {
  State(std::shared_ptr<const EngineState> shared, void* callers_arena)
      : engine(std::move(shared)),
        arena(callers_arena),
        execution(*engine, arena),
        tracer(*engine),
        tiny_inputs(*engine) {}

  /// First, so that its programs outlive the executions.
  std::shared_ptr<const EngineState> engine;
  /// The caller's, or null.
  void* arena;
  PlanExecution execution;
  OverflowTracer tracer;
  TinyInputFinder tiny_inputs;
  /// It takes over run() once FP16 has proved too narrow, or a size from data too large.
  std::optional<Context> wider;
  /// For the engine's profiles after the first, and its variants, each made when a run first needs it.
  std::map<std::size_t, Context> other_profiles;
  /// The one of those that took the last run, if any did.
  Context* last_profile = nullptr;
  Profiler profiler;
  bool has_enqueued = false;
  /// The last enqueued run has a copy of its inputs, and must be waited for before another replaces that.
  bool has_kept_inputs = false;
  /// What enqueued runs have noticed, until it can be traced.
  std::optional<Overflow> enqueued_overflow;
  std::optional<std::size_t> enqueued_tiny_input;

  /// Null unless the engine's buffers lie in GPU memory.
  StreamExecution* on_stream() const {
    const bool is_mixed = execution.segments().size() > 1 || engine->plan().device == Device::Dla;
    return is_mixed ? nullptr : dynamic_cast<StreamExecution*>(execution.segments().front().get());
  }

  Context& context_of(const Variants::Numbered& variant) {
    if (other_profiles.contains(variant.number)) return other_profiles.at(variant.number);
    Context context = variant.engine.create_timing_context();
    context.set_profiler(profiler);
    // A CUDA graph of the caller's may still use a context that has enqueued.
    std::erase_if(other_profiles, [&](const auto& entry) {
      return engine->variants().has_dropped(entry.first) && !entry.second.state_->has_enqueued;
    });
    return other_profiles.emplace(variant.number, std::move(context)).first->second;
  }

  /// The context for these inputs, or null if it is this one.
  Context* choose_profile(const auto& inputs) {
    // The caller's arena has room only for the plans that the engine had.
    if (engine->refit.for_shapes && arena == nullptr)
      if (const std::optional<Variants::Numbered> variant = engine->variant_for(shapes_of_inputs(inputs)))
        return last_profile = &context_of(*variant);
    if (engine->profiles.empty()) return last_profile = nullptr;
    const std::size_t index = engine->profile_for(shapes_of_inputs(inputs));
    if (index != 0 && !other_profiles.contains(index)) {
      const Engine& profile = engine->profiles[index];
      Context context = arena != nullptr ? profile.create_context(arena, profile.arena_bytes())
                                         : profile.create_timing_context();
      context.set_profiler(profiler);
      other_profiles.emplace(index, std::move(context));
    }
    Context* chosen = index == 0 ? nullptr : &other_profiles.at(index);
    // A run of another profile may still be using the arena.
    if (arena != nullptr && chosen != last_profile) {
      State& last = last_profile != nullptr ? *last_profile->state_ : *this;
      last.wait();
    }
    last_profile = chosen;
    return chosen;
  }

  /// The context that holds the last run, or null if it is this one.
  Context* deputy() { return last_profile != nullptr ? last_profile : wider ? &*wider : nullptr; }

  void widen(const std::vector<Tensor>& inputs, const std::string& cause) {
    wider = engine->wider(inputs, cause).create_timing_context();
    wider->set_profiler(profiler);
  }

  /// Whether `wider` has become a context with room for the size that `error` says did not fit.
  bool grows_after(const Error& error) {
    const auto* lack = dynamic_cast<const OutOfRoom*>(&error);
    const std::optional<Engine> roomier = lack != nullptr ? engine->roomier(*lack) : std::nullopt;
    if (!roomier) return false;
    wider = roomier->create_timing_context();
    wider->set_profiler(profiler);
    return true;
  }

  std::vector<double> time_layers(int count) const {
    require_repeatable(count);
    std::vector<double> all;
    for (const auto& segment : execution.segments()) {
      const std::vector<double> times = segment->time_layers(count);
      all.insert(all.end(), times.begin(), times.end());
    }
    ensure(all.size() == engine->layers.size(), "a device timed the wrong number of layers");
    return all;
  }

  void tell_profiler() const {
    const std::vector<double> times = time_layers(1);
    for (std::size_t i = 0; i < times.size(); ++i) profiler(engine->layers[i], times[i]);
  }

  /// For the runs of the first profile.
  void wait() {
    if (wider) return wider->wait();
    StreamExecution* stream = on_stream();
    if (stream == nullptr) return;
    stream->wait();
    note_enqueued_overflow();
    const std::optional<Overflow> noticed = std::exchange(enqueued_overflow, std::nullopt);
    const std::optional<std::size_t> tiny = std::exchange(enqueued_tiny_input, std::nullopt);
    has_kept_inputs = false;
    if (!noticed && !tiny) return;
    constexpr std::string_view kObstacle = "a run that was enqueued cannot be repeated";
    const std::optional<std::vector<Tensor>> inputs = stream->enqueued_inputs();
    if (const std::optional<Overflow> overflow =
            noticed ? tracer.trace_enqueued(*noticed, inputs) : std::nullopt)
      throw overflow_error(*engine, *overflow, kObstacle);
    if (tiny) tiny_inputs.require_harmless_after_enqueue(*tiny, inputs, kObstacle);
  }

  /// Settles what earlier runs have left open, and has the next one keep its inputs if they will be needed.
  void prepare_to_enqueue(StreamExecution& streamed, void* stream) {
    note_enqueued_overflow();
    const auto wants_inputs = [&] { return arena == nullptr && tracer.has_own_infinities(); };
    const bool is_open = enqueued_overflow || enqueued_tiny_input || has_kept_inputs;
    const bool may_wait = (is_open || wants_inputs()) && !streamed.is_captured(stream);
    if (may_wait && is_open) wait();
    has_kept_inputs = may_wait && wants_inputs();
    streamed.keep_enqueued_inputs(has_kept_inputs);
    has_enqueued = true;
  }

  /// Layers are timed on the context's own copy of the inputs.
  void profile_enqueued_run() {
    wait();
    const std::optional<std::vector<Tensor>> inputs = on_stream()->enqueued_inputs();
    if (!inputs) return;
    execution.run(*inputs);
    tell_profiler();
  }

  std::vector<Tensor> run(const std::vector<Tensor>& inputs) {
    std::vector<Tensor> outputs;
    try {
      outputs = execution.run(inputs);
    } catch (const Error& error) {
      if (error.id() == "nan-spread" && engine->can_widen()) {
        widen(inputs, error.cause());
        return wider->run(inputs);
      }
      // An overflow may be what spoilt an index or a size.
      const std::optional<Overflow> noticed = execution.take_overflow();
      if (noticed && error.kind() == ErrorKind::RunFailed &&
          (noticed->is_certain || std::ranges::all_of(inputs, is_all_finite)))
        return run_after(*noticed, inputs);
      if (!grows_after(error)) throw;
      return wider->run(inputs);
    }
    if (const std::optional<Overflow> noticed = execution.take_overflow()) {
      if (const std::optional<Overflow> overflow = tracer.trace(*noticed, inputs))
        return run_after(*overflow, inputs);
      if (tracer.makes_nans_of_infinities()) outputs = execution.run_passing_infinities(inputs);
    }
    if (const std::optional<std::size_t> tiny = tiny_inputs.find(inputs)) {
      if (engine->can_widen()) {
        widen(inputs, fmt::format("{} is too small for FP16", in_quotes(engine->inputs[*tiny].name)));
        return wider->run(inputs);
      }
      tiny_inputs.require_harmless(*tiny, inputs, why_not_rebuilt());
    }
    if (profiler) tell_profiler();
    return outputs;
  }

  std::string_view why_not_rebuilt() const {
    return engine->file.has_model() ? "an engine from Engine::load() is never built again"
                                    : "a stripped engine cannot be built again";
  }

  std::vector<Tensor> run_after(const Overflow& overflow, const std::vector<Tensor>& inputs) {
    if (!engine->can_widen()) throw overflow_error(*engine, overflow, why_not_rebuilt());
    try {
      widen(inputs, overflow_text(overflow));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::DeviceUnavailable) throw;
      throw overflow_error(*engine, overflow, "the engine cannot be built again here: " + error.cause());
    }
    return wider->run(inputs);
  }

  void note_enqueued_overflow() {
    if (std::optional<Overflow> noticed = execution.take_overflow()) enqueued_overflow = std::move(noticed);
    if (const std::optional<std::size_t> tiny = on_stream()->take_tiny_input();
        tiny && tiny_inputs.may_harm(*tiny))
      enqueued_tiny_input = tiny;
  }

  void require_repeatable(int count) const {
    if (!execution.has_run()) bad_input("no-run", "there is no run to repeat and time", "call run() first");
    if (count < 1) bad_input("run-count", fmt::format("{} runs cannot be timed", count), "ask for 1 or more");
  }
};

Context Engine::create_context() const {
  require_real_scales(*this);
  return create_timing_context();
}

Context Engine::create_context(void* arena, std::size_t bytes) const {
  require_real_scales(*this);
  check_arena(*this, arena, bytes);
  return Context(std::make_unique<Context::State>(state_, arena));
}

Context Engine::create_timing_context() const {
  return Context(std::make_unique<Context::State>(state_, nullptr));
}

Context::Context(std::unique_ptr<State> state) : state_(std::move(state)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

std::vector<Tensor> Context::run(const std::vector<Tensor>& inputs) {
  if (Context* other = state_->choose_profile(inputs)) return other->run(inputs);
  if (state_->has_enqueued) state_->wait();
  return state_->wider ? state_->wider->run(inputs) : state_->run(inputs);
}

void Context::enqueue(const std::vector<Buffer>& inputs, const std::vector<Buffer>& outputs, void* stream) {
  if (Context* other = state_->choose_profile(inputs)) return other->enqueue(inputs, outputs, stream);
  const EngineState& engine = *state_->engine;
  const Ints symbol_values = bind_inputs(engine.plan(), inputs);
  check_buffers(engine.plan(), inputs, outputs, symbol_values);
  // The caller's buffers may be gone by the time that a run would be repeated.
  state_->execution.forget_run();
  if (state_->wider) return state_->wider->enqueue(inputs, outputs, stream);
  if (StreamExecution* execution = state_->on_stream()) {
    state_->prepare_to_enqueue(*execution, stream);
    try {
      execution->enqueue(addresses_of(inputs), addresses_of(outputs), engine.with_next_draw(symbol_values),
                         stream);
    } catch (const OutOfRoom& lack) {
      if (!state_->grows_after(lack)) throw;
      return state_->wider->enqueue(inputs, outputs, stream);
    }
    if (state_->profiler && !execution->is_captured(stream)) state_->profile_enqueued_run();
    return;
  }

  std::vector<Tensor> tensors;
  for (const Buffer& input : inputs) tensors.push_back(host_tensor_over(input));
  const std::vector<Tensor> results = run(tensors);
  for (State* state = state_.get(); state != nullptr;
       state = state->wider ? state->wider->state_.get() : nullptr)
    state->execution.forget_run();
  for (std::size_t i = 0; i < results.size(); ++i)
    std::copy_n(results[i].bytes().data(), std::min(results[i].bytes().size(), bytes_of(outputs[i])),
                static_cast<std::byte*>(outputs[i].data));
}

void Context::wait() {
  state_->wait();
  for (auto& [index, other] : state_->other_profiles) other.wait();
}

void Context::set_profiler(Profiler profiler) {
  if (state_->wider) state_->wider->set_profiler(profiler);
  for (auto& [index, other] : state_->other_profiles) other.set_profiler(profiler);
  state_->profiler = std::move(profiler);
}

std::vector<std::vector<std::int64_t>> Engine::output_shapes(
    const std::vector<std::vector<std::int64_t>>& input_shapes) const {
  const std::optional<Variants::Numbered> variant = state_->variant_for(input_shapes);
  const Engine chosen =
      variant ? variant->engine : profile(static_cast<int>(state_->profile_for(input_shapes)));
  const Plan& plan = chosen.state().plan();
  return pumice::output_shapes(plan, bind_shapes(plan, input_shapes));
}

NamedTensors Context::activations() {
  if (Context* deputy = state_->deputy()) return deputy->activations();
  if (!state_->engine->file.options.keep_activations)
    bad_input("activations-not-kept", "the engine reuses the memory of its activations",
              "build it with BuildOptions::keep_activations");
  if (!state_->execution.has_run())
    bad_input("no-run", "there is no run whose activations to read", "call run() first");
  NamedTensors named;
  for (const Activation& activation : state_->execution.activations())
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
  if (Context* deputy = state_->deputy()) return deputy->time_runs(count);
  state_->require_repeatable(count);
  std::vector<double> totals(count);
  for (const auto& execution : state_->execution.segments()) {
    const std::vector<double> times = execution->time_runs(count);
    ensure(times.size() == totals.size(), "a device timed the wrong number of runs");
    for (int i = 0; i < count; ++i) totals[i] += times[i];
  }
  return totals;
}

std::vector<double> Context::time_layers(int count) {
  return state_->last_profile != nullptr ? state_->last_profile->time_layers(count)
                                         : state_->time_layers(count);
}

}  // namespace pumice
