// Users have GPUs, drivers and compilers that no test has met, so a build does not take a kernel on trust.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "targets/cuda/select/choose.h"
#include "targets/cuda/select/tune.h"

namespace pumice::cuda {
namespace {

const Rule kKernelCheck("gpu-kernel-check",
                        "A tuned build runs each kernel for a product, a max pool or attention beside a "
                        "plain one, on the same random "
                        "data and the same GPU. A kernel that disagrees is dropped, and the next fastest is "
                        "checked in its place.");

/// Where a result jumps, as after a comparison, rounding alone moves a few elements far.
constexpr double kStraysOfSmoothResults = 1e-6, kStraysOfOtherResults = 0.01;

/// Candidates of one family start their labels with the same word.
std::string family_of(const Candidate& candidate) {
  return candidate.label.substr(0, candidate.label.find(' '));
}

class KernelChecker {
 public:
  KernelChecker(Draft& draft, Cover& cover, const TuningGpu& on)
      : draft_(draft), cover_(cover), on_(on), workbench_(on, draft.storage) {}

  /// Gives those that have yet to be checked, because they take the place of one that failed.
  Cover check(const Cover& proposals) {
    std::map<std::string, Trial> trials;
    for (Proposal* proposal : proposals) {
      if (proposal->plain.empty()) continue;
      Sequence tested = sequence_of(draft_, proposal->steps, true);
      const std::string key = workbench_.key_of({&tested, 1});
      if (on_.cache.find("checks", key)) continue;
      Trial& trial = trials[key];
      if (trial.proposals.empty()) trial = trial_of(*proposal, std::move(tested));
      trial.proposals.push_back(proposal);
    }
    std::vector<const Sequence*> sequences;
    for (const auto& [key, trial] : trials)
      sequences.insert(sequences.end(), {&trial.tested, &trial.plain, &trial.comparisons});
    workbench_.compile(sequences);

    Cover unchecked;
    std::int64_t done = 0;
    for (const auto& [key, trial] : trials) {
      const Proposal& first = *trial.proposals.front();
      const double strays = workbench_.stray_share(trial.tested, trial.plain, first.results);
      if (strays <= (first.is_smooth ? kStraysOfSmoothResults : kStraysOfOtherResults))
        on_.cache.store("checks", key, "agrees");
      else
        for (Proposal* proposal : trial.proposals) drop_kernel(*proposal, strays, unchecked);
      if (on_.progress) on_.progress("checking kernels", ++done, std::ssize(trials));
    }
    return unchecked;
  }

 private:
  /// Layers of one shape share one.
  struct Trial {
    Sequence tested, plain, comparisons;
    Cover proposals;
  };

  Trial trial_of(const Proposal& proposal, Sequence tested) {
    Trial trial{std::move(tested), sequence_of(draft_, proposal.plain, false)};
    for (const auto& [name, result] : proposal.results)
      trial.comparisons.push_back(workbench_.comparison(result));
    return trial;
  }

  void drop_kernel(Proposal& proposal, double strays, Cover& unchecked) {
    Job& job = draft_.main_job(proposal);
    const Candidate wrong = best_candidate(job);
    // A second failure of one family is no accident, and trying all its candidates would take minutes.
    const bool drops_family = !failed_families_.emplace(&job, family_of(wrong)).second;
    std::erase_if(job.candidates, [&](const Candidate& candidate) {
      return drops_family ? family_of(candidate) == family_of(wrong) : candidate.label == wrong.label;
    });
    const std::string why = fmt::format(
        "the kernel {} disagrees with a plain one on {}, in {:.2g}% of its results, and was dropped{}",
        in_quotes(wrong.label), on_.gpu.name(), 100 * strays, drops_family ? " with all of its family" : "");
    draft_.notes.emplace(
        proposal.anchor,
        kKernelCheck.declined(why, "the engine is right without it; report this with the model"));
    if (on_.notice) on_.notice(fmt::format("for {}, {}", in_quotes(job.layer.name), why));

    if (!job.candidates.empty()) {
      unchecked.push_back(&proposal);
    } else if (proposal.rule == nullptr) {
      proposal.steps = std::exchange(proposal.plain, {});
    } else {
      std::erase(cover_, &proposal);
      for (const int item : proposal.items) unchecked.push_back(cover_.emplace_back(draft_.alone[item]));
    }
  }

  Draft& draft_;
  Cover& cover_;
  const TuningGpu& on_;
  Workbench workbench_;
  std::set<std::pair<const Job*, std::string>> failed_families_;
};

}  // namespace

void check_kernels(Draft& draft, Cover& cover, const TuningGpu& on) {
  const Gpu::Scope scope(on.gpu);
  KernelChecker checker(draft, cover, on);
  for (Cover unchecked = cover; !unchecked.empty();) unchecked = checker.check(unchecked);
}

}  // namespace pumice::cuda
