#include "frontend/advice/advice.h"
#include "passes/precision/precision.h"

namespace pumice::advice {
namespace {

/// For each sample.
std::optional<double> ratio_at_twice_the_batch(const Engine& engine, const Replanner& replanner) {
  BuildOptions options = replanner.options();
  options.shapes = options.min_shapes = options.max_shapes = {};
  for (TensorInfo input : engine.inputs()) {
    if (input.shape.size() > 1) input.shape[0] *= 2;
    options.shapes[input.name] = input.shape;
  }
  const std::optional<double> ratio = replanner.time_ratio(options);
  return ratio ? std::optional(*ratio / 2) : std::nullopt;
}

/// The time with the advice followed, over the time now.
std::optional<double> advised_ratio(const Finding& finding, const Explanation& explanation,
                                    const Replanner& replanner) {
  const std::string& rule = finding.decision.rule;
  BuildOptions options = replanner.options();
  if (rule == "dead-channels") return replanner.time_ratio(options, PruneOptions{.dead_channels = true});
  if (rule == "odd-widths")
    return replanner.time_ratio(options, aligning_options(explanation.layers[finding.layers.front()]));
  if (rule == "small-layers") return ratio_at_twice_the_batch(explanation.engine, replanner);
  if (rule != "calibration") return std::nullopt;
  const Precision asked = explanation.engine.build_options().precision;
  options.precision = takes_scales(asked) ? asked : Precision::Int8;
  return replanner.time_ratio(options);
}

}  // namespace

void price_advice(Finding& finding, const Explanation& explanation, const Replanner& replanner) {
  if (finding.decision.fix.empty()) return;
  const std::optional<double> ratio = advised_ratio(finding, explanation, replanner);
  if (!ratio) return;
  finding.gains_nothing = *ratio > 1 - kNegligibleShare;
  if (finding.gains_nothing) {
    finding.decision.fix += ". That would gain no time at this size (estimated)";
  } else {
    finding.decision.cost_ms = (1 - *ratio) * total_ms(explanation.layers);
  }
}

}  // namespace pumice::advice
