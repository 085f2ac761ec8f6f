#include "compress/calibration.h"

#include <cmath>

#include "api/compile.h"
#include "base/errors.h"
#include "base/source_files.h"
#include "base/text.h"
#include "compress/eval/error_meter.h"
#include "compress/histogram.h"
#include "compress/rewrite/codes.h"
#include "compress/rounding_noise.h"
#include "passes/precision/calibrated_scales.h"
#include "passes/precision/tensor_ranges.h"
#include "runtime/engine_state.h"

namespace pumice {
namespace {

const Rule kNoRange(
    "calibration-no-range",
    "A tensor that is always zero on the samples, or is ever infinite or NaN, gets no scale.");
const Rule kMethodChoice(
    "calibration-method",
    "Unless --method names one, the model is run in INT8 with the ranges of each method, "
    "and the method that moves its outputs least is taken.");

/// The methods differ by far more than this many samples leave in doubt, wherever the choice matters.
constexpr std::int64_t kMethodSamples = 16;

using Histograms = std::map<std::string, Histogram>;

TensorNumbers largest_magnitudes(ActivationRunner& runner, RoundingNoise* noise = nullptr) {
  TensorNumbers largest;
  runner.run("measuring ranges", [&](const std::string& name, const Tensor& values, std::int64_t weight) {
    largest[name] = std::max(largest[name], largest_magnitude(values.elements<float>()));
    if (noise != nullptr) noise->observe(name, values, weight);
  });
  return largest;
}

/// Takes out the tensors for which `is_unusable`, and names them.
void drop_ranges(TensorNumbers& ranges, bool (*is_unusable)(float), std::string_view what,
                 std::vector<Decision>& decisions) {
  std::vector<std::string> names;
  const auto count = std::erase_if(ranges, [&](const auto& entry) {
    if (is_unusable(entry.second) && names.size() < 5) names.push_back(in_quotes(entry.first));
    return is_unusable(entry.second);
  });
  if (count > 0)
    decisions.push_back(kNoRange.declined(
        fmt::format("{} tensor(s) that {} get no scale and stay in floating point: {}{}", count, what,
                    join(names, ", "), count > names.size() ? " and others" : ""),
        "if that is a surprise, check the samples and their preprocessing"));
}

Histograms filled_histograms(ActivationRunner& runner, const TensorNumbers& largest) {
  Histograms histograms;
  for (const auto& [name, range] : largest) histograms.emplace(name, range);
  runner.run("filling histograms", [&](const std::string& name, const Tensor& values, std::int64_t weight) {
    if (const auto histogram = histograms.find(name); histogram != histograms.end())
      histogram->second.add(values.elements<float>(), weight);
  });
  return histograms;
}

/// There are no histograms if only the largest magnitudes are needed.
TensorNumbers scales_by(const CalibrationOptions& options, TensorNumbers ranges,
                        const Histograms& histograms) {
  for (const auto& [name, histogram] : histograms) ranges[name] = histogram.range(options);
  for (auto& entry : ranges) entry.second /= 127;
  return ranges;
}

using Candidates = std::vector<std::pair<CalibrationMethod, TensorNumbers>>;

/// A method must not win by leaving more layers in floating point, so all are tried on the same tensors.
void choose_method(const ModelSource& model, const Samples& samples, const Candidates& candidates,
                   const TensorNumbers& usable, const BuildOptions& build, Calibration& result) {
  const EngineMaker make = [&](const BuildOptions& options) {
    return make_engine(compile(model.import(options), options), {.threads = options.threads});
  };
  const eval::ErrorMeter meter(make, model.batches, samples, kMethodSamples, build);
  std::vector<std::string> errors;
  double least = 0;
  for (const auto& [method, scales] : candidates) {
    TensorNumbers tried = scales;
    std::erase_if(tried, [&](const auto& entry) { return !usable.contains(entry.first); });
    const double loss = eval::loss_of(meter.measure(make, tried));
    if (errors.empty() || loss < least) {
      least = loss;
      result.method = method;
      result.scales = scales;
    }
    errors.push_back(fmt::format("{} {:.3g}", name_of(method), loss));
    if (build.progress) build.progress("trying methods", std::ssize(errors), std::ssize(candidates));
  }
  result.choice =
      kMethodChoice.applied(fmt::format("{} gives the least error on {} of the samples (measured): {}",
                                        name_of(result.method), meter.sample_count(), join(errors, ", ")));
}

}  // namespace

std::string_view name_of(CalibrationMethod method) {
  switch (method) {
    case CalibrationMethod::MinMax: return "minmax";
    case CalibrationMethod::Percentile: return "percentile";
    case CalibrationMethod::Mse: return "mse";
    case CalibrationMethod::Auto: return "auto";
    default: return "entropy";
  }
}

Calibration calibrate(const ModelSource& model, const Samples& samples, CalibrationOptions options,
                      const BuildOptions& build) {
  if (!(options.percentile > 0 && options.percentile <= 100))
    bad_input("percentile", fmt::format("the percentile is {}", options.percentile),
              "give one above 0 and up to 100, such as 99.99");
  // FP8 keeps as many digits of a small value as of a large one, so clipping gains nothing.
  if (options.method == CalibrationMethod::Auto && codes_for(build).is_float())
    options.method = CalibrationMethod::MinMax;
  ActivationRunner runner(model, samples, build);
  Calibration result{.method = options.method};
  RoundingNoise noise(runner.graph());
  TensorNumbers ranges = largest_magnitudes(runner, &noise);
  drop_ranges(
      ranges, [](float range) { return std::isinf(range); }, "hold infinities or NaNs", result.decisions);
  drop_ranges(
      ranges, [](float range) { return range < 1e-30f; }, "are always zero", result.decisions);
  if (ranges.empty())
    bad_input("data-no-range", "on these samples, no float tensor of the model is finite and other than zero",
              "check the samples and their preprocessing");

  const Histograms histograms =
      options.method == CalibrationMethod::MinMax ? Histograms() : filled_histograms(runner, ranges);
  const auto drop_unusable = [&](TensorNumbers& scales) {
    std::vector<Decision> decisions = drop_mixed_ranges(runner.graph(), scales);
    for (Decision& decision : noise.drop_noisy_scales(scales, build))
      decisions.push_back(std::move(decision));
    return decisions;
  };
  if (options.method == CalibrationMethod::Auto) {
    using enum CalibrationMethod;
    Candidates candidates;
    TensorNumbers usable;
    for (const CalibrationMethod method : {Entropy, MinMax, Percentile, Mse}) {
      candidates.emplace_back(method, scales_by({method, options.percentile}, ranges, histograms));
      TensorNumbers kept = candidates.back().second;
      drop_unusable(kept);
      usable.merge(kept);
    }
    choose_method(model, samples, candidates, usable, build, result);
  } else {
    result.scales = scales_by(options, ranges, histograms);
  }
  for (Decision& decision : drop_unusable(result.scales)) result.decisions.push_back(std::move(decision));
  for (const Decision& decision : result.decisions)
    if (build.notice) build.notice(fmt::format("{}; {}", decision.why, decision.fix));
  return result;
}

TensorNumbers measure_ranges(const ModelSource& model, const Samples& samples, const BuildOptions& build) {
  const ModelSource tapped{
      [&](const BuildOptions& options) { return with_inner_ranges(model.import(options)); }, model.batches};
  ActivationRunner runner(tapped, samples, build);
  return largest_magnitudes(runner);
}

ModelSource source_of(const onnx::ModelFile& model) {
  return {[&model](const BuildOptions& options) { return onnx::import_model(model, options); },
          fixed_batches(model)};
}

Calibration calibrate(const std::string& model_path, const Samples& samples,
                      const CalibrationOptions& options, const BuildOptions& build) {
  const SourceScope scope;
  const onnx::ModelFile model = onnx::read_model(model_path);
  Calibration calibration = calibrate(source_of(model), samples, options, build);
  calibration.sources = SourceScope::current();
  return calibration;
}

TensorNumbers measure_ranges(const std::string& model_path, const Samples& samples,
                             const BuildOptions& build) {
  const onnx::ModelFile model = onnx::read_model(model_path);
  return measure_ranges(source_of(model), samples, build);
}

}  // namespace pumice
