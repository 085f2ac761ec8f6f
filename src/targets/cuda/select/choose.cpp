#include "targets/cuda/select/choose.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace pumice::cuda {
namespace {

const Rule kSparseFaster("sparse-faster",
                         "With --sparsity auto a 2:4 layer runs sparse where that kernel is the faster.");
const Rule kSparseSlower(
    "sparse-slower",
    "With --sparsity auto a 2:4 layer runs dense where that is faster: where memory or the launch bounds it, "
    "so "
    "that halving its products gains nothing, or where a dense kernel can take in its neighbours too.");

struct Finalists {
  const Candidate *dense = nullptr, *sparse = nullptr;

  // Times alone decide here, so that those in the report tell why.
  const Candidate& winner() const {
    return dense == nullptr || (sparse != nullptr && sparse->time_us() < dense->time_us()) ? *sparse : *dense;
  }
};

Finalists finalists_of(Job& job) {
  std::vector<Candidate*> rivals;
  for (Candidate& candidate : job.candidates)
    if (candidate.measured_us > 0) rivals.push_back(&candidate);
  if (rivals.empty()) rivals = shortlist_of(job, 1);
  Finalists finalists;
  for (const Candidate* rival : rivals) {
    const Candidate*& best = rival->sparse ? finalists.sparse : finalists.dense;
    if (best == nullptr || rival->time_us() + rival->waste_us < best->time_us() + best->waste_us)
      best = rival;
  }
  return finalists;
}

}  // namespace

std::vector<Candidate*> shortlist_of(Job& job, int count) {
  // Each further candidate of a kind counts as this much slower.
  constexpr double kRepeatPenalty = 1.06;
  std::vector<Candidate*> sorted, shortlist;
  for (Candidate& candidate : job.candidates) sorted.push_back(&candidate);
  std::ranges::stable_sort(sorted, {}, &Candidate::estimated_us);
  std::map<std::string_view, int> seen;
  std::multimap<double, Candidate*> ranked;
  for (Candidate* candidate : sorted)
    ranked.emplace((candidate->estimated_us + candidate->waste_us / 2) *
                       std::pow(kRepeatPenalty, seen[candidate->kind]++),
                   candidate);
  int taken[2] = {};
  for (const auto& [rank, candidate] : ranked)
    if (taken[candidate->sparse ? 1 : 0]++ < count) shortlist.push_back(candidate);
  return shortlist;
}

const Candidate& best_candidate(Job& job) { return finalists_of(job).winner(); }

void choose_best(Job& job, Storage& storage) {
  const Finalists finalists = finalists_of(job);
  job.choose(finalists.winner(), storage);
  if (finalists.dense == nullptr || finalists.sparse == nullptr) return;
  const std::string both =
      fmt::format("sparse takes {:.1f} us and dense {:.1f} us ({})", finalists.sparse->time_us(),
                  finalists.dense->time_us(), job.layer.time_measured ? "measured" : "estimated");
  job.layer.decisions.push_back(finalists.winner().sparse ? kSparseFaster.applied(both)
                                                          : sparse_slower(both));
}

Decision sparse_slower(std::string why) {
  return kSparseSlower.declined(std::move(why), "--sparsity always runs it sparse regardless");
}

}  // namespace pumice::cuda
