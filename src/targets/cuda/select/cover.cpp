#include "targets/cuda/select/cover.h"

#include <fmt/core.h>

#include <algorithm>

#include "targets/cuda/select/cheapest_cover.h"
#include "targets/cuda/select/choose.h"

namespace pumice::cuda {
namespace {

Cover cheapest_of(const std::vector<Proposal*>& proposals) {
  std::vector<Offer> offers;
  for (const Proposal* proposal : proposals) offers.push_back({proposal->items, proposal->estimated_us});
  Cover cover;
  for (const int index : cheapest_cover(offers)) cover.push_back(proposals[index]);
  return cover;
}

double estimated_us_of(const Cover& part) {
  double sum = 0;
  for (const Proposal* proposal : part) sum += proposal->estimated_us;
  return sum;
}

class RivalFinder {
 public:
  RivalFinder(Draft& draft, const Cover& cover)
      : starting_at_(draft.alone.size()), holders_(draft.alone.size()) {
    for (Proposal& proposal : draft.proposals) starting_at_[proposal.items.front()].push_back(&proposal);
    for (Proposal* proposal : cover)
      for (const int item : proposal->items) holders_[item] = proposal;
  }

  std::optional<Rivalry> rivalry_of(Proposal& fusion) const {
    Rivalry rivalry{&fusion};
    std::set<int> items;
    for (const int item : fusion.items) {
      if (items.contains(item)) continue;
      rivalry.held.push_back(holders_[item]);
      items.insert(holders_[item]->items.begin(), holders_[item]->items.end());
    }
    const bool is_held = rivalry.held.front() == &fusion;
    if (rivalry.held.size() == 1 && items.size() > fusion.items.size()) return std::nullopt;
    if (!is_held)
      for (const int item : fusion.items) items.erase(item);

    std::vector<Proposal*> others;
    for (const int item : items)
      for (Proposal* other : starting_at_[item])
        if (other != &fusion &&
            std::ranges::all_of(other->items, [&](int own) { return items.contains(own); }))
          others.push_back(other);
    rivalry.rival = cheapest_of(others);
    if (!is_held) rivalry.rival.push_back(&fusion);
    rivalry.held_us = estimated_us_of(rivalry.held);
    rivalry.rival_us = estimated_us_of(rivalry.rival);
    return rivalry;
  }

 private:
  /// By item.
  std::vector<std::vector<Proposal*>> starting_at_;
  std::vector<Proposal*> holders_;
};

/// A part of the model with a fusion, and without it.
struct FusionTimes {
  const Proposal* fusion = nullptr;
  bool is_chosen = false, measured = false;
  double with_us = 0, without_us = 0;

  FusionTimes(const Proposal* of, const Rivalry& rivalry, bool chosen)
      : fusion(of),
        is_chosen(chosen),
        measured(rivalry.measured),
        with_us(rivalry.held_us),
        without_us(rivalry.rival_us) {
    if (std::ranges::count(rivalry.held, of) == 0) std::swap(with_us, without_us);
  }
  std::string text() const {
    return fmt::format(
        "this part of the model takes {:.1f} us with that kernel, and {:.1f} us without it ({})", with_us,
        without_us, measured ? "measured" : "estimated");
  }
};

}  // namespace

Cover cover_by_estimate(Draft& draft) {
  std::vector<Proposal*> all;
  for (Proposal& proposal : draft.proposals) {
    proposal.estimated_us = total_us(draft, {&proposal});
    all.push_back(&proposal);
  }
  return cheapest_of(all);
}

double total_us(Draft& draft, const Cover& cover) {
  std::set<int> counted;
  double sum = 0;
  for (const Proposal* proposal : cover)
    for (const int job : jobs_of(proposal->steps))
      if (counted.insert(job).second) sum += best_candidate(draft.jobs[job]).time_us();
  return sum;
}

std::vector<Rivalry> rivalries_of(Draft& draft, const Cover& cover) {
  const RivalFinder finder(draft, cover);
  std::vector<Rivalry> rivalries;
  for (Proposal& proposal : draft.proposals)
    if (auto rivalry = proposal.rule != nullptr ? finder.rivalry_of(proposal) : std::nullopt)
      rivalries.push_back(std::move(*rivalry));
  return rivalries;
}

void note_fusions(Draft& draft, const Cover& cover, const std::vector<Rivalry>& timed) {
  const std::set<const Proposal*> chosen(cover.begin(), cover.end());
  std::vector<FusionTimes> all;
  for (const Rivalry& rivalry : rivalries_of(draft, cover))
    all.emplace_back(rivalry.fusion, rivalry, chosen.contains(rivalry.fusion));
  for (const Rivalry& rivalry : timed)
    for (const Cover* side : {&rivalry.held, &rivalry.rival})
      for (const Proposal* proposal : *side)
        if (proposal->rule != nullptr) all.emplace_back(proposal, rivalry, chosen.contains(proposal));

  // Of an item's notes under one rule the last counts, so the most telling come last.
  std::ranges::stable_sort(all, {}, [](const FusionTimes& times) {
    return std::tuple(times.is_chosen, times.measured, times.without_us - times.with_us);
  });
  for (const FusionTimes& times : all) {
    const Proposal& fusion = *times.fusion;
    const std::string layers =
        fusion.items.size() == 1 ? "it" : fmt::format("{} layers", fusion.items.size());
    const std::string why = fmt::format("one kernel can run {}; {}", layers, times.text());
    draft.notes.emplace(fusion.subject,
                        times.is_chosen ? fusion.rule->applied(why) : fusion.rule->declined(why));
    if (times.is_chosen && fusion.forgoes_sparsity)
      draft.notes.emplace(fusion.subject,
                          sparse_slower(fmt::format("a dense kernel runs {}; {}", layers, times.text())));
  }
}

}  // namespace pumice::cuda
