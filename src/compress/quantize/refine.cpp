#include "compress/quantize/refine.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/stopwatch.h"
#include "compress/calibration.h"
#include "compress/quantize/fit_rounding.h"
#include "compress/quantize/sensitivity.h"
#include "compress/quantize/smooth_outliers.h"
#include "compress/rounding_noise.h"

namespace pumice::qdq {
namespace {

const Rule kSmoothing(
    "quantize-smoothing",
    "Where plain INT8 is off by more than 3%, or leaves layers in floating point for their "
    "noise, `quantize` evens out the channels of their data, and the weights make up for it.");
const Rule kFittedRounding("quantize-fitted-rounding",
                           "Where the model is still off by more than 3%, `quantize` fits each layer's codes "
                           "and bias to the samples.");

constexpr double kGoodLoss = 0.03;
/// Beyond the first of these a model is ruined, and layers give up INT8 until it is within the second.
constexpr double kRuinousLoss = 0.15, kBearableLoss = 0.1;
constexpr double kMostFloatWork = 0.4;
/// A remedy adds nodes or depends on the samples, so it must leave at most this share of the error.
constexpr double kMostLossLeft = 0.9;
/// An error may grow by this factor where more layers become INT8 for it.
constexpr double kMostLossGrowth = 1.1;
constexpr std::int64_t kMostMeterSamples = 16, kFewestFittedSamples = 8;

}  // namespace

void share_with_aliases(const Editor& editor, TensorNumbers& scales) {
  for (const EditNode* node : editor.model.nodes())
    for (const std::string& output : node->outputs)
      if (scales.contains(node->input(0)) && editor.tensors.is_alias(output, node->input(0)))
        scales.emplace(output, scales.at(node->input(0)));
}

Calibration calibrate_edited(const Rewrite& rewrite, const Editor& editor, const CalibrationOptions& how) {
  BuildOptions build = rewrite.after;
  build.notice = nullptr;
  const onnx::ModelFile file = editor.model.to_file();
  Calibration calibration = calibrate(source_of(file), rewrite.fit_samples(), how, build);
  share_with_aliases(editor, calibration.scales);
  return calibration;
}

Refiner::Refiner(Rewrite& rewrite, Editor& editor)
    : rewrite_(rewrite),
      editor_(editor),
      meter_(maker_of(rewrite.original()), fixed_batches(rewrite.original()), rewrite.fit_samples(),
             std::min(ceil_div(rewrite.fit_samples().count, 4), kMostMeterSamples), rewrite.build()) {}

double Refiner::loss_of(const onnx::edit::Model& model) const {
  return eval::loss_of(meter_.measure(maker_of(model.to_file())));
}

Refiner::Trial Refiner::try_scales(const Editor& editor, std::set<int> layers,
                                   const TensorNumbers& scales) const {
  std::erase_if(layers, [&](int id) { return !scales.contains(editor.model.node(id).input(0)); });
  const Placement placement = place_qdq(editor, layers, scales, rewrite_.after);
  return {loss_of(with_qdq(editor, placement, false)), work_share(editor, layers)};
}

void Refiner::smooth(const std::set<int>& layers, Calibration& calibration) {
  const Trial plain = try_scales(editor_, layers, calibration.scales);
  loss_ = plain.loss;
  const bool has_noisy_layers =
      std::ranges::count(calibration.decisions, "calibration-noise", &Decision::rule) > 0;
  const bool is_accurate = loss_ <= kGoodLoss;
  // The error of FP8 is a share of each value, whatever its channel's range.
  if (codes_for(rewrite_.after).is_float()) return;
  if (!std::isfinite(loss_) || (is_accurate && !has_noisy_layers)) return;

  std::set<int> scaled, unscaled;
  for (const int id : layers)
    (calibration.scales.contains(editor_.model.node(id).input(0)) ? scaled : unscaled).insert(id);
  onnx::edit::Model model = rewrite_.model;
  // Smoothing takes time in the engine, so an accurate model gets it only where it makes a layer INT8.
  const std::int64_t count =
      smooth_outliers(model, is_accurate ? unscaled : layers, rewrite_.fit_samples(), rewrite_.build());
  if (count == 0) return;
  const Editor editor(model, rewrite_.build());
  Calibration again = calibrate_edited(rewrite_, editor, {});
  const Trial smoothed = try_scales(editor, layers, again.scales);
  const bool does_more =
      smoothed.work > plain.work && smoothed.loss < std::max(kMostLossGrowth * loss_, kGoodLoss);
  const double wanted = is_accurate ? 0 : kMostLossLeft * loss_;
  // A layer that only now has a scale may be the one that does most harm, and is then spared later.
  const bool is_better =
      does_more || smoothed.loss < wanted ||
      (smoothed.loss > kRuinousLoss && try_scales(editor, scaled, again.scales).loss < wanted);
  const std::string facts = fmt::format(
      "evening out the channels of {} tensor(s) takes the error from {:.3g} to {:.3g} (measured), and the "
      "INT8 share of the work from {:.0f}% to {:.0f}%",
      count, plain.loss, smoothed.loss, 100 * plain.work, 100 * smoothed.work);
  rewrite_.report.decisions.push_back(is_better ? kSmoothing.applied(facts)
                                                : kSmoothing.declined(facts + ", so it is not done"));
  if (!is_better) return;
  rewrite_.report.counts["smoothed_tensors"] = static_cast<double>(count);
  rewrite_.model = std::move(model);
  editor_.refresh();
  calibration = std::move(again);
  loss_ = smoothed.loss;
}

void Refiner::spare_sensitive_layers(std::set<int>& layers, const TensorNumbers& scales) {
  if (loss_ <= kRuinousLoss || has_only_int8(rewrite_.build().target)) return;
  const auto fix = [](double error_of_all) {
    return fmt::format("with every layer quantized it is {:.2g}; --max-error sets another limit",
                       error_of_all);
  };
  loss_ = keep_within_limit(rewrite_, editor_, meter_, scales,
                            {eval::loss_of, kBearableLoss, kMostFloatWork, fix}, layers);
}

void Refiner::fit(onnx::edit::Model& quantized) {
  if (!std::isfinite(loss_) || loss_ <= kGoodLoss) return;
  std::vector<Decision>& decisions = rewrite_.report.decisions;
  if (meter_.other_samples().count < kFewestFittedSamples)
    return decisions.push_back(kFittedRounding.declined(
        fmt::format("the error is {:.3g} (measured), but there are too few samples to fit the weights to",
                    loss_),
        "give a few hundred"));
  const Stopwatch watch;
  onnx::edit::Model fitted = quantized;
  const std::int64_t count = fit_rounding(rewrite_.model, fitted, meter_.other_samples(), rewrite_.build());
  const double loss = loss_of(fitted);
  const std::string facts = fmt::format(
      "fitting the codes and biases of {} layer(s) took {:.1f} s, and takes the error from {:.3g} to {:.3g} "
      "(measured)",
      count, watch.ms() / 1000, loss_, loss);
  if (!(loss < kMostLossLeft * loss_))
    return decisions.push_back(kFittedRounding.declined(facts + ", so the nearest codes stay"));
  decisions.push_back(kFittedRounding.applied(facts));
  rewrite_.report.counts["fitted_layers"] = static_cast<double>(count);
  quantized = std::move(fitted);
  loss_ = loss;
}

}  // namespace pumice::qdq
