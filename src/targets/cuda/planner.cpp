#include "targets/cuda/planner.h"

#include <fmt/core.h>

#include <algorithm>

#include "targets/cuda/families/registry.h"
#include "targets/cuda/schedule/lanes.h"
#include "targets/cuda/select/choose.h"
#include "targets/cuda/select/precisions.h"
#include "targets/cuda/select/time_run.h"
#include "targets/cuda/select/tune.h"

namespace pumice::cuda {
namespace {

Schedule schedule_of(const std::vector<TypedPlan>& plans, const std::vector<Rivalry>& timed) {
  const TypedPlan& plan = plans.front();
  note_fusions(*plan.draft, plan.cover, timed);
  plan.note_choices();
  Schedule schedule = bind_cover(*plan.draft, plan.cover);
  if (plans.size() > 1) schedule.decisions.push_back(plans_decision(plans));
  return schedule;
}

/// On made-up data a Loop might never end, so only such a plan is timed as a whole.
bool only_launches(const TypedPlan& plan) {
  return std::ranges::all_of(
      plan.cover, [](const Proposal* proposal) { return std::ranges::all_of(proposal->steps, is_job); });
}

class TimedPlanner {
 public:
  TimedPlanner(std::vector<TypedPlan> plans, const Target& target, const BuildOptions& options,
               const TuningGpu& on, const CompileKernels& compile)
      : plans_(std::move(plans)), target_(target), options_(options), on_(on), compile_(compile) {}

  Segment fastest_segment() {
    race_types();
    timed_ = tune(*plans_.front().draft, plans_.front().cover, options_.candidates, on_);
    Segment segment = checked_segment();
    race_dense_kernels(segment);
    return segment;
  }

 private:
  /// Puts the fastest plan first. Tuning them all in full would take several times as long as one build.
  void race_types() {
    constexpr int kQuickCandidates = 3;
    // A smaller gain may not outlast full tuning, and FP16 is the more accurate.
    constexpr double kLeastGainOfInt8 = 1.02;
    const double limit_us = kEstimateError * plans_.front().estimated_us;
    const auto close = std::span(plans_).first(
        std::ranges::count_if(plans_, [&](const TypedPlan& plan) { return plan.estimated_us <= limit_us; }));
    if (close.size() < 2 || !only_launches(plans_.front())) return;
    for (TypedPlan& plan : close) {
      tune(*plan.draft, plan.cover, std::min(options_.candidates, kQuickCandidates), on_);
      plan.measured_us =
          time_run(assemble(bind_cover(*plan.draft, plan.cover), target_, options_, compile_), on_);
    }
    std::ranges::stable_sort(close, {}, [&](const TypedPlan& plan) {
      return plan.measured_us * (plan.int8_count() > 0 ? kLeastGainOfInt8 : 1);
    });
  }

  Segment checked_segment() {
    check_kernels(*plans_.front().draft, plans_.front().cover, on_);
    Segment segment = assemble(schedule_of(plans_, timed_), target_, options_, compile_);
    keep_lanes_if_faster(segment, [&](const Segment& timed) { return time_run(timed, on_); });
    return segment;
  }

  /// Sparse kernels that gain little one by one may gain nothing in a whole run.
  void race_dense_kernels(Segment& segment) {
    constexpr double kSureGain = 1.05;
    Draft& draft = *plans_.front().draft;
    const Cover& cover = plans_.front().cover;
    const double sparse_us = total_us(draft, cover);
    std::set<std::string> sparse_layers;
    for (const Proposal* proposal : cover) {
      for (const int index : jobs_of(proposal->steps)) {
        Job& job = draft.jobs[index];
        if (!best_candidate(job).sparse || std::ranges::all_of(job.candidates, &Candidate::sparse)) continue;
        std::erase_if(job.candidates, std::mem_fn(&Candidate::sparse));
        sparse_layers.insert(job.layer.name);
      }
    }
    if (sparse_layers.empty() || total_us(draft, cover) > kSureGain * sparse_us ||
        !only_launches(plans_.front()))
      return;

    Segment dense = checked_segment();
    const double with_us = time_run(segment, on_), without_us = time_run(dense, on_);
    if (with_us < without_us) return;
    segment = std::move(dense);
    for (Layer& layer : segment.layers)
      if (sparse_layers.contains(layer.name))
        layer.decisions.push_back(sparse_slower(fmt::format(
            "a whole run takes {:.1f} us with sparse kernels, and {:.1f} us with dense ones (measured)",
            with_us, without_us)));
  }

  std::vector<TypedPlan> plans_;
  const Target& target_;
  const BuildOptions& options_;
  const TuningGpu& on_;
  const CompileKernels& compile_;
  std::vector<Rivalry> timed_;
};

}  // namespace

Schedule schedule_by_estimate(Graph graph, const Target& target, const BuildOptions& options) {
  fuse_for_gpu(graph);
  return schedule_of(typed_plans(std::move(graph), target, options), {});
}

Segment segment_by_timing(Graph graph, const Target& target, const BuildOptions& options, const TuningGpu& on,
                          const CompileKernels& compile) {
  fuse_for_gpu(graph);
  return TimedPlanner(typed_plans(std::move(graph), target, options), target, options, on, compile)
      .fastest_segment();
}

}  // namespace pumice::cuda
