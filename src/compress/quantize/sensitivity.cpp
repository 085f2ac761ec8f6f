#include "compress/quantize/sensitivity.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "compress/rewrite/run_samples.h"

namespace pumice::qdq {
namespace {

const Rule kSensitiveLayer("quantize-sensitive",
                           "Under --max-error, each layer is quantized alone to see how far it moves the "
                           "outputs. Those that move them "
                           "most stay in floating point, as few as bring the whole model within the limit.");

/// Layers are ranked on the first of these, and the whole model is judged on them all.
constexpr std::int64_t kMostJudgedSamples = 64, kMostRankedSamples = 8;
constexpr std::size_t kMostReferenceBytes = std::size_t{1} << 29;
/// Other samples give a somewhat different error, so it aims this far inside the limit.
constexpr double kAimedShare = 0.9;

class ErrorMeter {
 public:
  ErrorMeter(const Rewrite& rewrite, const Editor& editor, const TensorNumbers& scales)
      : editor_(editor), scales_(scales), build_(rewrite.build()) {
    ModelRunner runner(rewrite.original(), build_);
    std::size_t bytes = 0;
    for_each_batch(rewrite.original(), spread_samples(rewrite.fit_samples(), kMostJudgedSamples),
                   [&](const SampleBatch& batch) {
                     if (bytes > kMostReferenceBytes) return;
                     runs_.emplace_back(batch, runner.run(batch));
                     for (const auto& input : batch.inputs) bytes += input.second.bytes().size();
                     for (const Tensor& output : runs_.back().second) bytes += output.bytes().size();
                   });
  }

  /// With only those layers quantized, on about that many samples.
  double error_of(const std::set<int>& layers, std::int64_t samples) const {
    ModelRunner runner(with_qdq(editor_, place_qdq(editor_, layers, scales_), false).to_file(), build_);
    const std::size_t stride = std::max<std::int64_t>(std::ssize(runs_) * runs_[0].first.count / samples, 1);
    ErrorSums sums;
    for (std::size_t i = 0; i < runs_.size(); i += stride)
      sums.add(runs_[i].second, runner.run(runs_[i].first));
    return sums.worst();
  }

 private:
  const Editor& editor_;
  const TensorNumbers& scales_;
  const BuildOptions& build_;
  std::vector<std::pair<SampleBatch, std::vector<Tensor>>> runs_;
};

}  // namespace

void keep_within_error(Rewrite& rewrite, const Editor& editor, const TensorNumbers& scales, double max_error,
                       std::set<int>& layers) {
  const auto progress = [&](std::string_view stage, std::int64_t done, std::int64_t total) {
    if (rewrite.build().progress) rewrite.build().progress(stage, done, total);
  };
  const ErrorMeter meter(rewrite, editor, scales);
  const double aim = kAimedShare * max_error, error_of_all = meter.error_of(layers, kMostJudgedSamples);
  rewrite.report.counts["fitted_error"] = error_of_all;
  if (error_of_all <= aim) return;

  std::vector<std::pair<double, int>> ranked;
  for (const int id : layers) {
    ranked.emplace_back(meter.error_of({id}, kMostRankedSamples), id);
    progress("ranking layers", std::ssize(ranked), std::ssize(layers));
  }
  std::sort(ranked.begin(), ranked.end());
  const auto least_sensitive = [&](std::size_t count) {
    std::set<int> ids;
    for (std::size_t i = 0; i < count; ++i) ids.insert(ranked[i].second);
    return ids;
  };
  // Quantizing `enough` layers is known to keep the limit, and `too_many` to break it.
  std::size_t enough = 0, too_many = ranked.size();
  const auto steps = static_cast<std::int64_t>(std::ceil(std::log2(too_many)));
  double fitted_error = 0;
  for (std::int64_t step = 1; too_many - enough > 1; ++step) {
    const std::size_t middle = (enough + too_many) / 2;
    const double error = meter.error_of(least_sensitive(middle), kMostJudgedSamples);
    if (error <= aim) fitted_error = error;
    (error <= aim ? enough : too_many) = middle;
    progress("choosing layers", too_many - enough > 1 ? step : steps, steps);
  }
  layers = least_sensitive(enough);
  rewrite.report.counts["fitted_error"] = fitted_error;
  for (std::size_t i = ranked.size(); i-- > enough;)
    rewrite.report.nodes.push_back(
        {editor.model.node(ranked[i].second).name,
         kSensitiveLayer.declined(
             fmt::format("in INT8 it alone gives an error of {:.3g} (measured)", ranked[i].first),
             fmt::format("a --max-error of {:.2g} would put every layer in INT8",
                         1.05 * error_of_all / kAimedShare))});
}

}  // namespace pumice::qdq
