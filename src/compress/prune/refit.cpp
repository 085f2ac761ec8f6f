#include "compress/prune/refit.h"

#include <algorithm>

#include "compress/prune/fit.h"
#include "ir/decisions.h"

namespace pumice::pruning {
namespace {

const Rule kPruneRefit(
    "prune-refit",
    "With --data, each layer's remaining weights are refitted by least squares to what the "
    "original layer wrote.");

std::vector<std::pair<float, float>> weight_ranges(const WeightLayer& layer, std::int64_t group) {
  std::vector<std::pair<float, float>> ranges;
  if (!layer.grid) return ranges;
  const Grid& grid = *layer.grid;
  const auto range_at = [&](std::size_t i) {
    // Symmetric weights do without -128.
    const float least =
        grid.least_code + (grid.least_code < 0 && grid.zeros[i] == 0 && !grid.is_float ? 1 : 0);
    const float low = (least - grid.zeros[i]) * grid.scales[i],
                high = (grid.greatest_code - grid.zeros[i]) * grid.scales[i];
    return std::pair(std::min(low, high), std::max(low, high));
  };
  if (grid.scales.size() > 1 && grid.axis == layer.filter_axis) {
    for (const std::int64_t k : counting(layer.group_filters(), group * layer.group_filters()))
      ranges.push_back(range_at(k));
    return ranges;
  }
  std::pair<float, float> widest{0, 0};
  for (std::size_t i = 0; i < grid.scales.size(); ++i)
    widest = {std::min(widest.first, range_at(i).first), std::max(widest.second, range_at(i).second)};
  ranges.assign(layer.group_filters(), widest);
  return ranges;
}

LayerValues refit_layer(Network& network, const Recording& recording, const WeightLayer& layer,
                        const LayerCut& cut, const Series& input, const Target& target) {
  Products products(recording.running);
  const Matrix original = layer.matrix();
  Matrix weights(original.rows, original.columns);
  std::vector<float> bias;
  for (std::int64_t group = 0; group < layer.groups; ++group) {
    Ints channels = counting(layer.channels);
    if (!cut.reads.empty())
      std::erase_if(channels, [&](std::int64_t c) { return !cut.reads[group * layer.channels + c]; });
    const Ints rows = counting(layer.group_filters(), group * layer.group_filters()),
               columns = layer.columns_of(channels);
    const Fit fit =
        fit_weights(measure_moments(layer, recording, input, &target, group, channels, products),
                    original.picked(rows, columns),
                    {cut.two_of_four, layer.bias_site.has_value(), weight_ranges(layer, group)}, products);
    for (std::int64_t k = 0; k < fit.weights.rows; ++k)
      for (std::int64_t j = 0; j < fit.weights.columns; ++j) weights[rows[k]][columns[j]] = fit.weights[k][j];
    bias.insert(bias.end(), fit.bias.begin(), fit.bias.end());
  }
  return network.assign(layer, weights, bias);
}

/// For each tensor, the last of the layers that it depends on, and whether any of those is cut.
struct Ancestry {
  std::int64_t last_layer = -1;
  bool is_changed = false;
};

std::map<std::string, Ancestry> find_ancestries(const Network& network, const std::vector<LayerCut>& cuts) {
  std::map<std::string, Ancestry> ancestries;
  for (const OnnxNode* node : network.nodes) {
    Ancestry own;
    for (const std::vector<std::string>* reads : {&node->inputs, &node->outer_reads})
      for (const std::string& tensor : *reads)
        own = {std::max(own.last_layer, ancestries[tensor].last_layer),
               own.is_changed || ancestries[tensor].is_changed};
    if (const WeightLayer* layer = network.layer_of(*node)) {
      own.last_layer = layer - network.layers.data();
      own.is_changed =
          own.is_changed || cuts[own.last_layer].two_of_four || !cuts[own.last_layer].reads.empty();
    }
    for (const std::string& output : node->outputs)
      if (!output.empty()) ancestries[output] = own;
  }
  return ancestries;
}

}  // namespace

LayerValues cut_by_magnitude(Network& network, const WeightLayer& layer, const LayerCut& cut) {
  Matrix weights = layer.matrix();
  if (cut.two_of_four) keep_two_of_four(weights.values);
  if (!cut.reads.empty())
    for (std::int64_t k = 0; k < weights.rows; ++k)
      for (std::int64_t j = 0; j < weights.columns; ++j)
        if (!cut.reads[k / layer.group_filters() * layer.channels + j % layer.channels]) weights[k][j] = 0;
  return network.assign(layer, weights);
}

void cut_and_refit(Network& network, const Recording& recording, const std::vector<LayerCut>& cuts,
                   const Progress& progress, RewriteReport& report) {
  const std::map<std::string, Ancestry> ancestries = find_ancestries(network, cuts);
  Replay original(recording, layer_results(network)), pruned(recording, layer_results(network));
  report.fit_samples = recording.sample_count;
  double& refitted = report.counts["refitted_layers"];
  for (std::int64_t i = 0; i < std::ssize(cuts); ++i) {
    if (progress) progress("refitting layers", i, std::ssize(cuts));
    const WeightLayer& layer = network.layers[i];
    if (!ancestries.at(layer.output).is_changed || layer.skipped || cuts[i].is_frozen || layer.is_depthwise())
      continue;
    if (!layer.why_not_fitted.empty()) {
      if (!cuts[i].two_of_four && cuts[i].reads.empty()) continue;
      report.nodes.push_back({layer.node->name, kPruneRefit.declined("it is pruned but not refitted, since " +
                                                                     layer.why_not_fitted)});
      pruned.replace(layer, cut_by_magnitude(network, layer, cuts[i]));
      continue;
    }
    // Of two layers that meet in an add, the later makes up for both.
    const bool mends_shortcut = !layer.shortcut.empty() && ancestries.at(layer.shortcut).is_changed &&
                                ancestries.at(layer.shortcut).last_layer < i;
    std::vector<std::string> wanted{layer.output}, read{layer.input()};
    if (mends_shortcut) {
      wanted.push_back(layer.shortcut);
      read.push_back(layer.shortcut);
    }
    const bool has_gate = cuts[i].two_of_four && layer.bias_site && !layer.gate.empty() &&
                          (layer.shortcut.empty() || ancestries.at(layer.shortcut).last_layer < i);
    if (has_gate) wanted.push_back(layer.gate);
    std::vector<Series> before = original.values(wanted), now = pruned.values(read);
    now.resize(2);
    const Target target{std::move(before[0]), mends_shortcut ? std::move(before[1]) : Series(),
                        std::move(now[1]), has_gate ? std::move(before[mends_shortcut ? 2 : 1]) : Series()};
    pruned.replace(layer, refit_layer(network, recording, layer, cuts[i], now[0], target));
    ++refitted;
  }
  if (progress) progress("refitting layers", std::ssize(cuts), std::ssize(cuts));
}

}  // namespace pumice::pruning
