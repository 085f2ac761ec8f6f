#include "compress/prune/ranking.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compress/prune/fit.h"

namespace pumice::pruning {
namespace {

/// Atoms go this share at a time. Fewer at once would see more of how they stand in for each other.
constexpr std::int64_t kRoundsPerHalving = 24;

/// What one group of a layer would lose with each atom of a class, if its other weights were refitted. This
/// is the Optimal Brain Surgeon (Hassibi and Stork, 1993), a block of inputs at a time.
class Surgeon {
 public:
  /// Both have `width` columns for each atom in turn. `inverse` is part of that of the inputs' covariances.
  Surgeon(Matrix inverse, Matrix weights, std::int64_t width)
      : inverse_(std::move(inverse)), weights_(std::move(weights)), width_(width) {}

  void add_costs(std::vector<double>& costs) const {
    for (std::int64_t atom = 0; atom < std::ssize(costs); ++atom) {
      const std::int64_t first = atom * width_;
      if (width_ == 1) {
        double squares = 0;
        for (std::int64_t k = 0; k < weights_.rows; ++k) squares += weights_[k][first] * weights_[k][first];
        costs[atom] += squares / std::max(inverse_[first][first], 1e-6f);
        continue;
      }
      const Matrix own = weights_.block(0, first, weights_.rows, width_);
      const Matrix solved = divided(own, inverse_.block(first, first, width_, width_));
      costs[atom] += std::inner_product(own.values.begin(), own.values.end(), solved.values.begin(), 0.0);
    }
  }

  void remove(const Ints& going, const Ints& staying, Products& products) {
    const Ints gone = columns_of(going), kept = columns_of(staying), rows = counting(weights_.rows);
    const Matrix across = inverse_.picked(kept, gone), shares = divided(across, inverse_.picked(gone, gone));
    const Matrix lost = weights_.picked(rows, gone);
    weights_ = weights_.picked(rows, kept);
    weights_.add(products.multiply(lost, transpose(shares)), -1);
    inverse_ = inverse_.picked(kept, kept);
    inverse_.add(products.multiply(across, transpose(shares)), -1);
  }

 private:
  Ints columns_of(const Ints& atoms) const {
    Ints columns;
    for (const std::int64_t atom : atoms)
      for (std::int64_t i = 0; i < width_; ++i) columns.push_back(atom * width_ + i);
    return columns;
  }

  Matrix inverse_, weights_;
  std::int64_t width_;
};

/// What is known of a class while the layers that read it are measured.
struct ClassCosts {
  std::size_t family = 0;
  Atoms atoms;
  /// Of the readers that are not refitted.
  std::vector<double> fixed;
  std::vector<Surgeon> surgeons;
  std::size_t last_reader = 0;
};

void rank_class(ClassCosts& state, std::int64_t count, const BuildOptions& running, Ranking& ranking) {
  Atoms& order = ranking.orders.emplace_back();
  double loss = 0;
  while (std::ssize(order) < count) {
    std::vector<double> costs = state.fixed;
    for (const Surgeon& surgeon : state.surgeons) surgeon.add_costs(costs);
    Ints going = counting(std::ssize(costs));
    std::stable_sort(going.begin(), going.end(),
                     [&](std::int64_t a, std::int64_t b) { return costs[a] < costs[b]; });
    const std::int64_t left = count - std::ssize(order);
    const std::int64_t now =
        state.surgeons.empty() ? left : std::min(left, ceil_div(std::ssize(costs), 2 * kRoundsPerHalving));
    Ints staying(going.begin() + now, going.end());
    going.resize(now);
    for (const std::int64_t i : going) {
      order.push_back(state.atoms[i]);
      ranking.losses[order.size()] += loss += costs[i];
    }
    if (now == left) break;

    std::sort(staying.begin(), staying.end());
    Products products(running);
    for (Surgeon& surgeon : state.surgeons) surgeon.remove(going, staying, products);
    for (std::size_t i = 0; i < staying.size(); ++i) {
      state.atoms[i] = state.atoms[staying[i]];
      state.fixed[i] = state.fixed[staying[i]];
    }
    state.atoms.resize(staying.size());
    state.fixed.resize(staying.size());
  }
  state.surgeons.clear();
}

class Ranker {
 public:
  Ranker(const Network& network, const ChannelMap& map, const Ints& counts)
      : map_(map), places_(map.atom_of.size()) {
    for (std::size_t family = 0; family < counts.size(); ++family) {
      if (counts[family] == 0) continue;
      for (const Atoms& atoms : map.families[family].classes) {
        for (std::size_t i = 0; i < atoms.size(); ++i) places_[atoms[i]] = Place{classes.size(), i};
        classes.push_back({family, atoms, std::vector<double>(atoms.size())});
      }
    }
    for (std::size_t i = 0; i < network.layers.size(); ++i)
      if (const Track* in = map.read_by(network.layers[i]))
        for (const int atom : in->atoms)
          if (places_[atom]) classes[places_[atom]->owner].last_reader = i;
  }

