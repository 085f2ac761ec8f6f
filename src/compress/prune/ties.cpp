#include "compress/prune/ties.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "ir/decisions.h"

namespace pumice::pruning {
namespace {

const Rule kPruneInterleaved(
    "prune-channels-interleaved",
    "Channels of one layer that a reshape ties to each other can be removed together, but keep their order.");

void find_multiplicities(const Network& network, ChannelMap& map) {
  for (Family& family : map.families) family.multiplicity = 0;
  for (const WeightLayer& layer : network.layers) {
    for (const std::string& tensor : {layer.input(), layer.node->output()}) {
      const auto track = map.tracks.find(tensor);
      if (track == map.tracks.end()) continue;
      std::map<int, std::int64_t> counts;
      for (const int atom : track->second.atoms) ++counts[map.family_of[atom]];
      for (const auto& [index, count] : counts) {
        Family& family = map.families[index];
        family.multiplicity = std::gcd(family.multiplicity, count / family.size());
      }
    }
  }
  for (Family& family : map.families) family.multiplicity = std::max<std::int64_t>(family.multiplicity, 1);
}

}  // namespace

Atoms Ties::add_channels(const OnnxNode& source, std::int64_t count) {
  Atoms channels(count);
  for (int& channel : channels) channel = tied_.add();
  sources_.emplace_back(&source, channels);
  return channels;
}

int Ties::root(int channel) { return tied_.root(channel); }

bool Ties::tie(const Atoms& a, const Atoms& b) {
  bool changed = false;
  for (std::size_t i = 0; i < a.size(); ++i) changed = tied_.unite(a[i], b[i]) || changed;
  return changed;
}

bool Ties::are_tied(const Atoms& a, const Atoms& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [&](int x, int y) { return root(x) == root(y); });
}

void Ties::hold(const Atoms& channels, Hold strength, Decision why) {
  held_.push_back({channels, strength, std::move(why)});
}

void Ties::balance(const Atoms& channels, std::int64_t groups) {
  if (groups > 1) balanced_.emplace_back(channels, groups);
}

void Ties::note_selection(const Atoms& channels, const Ints& positions) {
  selections_.emplace_back(channels, positions);
}

std::vector<int> Ties::classify(const ChannelMap& map) {
  // Each place where an atom lies leaves a mark on it.
  std::vector<std::vector<std::pair<int, std::int64_t>>> marks(tied_.size());
  int place = 0;
  const auto mark = [&](const Atoms& channels, std::int64_t groups) {
    for (std::int64_t i = 0; i < std::ssize(channels); ++i)
      marks[root(channels[i])].emplace_back(place, i * groups / std::ssize(channels));
    ++place;
  };
  for (const auto& entry : map.tracks) mark(entry.second.atoms, 1);
  for (const Held& held : held_) mark(held.channels, 1);
  for (const auto& [channels, groups] : balanced_) mark(channels, groups);
  // Where an atom lies in a tensor twice, it matters which of the two is taken.
  for (const auto& [channels, positions] : selections_) {
    std::map<int, std::int64_t> seen;
    Ints occurrences;
    for (const int channel : channels) occurrences.push_back(seen[root(channel)]++);
    for (const std::int64_t i : positions) marks[root(channels[i])].emplace_back(place, occurrences[i]);
    ++place;
  }
  std::map<std::vector<std::pair<int, std::int64_t>>, int> numbers;
  std::vector<int> classes(tied_.size(), -1);
  for (int atom = 0; atom < tied_.size(); ++atom)
    if (root(atom) == atom)
      classes[atom] =
          numbers.try_emplace(std::move(marks[atom]), static_cast<int>(numbers.size())).first->second;
  return classes;
}

std::optional<std::vector<int>> Ties::group_classes(const Atoms& channels, std::int64_t groups,
                                                    const std::vector<int>& classes) {
  const std::int64_t width = std::ssize(channels) / groups;
  std::vector<int> found;
  for (std::int64_t first = 0; first < std::ssize(channels); first += width) {
    found.push_back(classes[root(channels[first])]);
    std::set<int> atoms;
    for (std::int64_t i = first; i < first + width; ++i)
      if (classes[root(channels[i])] != found.back() || !atoms.insert(root(channels[i])).second)
        return std::nullopt;
  }
  return found;
}

/// Groups that are whole classes only have to keep equal numbers. Others must keep the same places.
std::vector<int> Ties::settle_groups(const ChannelMap& map, DisjointSets& family_of_class) {
  while (true) {
    std::vector<int> classes = classify(map);
    family_of_class = DisjointSets(tied_.size());
    bool changed = false;
    for (const auto& [channels, groups] : balanced_) {
      if (const std::optional<std::vector<int>> whole = group_classes(channels, groups, classes)) {
        for (const int each : *whole) family_of_class.unite(each, whole->front());
        continue;
      }
      const std::size_t width = channels.size() / groups;
      for (std::size_t i = width; i < channels.size(); ++i)
        changed = tied_.unite(channels[i], channels[i % width]) || changed;
      if (changed) break;
    }
    if (!changed) return classes;
  }
}

void Ties::add_obstacles(bool residuals_may_go, ChannelMap& map) {
  std::stable_sort(held_.begin(), held_.end(),
                   [](const Held& a, const Held& b) { return a.strength > b.strength; });
  for (const Held& held : held_) {
    for (const int channel : held.channels) {
      Family& family = map.families[map.family_of[root(channel)]];
      if (!family.obstacle && !(held.strength == Hold::Residual && residuals_may_go))
        family.obstacle = held.why;
      if (!family.order_obstacle && (held.strength == Hold::Order || held.strength == Hold::Selected))
        family.order_obstacle = held.why;
    }
  }
  for (const auto& [source, channels] : sources_) {
    std::set<int> atoms;
    for (const int channel : channels) {
      Family& family = map.families[map.family_of[root(channel)]];
      if (!atoms.insert(root(channel)).second && !family.order_obstacle)
        family.order_obstacle = kPruneInterleaved.declined(
            fmt::format("the channels of {} are tied to each other", describe(*source)));
    }
  }
}

void Ties::finish(const Network& network, bool residuals_may_go, ChannelMap& map) {
  DisjointSets family_of_class;
  const std::vector<int> classes = settle_groups(map, family_of_class);

  std::vector<int>& family_of = map.family_of;
  family_of.assign(tied_.size(), -1);
  std::map<int, int> family_places, class_places;
  for (const auto& [source, channels] : sources_) {
    for (const int atom : channels) {
      if (root(atom) != atom) continue;
      const auto [place, is_new] = family_places.try_emplace(family_of_class.root(classes[atom]),
                                                             static_cast<int>(map.families.size()));
      if (is_new) map.families.push_back({.source = source});
      Family& family = map.families[family_of[atom] = place->second];
      const auto [own, is_new_class] =
          class_places.try_emplace(classes[atom], static_cast<int>(family.classes.size()));
      if (is_new_class) family.classes.emplace_back();
      family.classes[own->second].push_back(atom);
    }
  }
  add_obstacles(residuals_may_go, map);

  for (int channel = 0; channel < tied_.size(); ++channel) map.atom_of.push_back(root(channel));
  for (auto& entry : map.tracks)
    for (int& channel : entry.second.atoms) channel = map.atom_of[channel];
  for (Slot& slot : map.slots)
    for (int& channel : slot.atoms) channel = map.atom_of[channel];
  find_multiplicities(network, map);
}

}  // namespace pumice::pruning
