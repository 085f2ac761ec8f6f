// Choosing widths by the cost model. Plans of the model at a few uniform ratios show what time each family
// saves at each width, tiles and padding included. Its cuts are then ordered by loss for time saved, and a
// search over whole plans finds how many of them are needed.
#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"
#include "compress/prune/widths.h"
#include "compress/rewrite/rewrite.h"

namespace pumice::pruning {
namespace {

constexpr int kMostSearches = 4;
constexpr double kCloseEnough = 1.02;

class CostModel {
 public:
  CostModel(const Network& network, const ChannelMap& map, const std::vector<Ranking>& rankings,
            const BuildOptions& build)
      : network_(network), map_(map), rankings_(rankings), build_(build) {
    for (const OnnxNode* node : network.nodes)
      for (const std::vector<std::string>* tensors : {&node->inputs, &node->outputs})
        for (const std::string& tensor : *tensors)
          if (const auto track = map.tracks.find(tensor); track != map.tracks.end())
            for (const int atom : track->second.atoms)
              if (!rankings[map.family_of[atom]].orders.empty())
                families_by_node_[node->name].insert(map.family_of[atom]);
  }

  struct Times {
    double total = 0;
    /// A layer's time is shared among the families that it reads and writes.
    std::vector<double> by_family;
  };

  const Times& times(const Ints& counts) {
    const auto [entry, is_new] = known_.try_emplace(counts);
    Times& found = entry->second;
    if (!is_new) return found;
    Model model = network_.model;
    remove_channels(model, network_, map_, atoms_that_stay(map_, rankings_, counts));
    const Engine engine = planned_engine(model.to_file(), build_);
    target = engine.target();
    found.by_family.resize(counts.size());
    for (const Layer& layer : engine.layers()) {
      found.total += layer.time_ms;
      std::set<std::size_t> families;
      for (const std::string& node : layer.nodes)
        families.insert(families_by_node_[node].begin(), families_by_node_[node].end());
      for (const std::size_t family : families)
        found.by_family[family] += layer.time_ms / static_cast<double>(families.size());
    }
    constexpr std::int64_t kUsualPlans = 2 * kWidthParts;
    if (build_.progress)
      build_.progress("planning widths", std::min(std::ssize(known_), kUsualPlans - 1), kUsualPlans);
    return found;
  }

  std::string target;

 private:
  const Network& network_;
  const ChannelMap& map_;
  const std::vector<Ranking>& rankings_;
  const BuildOptions& build_;
  std::map<std::string, std::set<std::size_t>> families_by_node_;
  std::map<Ints, Times> known_;
};

struct WidthChoice {
  std::int64_t count;
  double time, loss;
};

struct WidthCut {
  double loss_per_time;
  std::size_t family;
  std::int64_t count;
};

/// Along the lower convex hull of loss against time, from the widest choice.
void add_cuts(std::size_t family, const std::vector<WidthChoice>& choices, std::vector<WidthCut>& cuts) {
  for (std::size_t from = 0; from + 1 < choices.size();) {
    std::optional<WidthCut> best;
    std::size_t reached = choices.size();
    for (std::size_t to = from + 1; to < choices.size(); ++to) {
      const double saved = choices[from].time - choices[to].time,
                   lost = choices[to].loss - choices[from].loss;
      if (saved <= 0 || (best && lost / saved >= best->loss_per_time)) continue;
      best = {lost / saved, family, choices[to].count};
      reached = to;
    }
    if (best) cuts.push_back(*best);
    from = reached;
  }
}

}  // namespace

Ints counts_for_speedup(const Network& network, const ChannelMap& map, const std::vector<Ranking>& rankings,
                        std::int64_t align, double speedup, const BuildOptions& build) {
  CostModel model(network, map, rankings, build);
  std::vector<std::vector<WidthChoice>> choices(map.families.size());
  Ints whole;
  for (const Family& family : map.families) whole.push_back(family.size());
  for (int part = 0; part < kWidthParts; ++part) {
    Ints counts = whole;
    for (std::size_t i = 0; part > 0 && i < counts.size(); ++i)
      counts[i] = count_for_ratio(map.families[i], align, static_cast<double>(part) / kWidthParts);
    const CostModel::Times& times = model.times(counts);
    for (std::size_t i = 0; i < counts.size(); ++i)
      if (choices[i].empty() || counts[i] < choices[i].back().count)
        choices[i].push_back({counts[i], times.by_family[i], rankings[i].losses.at(whole[i] - counts[i])});
  }
  std::vector<WidthCut> cuts;
  for (std::size_t i = 0; i < choices.size(); ++i) add_cuts(i, choices[i], cuts);
  std::stable_sort(cuts.begin(), cuts.end(),
                   [](const WidthCut& a, const WidthCut& b) { return a.loss_per_time < b.loss_per_time; });

  Ints settled = whole;
  const auto counts_after = [&](std::size_t taken) {
    Ints counts = settled;
    for (std::size_t i = 0; i < taken; ++i)
      counts[cuts[i].family] = std::min(counts[cuts[i].family], cuts[i].count);
    return counts;
  };
  const auto gain_after = [&](std::size_t taken) {
    return model.times(whole).total / model.times(counts_after(taken)).total;
  };
  std::size_t enough = cuts.size();
  if (const double most = gain_after(enough); !(most >= speedup)) {
    const bool has_ties = std::any_of(map.families.begin(), map.families.end(), [](const Family& family) {
      return family.obstacle && family.obstacle->rule == "prune-channels-tied";
    });
    bad_input(
        "prune-speedup",
        fmt::format(
            "even at its narrowest, the model is estimated to be only {:.2f} times as fast on {}, not {}",
            std::floor(most * 100) / 100, model.target, speedup),
        has_ties ? "add --tied, or ask for less" : "ask for less, or give the --shape of a larger batch");
  }
  // The last cut may save far more than was lacking, as one of tied channels does. It then stays, and the
  // search finds how many of the earlier ones can be spared.
  for (int round = 0; round < kMostSearches && enough > 0; ++round) {
    for (std::size_t fewest = 0; fewest < enough;) {
      const std::size_t middle = (fewest + enough) / 2;
      if (gain_after(middle) >= speedup) {
        enough = middle;
      } else {
        fewest = middle + 1;
      }
    }
    if (enough == 0 || gain_after(enough) < kCloseEnough * speedup) break;
    const WidthCut& last = cuts[--enough];
    settled[last.family] = std::min(settled[last.family], last.count);
  }
  return counts_after(enough);
}

}  // namespace pumice::pruning