  bool concerns(const WeightLayer& layer) const {
    const Track* in = map_.read_by(layer);
    return in != nullptr && std::any_of(in->atoms.begin(), in->atoms.end(),
                                        [&](int atom) { return places_[atom].has_value(); });
  }

  void add_magnitudes(const WeightLayer& layer) {
    const Track& in = *map_.read_by(layer);
    std::vector<float> energies = layer.channel_energies();
    for (std::size_t c = 0; c < energies.size(); ++c) energies[c] *= in.spreads[c] * in.spreads[c];
    const double total = std::accumulate(energies.begin(), energies.end(), 1e-30);
    for (std::size_t c = 0; c < energies.size(); ++c)
      if (const std::optional<Place>& place = places_[in.atoms[c]])
        classes[place->owner].fixed[place->index] += energies[c] / total;
  }

  void add_surgeons(const WeightLayer& layer, const Recording& recording, const Series& input) {
    Products products(recording.running);
    const Matrix original = layer.matrix();
    for (std::int64_t group = 0; group < layer.groups; ++group) {
      Moments moments =
          measure_moments(layer, recording, input, nullptr, group, counting(layer.channels), products);
      const ScaledInputs inputs(std::move(moments.inputs), moments.positions);
      const std::int64_t filters = layer.group_filters();
      Matrix weights = inputs.scaled(original.block(group * filters, 0, filters, original.columns));
      for (std::int64_t k = 0; k < filters; ++k)
        for (std::int64_t j = 0; j < weights.columns; ++j) weights[k][j] *= layer.gains[group * filters + k];
      const Matrix spread = products.multiply(weights, inputs.covariances);
      const double variance =
          std::inner_product(spread.values.begin(), spread.values.end(), weights.values.begin(), 1e-30);
      for (float& weight : weights.values)
        weight /= static_cast<float>(std::sqrt(variance * static_cast<double>(layer.groups)));

      const Matrix inverse = products.inverse(inputs.covariances);
      for (const auto& [owner, by_atom] : channels_by_class(layer, group)) {
        Ints columns;
        for (const Ints& channels : by_atom)
          for (const std::int64_t column : layer.columns_of(channels)) columns.push_back(column);
        classes[owner].surgeons.emplace_back(inverse.picked(columns, columns),
                                             weights.picked(counting(filters), columns),
                                             std::ssize(columns) / std::ssize(by_atom));
      }
    }
  }

  std::vector<ClassCosts> classes;

 private:
  struct Place {
    std::size_t owner, index;
  };

  /// For each class that the group reads, the channels of each atom.
  std::map<std::size_t, std::vector<Ints>> channels_by_class(const WeightLayer& layer,
                                                             std::int64_t group) const {
    std::map<std::size_t, std::vector<Ints>> found;
    for (std::int64_t c = 0; c < layer.channels; ++c)
      if (const std::optional<Place>& place = places_[map_.read_by(layer)->atoms[group * layer.channels + c]])
        found.try_emplace(place->owner, classes[place->owner].atoms.size())
            .first->second[place->index]
            .push_back(c);
    return found;
  }

  const ChannelMap& map_;
  /// By atom.
  std::vector<std::optional<Place>> places_;
};

}  // namespace

std::vector<Ranking> rank_channels(const Network& network, const ChannelMap& map, const Ints& counts,
                                   const Recording* recording, const Progress& progress) {
  std::vector<Ranking> rankings;
  for (const std::int64_t count : counts) rankings.push_back({.losses = std::vector<double>(count + 1)});
  Ranker ranker(network, map, counts);
  std::optional<Replay> replay;
  if (recording != nullptr) replay.emplace(*recording, layer_results(network));
  for (std::size_t i = 0; i < network.layers.size(); ++i) {
    const WeightLayer& layer = network.layers[i];
    if (ranker.concerns(layer)) {
      if (replay && layer.why_not_fitted.empty()) {
        ranker.add_surgeons(layer, *recording, replay->values({layer.input()})[0]);
      } else {
        ranker.add_magnitudes(layer);
      }
    }
    for (ClassCosts& state : ranker.classes)
      if (state.last_reader == i)
        rank_class(state, counts[state.family], replay ? recording->running : BuildOptions(),
                   rankings[state.family]);
    if (progress) progress("ranking channels", static_cast<std::int64_t>(i) + 1, std::ssize(network.layers));
  }
  return rankings;
}

}  // namespace pumice::pruning
