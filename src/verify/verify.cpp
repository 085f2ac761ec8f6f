#include "pumice/verify.h"

#include <cmath>

#include "api/building.h"
#include "base/errors.h"
#include "base/text.h"
#include "io/seeded_input.h"
#include "ir/draw_symbols.h"
#include "passes/passes.h"
#include "passes/sparsity.h"
#include "runtime/inputs.h"
#include "runtime/plan_execution.h"
#include "verify/check_run.h"

namespace pumice {
namespace verifying {
namespace {

void check_verify_options(const VerifyOptions& options) {
  if (options.against == Device::Dla)
    bad_input("usage", "a DLA has no FP32, so it cannot give the right answers",
              "verify the DLA's engine against cpu or cuda instead");
  if (!std::isfinite(options.tolerance) || options.tolerance < 0)
    bad_input("usage", fmt::format("the tolerance {} is no relative error", options.tolerance),
              "give one such as 0.01");
}

onnx::ModelFile model_to_match(const EngineFile& engine, const VerifyOptions& options) {
  if (!options.model.empty()) return onnx::read_model(options.model);
  if (engine.has_model()) return model_of(engine);
  bad_input("engine-stripped", "the engine was stripped of its model, so there is nothing to compare it with",
            "name the ONNX file with --model");
}

void require_same_ports(const Graph& model, const Plan& plan, const std::string& path) {
  const auto text = [](const std::string& name, const Type& type, std::span<const Symbol> symbols) {
    return fmt::format("{} ({} {})", in_quotes(name), name_of(type.element),
                       printable(shape_text(type.shape, symbols)));
  };
  std::vector<std::string> of_model, of_engine;
  for (const ValueId input : model.inputs())
    of_model.push_back(text(model.value(input).name, model.type(input), model.symbols));
  for (const Output& output : model.outputs())
    of_model.push_back(text(output.name, model.type(output.value), model.symbols));
  for (const auto* ports : {&plan.inputs, &plan.outputs})
    for (const Port& port : *ports) of_engine.push_back(text(port.name, port.type, plan.symbols));
  if (of_model != of_engine)
    bad_input("other-model",
              fmt::format("the inputs and outputs of {} are {}, and the engine's are {}", in_quotes(path),
                          join(of_model, ", "), join(of_engine, ", ")),
              "name the model that the engine was built from");
}

void choose_inputs(const Engine& engine, const VerifyOptions& options, ObservedRun& run) {
  NamedTensors inputs = options.inputs;
  std::uint64_t seed = options.seed * engine.inputs().size();
  for (const TensorInfo& input : engine.inputs()) {
    if (!inputs.contains(input.name)) {
      const Ints& shape = options.shapes.contains(input.name) ? options.shapes.at(input.name) : input.shape;
      inputs[input.name] = io::seeded_input(input.type, shape, seed);
      run.is_seeded = true;
    }
    ++seed;
  }
  run.inputs = order_inputs(engine.state().plan(), engine.build_options().values, inputs);
}

/// The same engine, but each of its runs draws the random numbers that the reference does.
Engine holding_draws(const Engine& engine) {
  if (std::ranges::none_of(engine.state().plan().symbols, is_draw_symbol)) return engine;
  EngineFile file = engine.state().file;
  hold_draws(file.plan->symbols);
  return make_engine(std::move(file), engine.state().run_options());
}

/// An engine from a release that did not record its activations is built again.
Engine readable_engine(const Engine& engine, const onnx::ModelFile& model, const VerifyOptions& options,
                       std::vector<std::string>& notes) {
  try {
    return keeping_activations(engine.state());
  } catch (const Error& error) {
    if (error.id() != "engine-incompatible") throw;
  }
  notes.emplace_back(
      "the engine is from a release that cannot read its layers back, so these are the layers of a new "
      "build of it; its own outputs are compared with that build's");
  const BuildOptions local{
      .cache_dir = options.cache_dir, .progress = options.progress, .notice = options.notice};
  return keeping_activations(
      build_engine(model, options_for_rebuild(engine.state().file, local), engine.state().run_options())
          .state());
}

}  // namespace
}  // namespace verifying

std::string_view name_of(Verdict verdict) {
  constexpr std::string_view kNames[] = {"right",      "imprecise", "wrong",
                                         "not-finite", "tainted",   "not-checked"};
  return kNames[static_cast<int>(verdict)];
}

Verification verify(const Engine& engine, const VerifyOptions& options) {
  verifying::check_verify_options(options);
  const Engine held = verifying::holding_draws(engine);
  const onnx::ModelFile file = verifying::model_to_match(held.state().file, options);
  Graph model = onnx::import_model(file, options_of_plan(held.state().file));
  hold_draws(model.symbols);
  verifying::require_same_ports(model, held.state().plan(), file.path);
  std::vector<std::string> notes;
  if (held.build_options().sparsity == Sparsity::Force) {
    simplify(model);
    force_two_of_four(model, {});
    notes.emplace_back("the engine is compared with the model as --sparsity force pruned it");
  }

  verifying::ObservedRun run{.options = held.build_options()};
  verifying::choose_inputs(held, options, run);
  {
    // A second run shows whatever the first leaves behind. A Context would mend or refuse an overflow.
    PlanExecution execution(held.state());
    for (int repeat = 0; repeat < 2; ++repeat) run.ordinary_outputs.push_back(execution.run(run.inputs));
  }
  {
    const std::size_t note_count = notes.size();
    const Engine readable = verifying::readable_engine(held, file, options, notes);
    PlanExecution execution(readable.state());
    run.is_rebuilt = notes.size() > note_count;
    run.layers = readable.layers();
    run.outputs = execution.run(run.inputs);
    run.activations = execution.activations();
  }

  Verification result = verifying::check_run(model, run, options);
  result.device = held.device();
  result.target = held.target();
  result.notes.insert(result.notes.begin(), notes.begin(), notes.end());
  return result;
}

}  // namespace pumice
