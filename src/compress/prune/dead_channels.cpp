#include "compress/prune/dead_channels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compress/prune/moments.h"
#include "compress/prune/widths.h"
#include "io/seeded_input.h"

namespace pumice::pruning {
namespace {

/// A dead channel adds at most this share of what a typical channel adds to each layer that reads it.
constexpr double kDeadShare = 1e-3;
constexpr std::int64_t kProbeSamples = 4, kMostCheckedSamples = 32;

Samples probe_samples(const Network& network, const BuildOptions& build) {
  std::vector<onnx::DeclaredInput> inputs = onnx::declared_inputs(network.model.to_file());
  std::erase_if(inputs, [&](const onnx::DeclaredInput& input) { return build.values.contains(input.name); });
  for (onnx::DeclaredInput& input : inputs) input.shape = network.tensors.shape(input.name);
  const bool is_batch = !inputs.empty() && inputs[0].shape.size() > 1 && inputs[0].shape[0] >= kProbeSamples;
  return {is_batch ? 1 : kProbeSamples, [inputs](std::int64_t index) {
            NamedTensors sample;
            // The first seeds are those that the result is tested on.
            for (const onnx::DeclaredInput& input : inputs)
              sample[input.name] =
                  io::seeded_input(input.type, input.shape, (1000 + index) * inputs.size() + sample.size());
            return sample;
          }};
}

/// Whether a constant channel adds the same to every position, and a bias can take that over.
bool can_fold_constants(const WeightLayer& layer) { return !layer.is_padded && layer.bias_site; }

/// For each atom, its largest share of any reader's output, squared and relative to a typical channel's.
std::vector<double> atom_effects(const Network& network, const ChannelMap& map,
                                 const std::vector<ChannelStatistics>& statistics) {
  std::vector<double> effects(map.atom_of.size());
  for (std::size_t i = 0; i < network.layers.size(); ++i) {
    const WeightLayer& layer = network.layers[i];
    const Track* in = map.read_by(layer);
    if (in == nullptr) continue;
    const std::vector<float> energies = layer.channel_energies();
    std::vector<double> expected, measured;
    for (std::size_t c = 0; c < energies.size(); ++c) {
      const double mean = can_fold_constants(layer) ? 0 : statistics[i].means[c];
      expected.push_back(static_cast<double>(energies[c]) * in->spreads[c] * in->spreads[c]);
      measured.push_back(energies[c] * (statistics[i].variances[c] + mean * mean));
    }
    for (const std::vector<double>* shares : {&expected, &measured}) {
      const double typical =
          std::accumulate(shares->begin(), shares->end(), 1e-300) / static_cast<double>(shares->size());
      for (std::size_t c = 0; c < shares->size(); ++c)
        effects[in->atoms[c]] = std::max(effects[in->atoms[c]], (*shares)[c] / typical);
    }
  }
  return effects;
}

void fold_means(Network& network, const WeightLayer& layer, const Track& in, const std::vector<bool>& stays,
                const std::vector<float>& means) {
  const Matrix weights = layer.matrix();
  std::vector<float> bias = to_floats(layer.bias);
  const std::vector<float> before = bias;
  for (std::int64_t k = 0; k < layer.filters; ++k) {
    for (std::int64_t j = 0; j < weights.columns; ++j) {
      const std::int64_t channel = k / layer.group_filters() * layer.channels + j % layer.channels;
      if (!stays[in.atoms[channel]]) bias[k] += weights[k][j] * means[channel];
    }
  }
  if (bias != before) network.assign(layer, weights, bias);
}

}  // namespace

std::vector<bool> fold_dead_channels(Network& network, const ChannelMap& map, std::int64_t align,
                                     const Samples& samples, const BuildOptions& build) {
  const Recording recording(network.model, samples.count > 0 ? samples : probe_samples(network, build),
                            kMostCheckedSamples, build);
  const std::vector<ChannelStatistics> statistics = measure_channels(network, recording, build.progress);
  const std::vector<double> effects = atom_effects(network, map, statistics);

  std::vector<Ranking> rankings(map.families.size());
  Ints counts;
  for (const Family& family : map.families) {
    std::int64_t alive = 1;
    for (Atoms order : family.classes) {
      std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return effects[a] < effects[b]; });
      alive = std::max(alive, std::count_if(order.begin(), order.end(), [&](int atom) {
                         return effects[atom] > kDeadShare * kDeadShare;
                       }));
      rankings[counts.size()].orders.push_back(std::move(order));
    }
    const Ints aligned = aligned_counts(family, align);
    const auto enough = std::lower_bound(aligned.begin(), aligned.end(), alive);
    counts.push_back(enough == aligned.end() ? family.size() : *enough);
  }
  std::vector<bool> stays = atoms_that_stay(map, rankings, counts);
  for (std::size_t i = 0; i < network.layers.size(); ++i)
    if (const Track* in = map.read_by(network.layers[i]);
        in != nullptr && can_fold_constants(network.layers[i]))
      fold_means(network, network.layers[i], *in, stays, statistics[i].means);
  return stays;
}

}  // namespace pumice::pruning
