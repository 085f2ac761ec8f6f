#include "api/widening.h"

#include <fmt/core.h>

#include "api/building.h"
#include "api/probe_ranges.h"
#include "api/refitting.h"
#include "ir/half_range.h"
#include "passes/passes.h"
#include "passes/precision/precision.h"
#include "passes/precision/tensor_ranges.h"
#include "runtime/engine_state.h"

namespace pumice {
namespace {

Engine build_wider(const EngineState& engine, const std::vector<Tensor>& inputs, const std::string& cause,
                   const BuildOptions& local) {
  BuildOptions options = options_for_rebuild({.options = options_of_plan(engine.file)}, local);
  const onnx::ModelFile model = model_of(engine.file);
  // Only in FP16 do ranges take a layer off a DLA.
  const bool heeds_ranges = options.device != Device::Dla || options.precision == Precision::Fp16;
  const bool knows_tensors = heeds_ranges && cpu::status().available &&
                             add_unsuited_ranges(onnx::import_model(model, options), inputs,
                                                 engine.run_options().threads, options.ranges);
  if (!knows_tensors) {
    options.precision = Precision::Fp32;
    options.layer_precisions.clear();
    options.calib.clear();
    // A DLA has no FP32, and would overflow again.
    if (options.device == Device::Dla) {
      options.device = Device::Auto;
      options.target.clear();
      options.dla = {};
    }
  }
  if (options.notice)
    options.notice(
        fmt::format("with these inputs {}, so the engine is being built again in memory, {}; to do that only "
                    "once, build with {}",
                    cause, knows_tensors ? "with the tensors that need it in FP32" : "in FP32",
                    knows_tensors ? "--data and samples like these" : "--precision fp32"));
  return build_engine(model, options, engine.run_options());
}

}  // namespace

bool add_unsuited_ranges(Graph graph, const std::vector<Tensor>& inputs, int threads, TensorNumbers& ranges) {
  simplify(graph);
  bool has_added = false;
  for (const auto& [key, range] : ranges_of_run(graph, inputs, threads)) {
    if (suits_half(range) || (ranges.contains(key) && !suits_half(ranges[key]))) continue;
    ranges[key] = range;
    has_added = true;
  }
  return has_added;
}

Engine make_widening_engine(EngineFile engine, const BuildOptions& local, const RunOptions& run) {
  if (!engine.has_model()) return make_engine(std::move(engine), run);
  BuildOptions kept = options_for_rebuild(engine, local);
  // The caller's progress belongs to this build, and may not outlive it.
  kept.progress = {};
  const Widen widen = [kept](const EngineState& narrow, const std::vector<Tensor>& inputs,
                             const std::string& cause) { return build_wider(narrow, inputs, cause, kept); };
  const Refit refit = refit_of(engine, kept);
  const bool may_widen = may_use_halves(engine.options);
  return Engine(
      std::make_shared<const EngineState>(std::move(engine), run, may_widen ? widen : Widen(), refit));
}

}  // namespace pumice
