#include "pumice/engine.h"

#include <random>

#include "base/errors.h"
#include "base/text.h"
#include "engine/paged_copy.h"
#include "ir/draw_symbols.h"
#include "runtime/engine_state.h"
#include "runtime/inputs.h"

namespace pumice {
namespace {

std::vector<TensorInfo> describe_ports(const std::vector<Port>& ports, std::span<const Symbol> symbols) {
  std::vector<TensorInfo> infos;
  for (const Port& port : ports) {
    TensorInfo& info = infos.emplace_back(TensorInfo{port.name, port.type.element});
    for (const Dim& size : port.type.shape) {
      info.shape.push_back(size.optimum(symbols));
      info.min_shape.push_back(std::max<std::int64_t>(size.lower_bound(symbols), 0));
      info.max_shape.push_back(size.upper_bound(symbols));
    }
  }
  return infos;
}

std::int64_t sum_over_segments(const Plan& plan, std::int64_t Segment::*figure) {
  std::int64_t sum = 0;
  for (const Segment& segment : plan.segments) sum += segment.*figure;
  return sum;
}

std::int64_t most_of_profiles(const EngineFile& engine, std::int64_t Segment::*figure) {
  std::int64_t most = sum_over_segments(*engine.plan, figure);
  for (const Plan& plan : engine.extra_plans) most = std::max(most, sum_over_segments(plan, figure));
  return most;
}

void require_compiled(const EngineFile& engine, std::string_view use) {
  if (!engine.options.plan_only) return;
  bad_input("plan-only", fmt::format("the engine was only planned, so it cannot be {}", use),
            "build it without BuildOptions::plan_only");
}

EngineFile file_of_profile(const EngineFile& whole, std::size_t index) {
  return {.plan = index == 0 ? *whole.plan : whole.extra_plans.at(index - 1),
          .model = whole.model,
          .options = options_of_profile(whole.options, index),
          .path = whole.path,
          .written_by = whole.written_by,
          .metadata = whole.metadata};
}

/// A default seed is never kept, because forked processes would share it.
std::uint32_t seed_of_run(const RunOptions& options) {
  if (options.seed) return *options.seed;
  thread_local std::random_device entropy;
  return entropy();
}

}  // namespace

EngineState::EngineState(EngineFile contents, const RunOptions& options, Widen widen, Refit refit)
    : file(std::move(contents)), refit(std::move(refit)), options_(options), widen_(std::move(widen)) {
  if (!file.plan) throw incompatible_engine(file, other_plan_version(file));
  ensure(!plan().segments.empty(), "a plan has no segment");
  inputs = describe_ports(plan().inputs, plan().symbols);
  outputs = describe_ports(plan().outputs, plan().symbols);
  for (const Segment& segment : plan().segments) {
    layers.insert(layers.end(), segment.layers.begin(), segment.layers.end());
    decisions.insert(decisions.end(), segment.decisions.begin(), segment.decisions.end());
  }
  if (file.extra_plans.empty()) return;
  for (std::size_t i = 0; i <= file.extra_plans.size(); ++i)
    profiles.push_back(sharing_draws(Engine(std::make_shared<const EngineState>(*this, i))));
}

EngineState::EngineState(const EngineState& whole, std::size_t profile)
    : EngineState(file_of_profile(whole.file, profile), whole.options_, whole.widen_,
                  {.with_room = whole.refit.with_room}) {
  if (profile == 0) loaded_ = whole.loaded_;
}

std::size_t EngineState::profile_for(std::span<const Ints> shapes) const {
  for (std::size_t i = 0; i < profiles.size(); ++i)
    if (takes_shapes(profiles[i].state().plan(), shapes)) return i;
  std::vector<std::string> causes;
  for (std::size_t i = 0; i < profiles.size(); ++i) {
    try {
      bind_shapes(profiles[i].state().plan(), shapes);
      return i;
    } catch (const Error& error) {
      if (error.id() != "input-shape") throw;
      causes.push_back(fmt::format("in profile {}, {}", i, error.cause()));
    }
  }
  if (causes.empty()) return 0;
  bad_input("input-shape", "no profile of the engine takes these inputs: " + join(causes, "; "),
            "stay within one profile, or build the engine with another --extra-profile");
}

Ints EngineState::with_next_draw(Ints symbol_values) const {
  for (std::size_t i = 0; i < plan().symbols.size(); ++i) {
    const Symbol& symbol = plan().symbols[i];
    if (!is_draw_symbol(symbol)) continue;
    const std::int64_t value = symbol.name == kRunSymbol ? (*loaded_->runs)++ : seed_of_run(options_);
    symbol_values[i] = std::clamp(value, symbol.min, symbol.max);
  }
  return symbol_values;
}

Engine EngineState::sharing_draws(Engine stand_in) const {
  stand_in.state().loaded_->runs = loaded_->runs;
  return stand_in;
}

std::unique_ptr<Program> EngineState::load_segment(const Segment& segment) const {
  const ProgramOptions options{
      .threads = options_.threads, .gpu = options_.gpu, .keep_activations = file.options.keep_activations};
  const bool is_for_dla = plan().device == Device::Dla;
  try {
    // That includes a segment for a Jetson's GPU.
    if (is_for_dla && segment.target == plan().target) return dla::load(segment, options);
    return load_program(segment, options);
  } catch (const Error& error) {
    // What falls back from a DLA can be built again for the CPU.
    const bool can_rebuild =
        error.id() == "engine-incompatible" || (is_for_dla && error.id() == "no-gpu" && options.gpu == 0);
    if (!can_rebuild || file.path.empty()) throw;
    throw incompatible_engine(file, error.cause());
  }
}

const std::vector<std::unique_ptr<Program>>& EngineState::programs() const {
  require_compiled(file, "run");
  const std::lock_guard lock(loaded_->loading);
  std::vector<std::unique_ptr<Program>>& programs = loaded_->programs;
  while (programs.size() < plan().segments.size()) {
    const Segment& segment = plan().segments[programs.size()];
    programs.push_back(load_segment(segment));
    page_out(segment.program);
  }
  return programs;
}

Engine EngineState::wider(const std::vector<Tensor>& given, const std::string& cause) const {
  const std::lock_guard lock(loaded_->widening);
  if (!loaded_->wider) loaded_->wider = sharing_draws(widen_(*this, given, cause));
  return *loaded_->wider;
}

std::optional<Engine> EngineState::roomier(const OutOfRoom& lack) const {
  const std::lock_guard lock(loaded_->widening);
  if (loaded_->wider || !refit.with_room) return loaded_->wider;
  if (const std::optional<Engine> built = refit.with_room(*this, lack))
    loaded_->wider = sharing_draws(*built);
  return loaded_->wider;
}

std::optional<Variants::Numbered> EngineState::variant_for(std::span<const Ints> shapes) const {
  return refit.for_shapes ? loaded_->variants.find_or_build(*this, shapes) : std::nullopt;
}

Engine keeping_activations(const EngineState& engine) {
  EngineFile file = engine.file;
  file.options.keep_activations = true;
  Engine keeping = make_engine(std::move(file), engine.run_options());
  keeping.state().programs();
  return keeping;
}

Engine make_engine(EngineFile file, const RunOptions& options) {
  return Engine(std::make_shared<const EngineState>(std::move(file), options));
}

Engine make_engine(Plan plan, const RunOptions& options) {
  return make_engine(EngineFile{.plan = std::move(plan)}, options);
}

Engine::Engine(std::shared_ptr<const EngineState> state) : state_(std::move(state)) {}

Engine Engine::load(const std::string& path, const RunOptions& options) {
  return make_engine(read_engine_file(path), options);
}

Engine Engine::from_bytes(const Bytes& file, const RunOptions& options) {
  return make_engine(parse_engine_file(file, kFileInMemory), options);
}

Bytes Engine::to_bytes() const {
  require_compiled(state_->file, "saved");
  return engine_file_bytes(state_->variants().added_to(state_->file));
}

int Engine::profile_count() const { return 1 + static_cast<int>(state_->file.extra_plans.size()); }

Engine Engine::profile(int index) const {
  if (index < 0 || index >= profile_count())
    bad_input("profile", fmt::format("the engine has no profile {}", index),
              profile_count() == 1 ? "use 0, its only one"
                                   : fmt::format("use one from 0 to {}", profile_count() - 1));
  return state_->profiles.empty() ? *this : state_->profiles[index];
}

void Engine::save(const std::string& path) const {
  require_compiled(state_->file, "saved");
  // An engine may replace the one that it came from, unless that would lose the model.
  const bool may_replace = (state_->file.has_model() || !state_->file.path.empty()) && is_engine_file(path);
  const SourceScope scope(may_replace ? std::make_shared<SourceFiles>() : state_->sources);
  write_engine_file(path, state_->variants().added_to(state_->file));
}

const std::vector<TensorInfo>& Engine::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Engine::outputs() const { return state_->outputs; }

Device Engine::device() const {
  const Plan& plan = state_->plan();
  return plan.device != Device::Auto ? plan.device : plan.segments.front().device;
}

const std::string& Engine::target() const {
  const Plan& plan = state_->plan();
  return plan.device != Device::Auto ? plan.target : plan.segments.front().target;
}

const BuildOptions& Engine::build_options() const { return state_->file.options; }
const std::vector<Layer>& Engine::layers() const { return state_->layers; }
const std::vector<Decision>& Engine::decisions() const { return state_->decisions; }
const Metadata& Engine::metadata() const { return state_->file.metadata; }

std::int64_t Engine::arena_bytes() const {
  const std::int64_t planned = most_of_profiles(state_->file, &Segment::arena_bytes);
  return device() == Device::Cuda ? cuda::arena_bytes(planned) : planned;
}

std::int64_t Engine::live_bytes() const { return most_of_profiles(state_->file, &Segment::live_bytes); }

}  // namespace pumice
