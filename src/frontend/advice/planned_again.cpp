#include "frontend/advice/planned_again.h"

#include <algorithm>

#include "api/building.h"
#include "compress/prune/methods.h"
#include "passes/precision/precision.h"
#include "report/summary.h"
#include "runtime/engine_state.h"

namespace pumice::advice {

Replanner::Replanner(const report::Explanation& explanation)
    : options_(explanation.engine.build_options()),
      device_(explanation.engine.device()),
      is_quantized_(std::ranges::any_of(explanation.layers, [](const Layer& layer) {
        return layer.precision == "int8" || layer.precision == "fp8";
      })) {
  const Engine& engine = explanation.engine;
  if (engine.state().file.has_model()) model_ = model_of(engine.state().file);
  options_.target = engine.target();
  if (takes_scales(options_.precision) && options_.calib.empty() && !is_quantized_)
    options_.precision = device_ == Device::Cpu ? Precision::Fp32 : Precision::Fp16;
  if (report::time_source(explanation.layers) == "estimated") own_ms_ = report::total_ms(explanation.layers);
}

std::vector<Layer> Replanner::layers(const BuildOptions& changed,
                                     const std::optional<PruneOptions>& cut) const {
  if (!model_) return {};
  try {
    if (!cut) return planned_engine(*model_, changed).layers();
    onnx::edit::Model model(*model_);
    model.remove_dead_code();
    RewriteReport unread;
    // The advised command names no target and no shape.
    const BuildOptions plain{.device = Device::Cpu, .values = changed.values, .threads = changed.threads};
    pruning::prune_channels({model, plain, {}, device_, unread}, *cut);
    return planned_engine(model.to_file(), changed).layers();
  } catch (const Error& error) {
    // A saved engine can be explained without the plugins that building it needs.
    if (error.kind() != ErrorKind::Unsupported && error.kind() != ErrorKind::BadInput) throw;
    return {};
  }
}

std::optional<double> Replanner::time_ratio(const BuildOptions& changed,
                                            const std::optional<PruneOptions>& cut) const {
  if (!own_ms_) own_ms_ = report::total_ms(layers(options_));
  const double ms = report::total_ms(layers(changed, cut));
  return ms > 0 && *own_ms_ > 0 ? std::optional(ms / *own_ms_) : std::nullopt;
}

}  // namespace pumice::advice
