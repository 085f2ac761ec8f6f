#include "frontend/explain.h"

#include "api/building.h"
#include "api/engine_inputs.h"
#include "frontend/advice/advice.h"
#include "frontend/benchmark.h"
#include "pumice/explain.h"
#include "report/dla.h"
#include "runtime/engine_state.h"
#include "runtime/inputs.h"
#include "targets/cpu/module.h"

namespace pumice {
namespace {

/// An engine's layers hold the sizes, work and estimates of its optimum shapes, and of no others.
Engine engine_tuned_for(const Engine& engine, const InputShapes& shapes, bool runs,
                        const BuildOptions& local) {
  BuildOptions options = options_for_rebuild(engine.state().file, local);
  options.shapes = options.min_shapes = options.max_shapes = {};
  bool differs = false;
  for (const TensorInfo& input : engine.inputs()) {
    options.shapes[input.name] = shapes.contains(input.name) ? shapes.at(input.name) : input.shape;
    options.min_shapes[input.name] = input.min_shape;
    options.max_shapes[input.name] = input.max_shape;
    differs = differs || options.shapes[input.name] != input.shape;
  }
  if (!differs) return engine;
  std::vector<Ints> in_order;
  for (const TensorInfo& input : engine.inputs()) in_order.push_back(options.shapes[input.name]);
  // It refuses a shape outside the range.
  bind_shapes(engine.state().plan(), in_order);
  const onnx::ModelFile model = model_of(engine.state().file);
  if (local.notice)
    local.notice("the engine is tuned for other shapes, so it is being rebuilt in memory for these");
  options.plan_only = !runs;
  return build_engine(model, options, engine.state().run_options());
}

/// If not, as for another machine's engine, it is explained as it is, rather than rebuilt.
bool can_time_here(const Engine& engine) {
  if (engine.build_options().plan_only || engine.device() == Device::Dla) return false;
  try {
    engine.state().programs();
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::DeviceUnavailable && error.id() != "engine-incompatible") throw;
    return false;
  }
}

void measure_layers(report::Explanation& explanation, const std::vector<Tensor>& inputs) {
  const Engine& engine = explanation.engine;
  const report::Benchmark timed =
      run_benchmark(engine, inputs, {.duration_s = 0.2, .warmup_ms = 100, .layers = true});
  explanation.layers = timed.layers;
  explanation.run_ms = report::statistics_of(timed.compute_ms).median;
  if (engine.device() != Device::Cpu) return;
  const int asked = engine.state().run_options().threads;
  explanation.roofline =
      cpu::loaded_module().measure_roofline(asked > 0 ? asked : engine.build_options().threads);
}

}  // namespace

report::Explanation explain_at(const Engine& whole, const NamedTensors& given, InputShapes shapes,
                               bool may_run, const BuildOptions& local) {
  for (const auto& [name, tensor] : given) shapes[name] = tensor.shape();
  const Engine built = profile_for(whole, {}, shapes);
  const bool runs = may_run && can_time_here(built);
  const Engine engine = engine_tuned_for(built, shapes, runs, local);
  report::Explanation explanation{engine, engine.layers(), report::roofline_of(engine, engine.device()),
                                  report::ModelNodes(engine)};
  if (runs) measure_layers(explanation, complete_inputs(engine, given, shapes));
  advice::add_findings(explanation);
  return explanation;
}

ExplainReport explain(const Engine& engine, const ExplainOptions& options) {
  const report::Explanation explanation =
      explain_at(engine, options.inputs, options.shapes, options.run,
                 {.cache_dir = options.cache_dir, .progress = options.progress, .notice = options.notice});
  const std::string& path = engine.state().file.path;
  return {report::explanation_text(explanation), report::explanation_json(explanation),
          report::explanation_html(explanation, path.empty() ? "model" : path)};
}

}  // namespace pumice
