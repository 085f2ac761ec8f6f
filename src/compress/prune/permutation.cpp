#include "compress/prune/permutation.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

namespace pumice::pruning {
namespace {

/// Comparisons of two weights, for one class.
constexpr double kSearchBudget = 1e9;
/// A swap is tried about this often, if the budget allows.
constexpr double kSweeps = 6;

/// The saliencies of one group of a layer: a row for each channel, with a value for each filter and tap.
///
/// Of a run of four, the two largest stay. So a place in it keeps max(its own, the middle one of the other
/// three), beside their largest, and what a channel would keep in another's place is one pass over two rows.
class Saliencies {
 public:
  explicit Saliencies(Matrix rows)
      : rows_(std::move(rows)), middles_(rows_.rows, rows_.columns), kept_(rows_.rows) {
    for (std::int64_t first = 0; first < rows_.rows; first += 4) update_run(first);
  }

  std::int64_t length() const { return rows_.columns; }

  double swap_gain(std::int64_t a, std::int64_t b) const {
    if (a / 4 == b / 4) return 0;
    return (static_cast<double>(kept_at(a, b)) - kept_[a]) + (static_cast<double>(kept_at(b, a)) - kept_[b]);
  }

  void swap(std::int64_t a, std::int64_t b) {
    std::swap_ranges(rows_[a], rows_[a] + length(), rows_[b]);
    update_run(a / 4 * 4);
    update_run(b / 4 * 4);
  }

  double loss() const {
    double lost = 0;
    for (std::int64_t place = 0; place < rows_.rows; ++place)
      for (std::int64_t i = 0; i < length(); ++i)
        lost += rows_[place][i] <= middles_[place][i] ? rows_[place][i] : 0;
    return lost;
  }

 private:
  float kept_at(std::int64_t place, std::int64_t channel) const {
    return sum_of_larger(rows_[channel], middles_[place], length());
  }

  void update_run(std::int64_t first) {
    for (std::int64_t place = 0; place < 4; ++place) {
      middle_of_three(rows_[first + (place + 1) % 4], rows_[first + (place + 2) % 4],
                      rows_[first + (place + 3) % 4], middles_[first + place], length());
      kept_[first + place] = kept_at(first + place, first + place);
    }
  }

  Matrix rows_, middles_;
  std::vector<float> kept_;
};

/// A weight's saliency is the variance that it gives its layer's output, as a share of all of theirs.
std::vector<Saliencies> layer_saliencies(const WeightLayer& layer, const std::vector<float>& variances) {
  const Matrix weights = layer.matrix();
  const std::vector<float> energies = layer.channel_energies();
  const double total = std::inner_product(energies.begin(), energies.end(), variances.begin(), 1e-30);
  std::vector<Saliencies> groups;
  for (std::int64_t group = 0; group < layer.groups; ++group) {
    Matrix rows(layer.group_filters() * layer.taps, layer.channels);
    for (std::int64_t i = 0; i < rows.rows; ++i) {
      const std::int64_t filter = group * layer.group_filters() + i / layer.taps;
      for (std::int64_t c = 0; c < layer.channels; ++c) {
        const float weight = weights[filter][i % layer.taps * layer.channels + c] * layer.gains[filter];
        rows[i][c] = static_cast<float>(weight * weight * variances[group * layer.channels + c] / total);
      }
    }
    groups.emplace_back(rows.transposed());
  }
  return groups;
}

/// One reading of each atom of a class, by one group of a layer.
struct Reader {
  Saliencies* saliencies;
  /// Of each atom.
  Ints places;
};

/// Tries swaps at random, and keeps those that help.
void search_class(const Atoms& atoms, const std::vector<Reader>& readers, Atoms& source) {
  constexpr double kLeastGain = 1e-8;
  double length = 0;
  for (const Reader& reader : readers) length += static_cast<double>(reader.saliencies->length());
  const auto count = static_cast<double>(atoms.size());
  const auto trials =
      static_cast<std::int64_t>(std::min(kSweeps * count * count / 2, kSearchBudget / (2 * length + 200)));
  std::mt19937_64 random(atoms[0]);
  for (std::int64_t trial = 0; trial < trials; ++trial) {
    const std::size_t a = random() % atoms.size(), b = random() % atoms.size();
    double gain = 0;
    for (const Reader& reader : readers)
      gain += reader.saliencies->swap_gain(reader.places[a], reader.places[b]);
    if (gain <= kLeastGain) continue;
    for (const Reader& reader : readers) reader.saliencies->swap(reader.places[a], reader.places[b]);
    std::swap(source[atoms[a]], source[atoms[b]]);
  }
}

struct ReadGroup {
  Saliencies saliencies;
  /// By atom.
  std::map<int, Ints> places;
};

}  // namespace

Permutation find_permutation(const Network& network, const ChannelMap& map,
                             const std::vector<bool>& is_pruned,
                             const std::vector<ChannelStatistics>& statistics, const Progress& progress) {
  Permutation result{Atoms(map.atom_of.size())};
  std::iota(result.source.begin(), result.source.end(), 0);
  std::vector<ReadGroup> groups;
  // These have the pattern, which a new order would break.
  std::set<int> settled;
  double layers = 0;
  for (std::size_t i = 0; i < network.layers.size(); ++i) {
    const WeightLayer& layer = network.layers[i];
    const Track* in = map.read_by(layer);
    if (in == nullptr) continue;
    if (!is_pruned[i]) {
      if (layer.is_two_of_four()) settled.insert(in->atoms.begin(), in->atoms.end());
      continue;
    }
    ++layers;
    std::int64_t channel = 0;
    for (Saliencies& saliencies : layer_saliencies(
             layer, statistics.empty() ? std::vector<float>(in->atoms.size(), 1) : statistics[i].variances)) {
      ReadGroup& group = groups.emplace_back(ReadGroup{std::move(saliencies)});
      for (std::int64_t place = 0; place < layer.channels; ++place)
        group.places[in->atoms[channel++]].push_back(place);
    }
  }
  const auto loss = [&] {
    double sum = 0;
    for (const ReadGroup& group : groups) sum += group.saliencies.loss();
    return sum / std::max(layers, 1.0);
  };

  result.loss_before = loss();
  std::int64_t done = 0;
  for (const Family& family : map.families) {
    for (const Atoms& atoms : family.classes) {
      if (family.order_obstacle || settled.contains(atoms[0])) continue;
      std::vector<Reader> readers;
      for (ReadGroup& group : groups) {
        if (!group.places.contains(atoms[0])) continue;
        // After a flatten a channel fills runs of its own, wherever it lies.
        const Ints& first = group.places.at(atoms[0]);
        if (first.size() > 1 && first[1] - first[0] < 4) continue;
        for (std::size_t occurrence = 0; occurrence < first.size(); ++occurrence) {
          Reader& reader = readers.emplace_back(Reader{&group.saliencies});
          for (const int atom : atoms) reader.places.push_back(group.places.at(atom).at(occurrence));
        }
      }
      if (!readers.empty()) search_class(atoms, readers, result.source);
    }
    if (progress) progress("permuting channels", ++done, std::ssize(map.families));
  }
  result.loss_after = loss();
  return result;
}

}  // namespace pumice::pruning
