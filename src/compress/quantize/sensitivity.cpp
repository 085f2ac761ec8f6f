#include "compress/quantize/sensitivity.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace pumice::qdq {
namespace {

const Rule kSensitiveLayer(
    "quantize-sensitive",
    "Under --max-error, or where 8 bits would be off by more than 15%, each layer is quantized alone to see "
    "how far it moves the outputs. Those that move them most for their work stay in floating point.");

/// Layers are ranked on the first of these, and the whole model is judged on them all.
constexpr std::int64_t kMostJudgedSamples = 64, kMostRankedSamples = 8;
/// Other samples give a somewhat different error, so it aims this far inside the limit.
constexpr double kAimedShare = 0.9;

struct RankedLayer {
  int id = 0;
  /// With only this layer quantized.
  double error = 0;
  /// Its share of the products' work.
  double work = 0;
};

}  // namespace

double keep_within_limit(Rewrite& rewrite, const Editor& editor, const eval::ErrorMeter& meter,
                         const TensorNumbers& scales, const ErrorLimit& limit, std::set<int>& layers) {
  const BuildOptions& build = rewrite.build();
  const Codes codes = codes_for(rewrite.after);
  const auto error_of = [&](const std::set<int>& quantized, std::int64_t samples) {
    const Placement placement = place_qdq(editor, quantized, scales, rewrite.after);
    return limit.error_of(meter.measure(maker_of(with_qdq(editor, placement, false).to_file()), {}, samples));
  };
  const double error_of_all = error_of(layers, kMostJudgedSamples);
  if (error_of_all <= limit.aim) return error_of_all;

  std::vector<RankedLayer> ranked;
  for (const int id : layers) {
    ranked.push_back({id, error_of({id}, kMostRankedSamples), work_share(editor, {id})});
    if (build.progress) build.progress("ranking layers", std::ssize(ranked), std::ssize(layers));
  }
  // Squared errors add up. Even a small layer in floating point costs the conversions around it.
  const double fixed_cost = 1 / static_cast<double>(ranked.size());
  std::ranges::stable_sort(ranked, {}, [&](const RankedLayer& layer) {
    return layer.error * layer.error / (layer.work + fixed_cost);
  });
  const auto least_sensitive = [&](std::size_t count) {
    std::set<int> ids;
    for (std::size_t i = 0; i < count; ++i) ids.insert(ranked[i].id);
    return ids;
  };
  // Quantizing `enough` layers is known to keep the limit or to be the fewest allowed, and `too_many` to
  // break the limit.
  std::size_t enough = ranked.size(), too_many = ranked.size();
  double spare_work = limit.most_float_work * work_share(editor, layers) + 1e-9;
  while (enough > 0 && ranked[enough - 1].work <= spare_work) spare_work -= ranked[--enough].work;
  const auto steps = static_cast<std::int64_t>(std::ceil(std::log2(too_many)));
  for (std::int64_t step = 1; too_many - enough > 1; ++step) {
    const std::size_t middle = (enough + too_many) / 2;
    (error_of(least_sensitive(middle), kMostJudgedSamples) <= limit.aim ? enough : too_many) = middle;
    if (build.progress) build.progress("choosing layers", too_many - enough > 1 ? step : steps, steps);
  }
  layers = least_sensitive(enough);
  for (std::size_t i = ranked.size(); i-- > enough;)
    rewrite.report.nodes.push_back(
        {editor.model.node(ranked[i].id).name,
         kSensitiveLayer.declined(
             fmt::format("in {} it alone gives an error of {:.3g} (measured)", codes.name, ranked[i].error),
             limit.fix(error_of_all))});
  return error_of(layers, kMostJudgedSamples);
}

void keep_within_error(Rewrite& rewrite, const Editor& editor, const TensorNumbers& scales, double max_error,
                       std::set<int>& layers) {
  const eval::ErrorMeter meter(maker_of(rewrite.original()), fixed_batches(rewrite.original()),
                               rewrite.fit_samples(), kMostJudgedSamples, rewrite.build());
  const auto fix = [](double error_of_all) {
    return fmt::format("a --max-error of {:.2g} would quantize every layer",
                       1.05 * error_of_all / kAimedShare);
  };
  rewrite.report.counts["fitted_error"] = keep_within_limit(
      rewrite, editor, meter, scales, {eval::worst_error, kAimedShare * max_error, 1, fix}, layers);
}

}  // namespace pumice::qdq
