#include "targets/cuda/schedule/lanes.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "targets/cuda/runtime/stored_activations.h"

namespace pumice::cuda {
namespace {

const Rule kSideBySide(
    "gpu-side-by-side",
    "Kernels of independent branches run side by side where they leave the GPU idle. That keeps "
    "more tensors in memory at once, and joining two branches takes time, so it must pay.");

/// A launch never overtakes one this far before it, which bounds the tensors that are live at once.
constexpr int kOvertakingWindow = 16;
constexpr double kAwaitMicroseconds = 1, kLeastGain = 0.03;

/// The last step in each lane that has surely ended at some point.
struct Ended {
  std::array<int, kMostLanes> last;

  Ended() { last.fill(-1); }
  void include(const Ended& other) {
    for (int lane = 0; lane < kMostLanes; ++lane) last[lane] = std::max(last[lane], other.last[lane]);
  }
};

double microseconds_of(const Job& job) { return 1000 * job.layer.time_ms; }

/// For each job, the reader that has the longest way to go, or -1. It takes over the job's lane, so that the
/// longest path seldom waits for another lane.
std::vector<int> heirs_of(const std::vector<Job>& jobs) {
  std::vector<int> heirs(jobs.size(), -1);
  std::vector<double> way(jobs.size());
  for (int job = static_cast<int>(jobs.size()) - 1; job >= 0; --job) {
    way[job] = microseconds_of(jobs[job]) + (heirs[job] < 0 ? 0 : way[heirs[job]]);
    for (const int needed : jobs[job].needs)
      if (heirs[needed] < 0 || way[job] > way[heirs[needed]]) heirs[needed] = job;
  }
  return heirs;
}

struct LanePlace {
  int lane = 0;
  std::vector<int> awaits;
  double end_us = 0;
  /// Once it has.
  Ended ended;
};

class LaneFiller {
 public:
  explicit LaneFiller(const std::vector<Job>& jobs) : jobs_(jobs), heirs_(heirs_of(jobs)) {}

  std::vector<LanePlace> fill() {
    for (int job = 0; job < std::ssize(jobs_); ++job) {
      if (const int passed = job - kOvertakingWindow; passed >= 0)
        too_early_.last[places_[passed].lane] = passed;
      const int lane = lane_for(job);
      places_.push_back(place_in(lane, job));
      tips_.last[lane] = job;
    }
    return std::move(places_);
  }

 private:
  int lane_for(int job) const {
    // Best is its own inheritance, and then the lane that lets it end first without delaying another's heir.
    const auto rank = [&](int lane) {
      const int heir = tips_.last[lane] < 0 ? -1 : heirs_[tips_.last[lane]];
      return std::tuple(heir != job, heir > job, place_in(lane, job).end_us);
    };
    int best = 0;
    for (int lane = 1; lane < kMostLanes; ++lane)
      if (rank(lane) < rank(best)) best = lane;
    return best;
  }

  LanePlace place_in(int lane, int job) const {
    LanePlace place{.lane = lane};
    if (const int tip = tips_.last[lane]; tip >= 0)
      place.ended = places_[tip].ended, place.end_us = places_[tip].end_us;
    std::set<int, std::greater<>> needs(jobs_[job].needs.begin(), jobs_[job].needs.end());
    needs.insert(too_early_.last.begin(), too_early_.last.end());
    for (const int needed : needs) {
      if (needed < 0 || place.ended.last[places_[needed].lane] >= needed) continue;
      place.awaits.push_back(needed);
      place.ended.include(places_[needed].ended);
      place.end_us = std::max(place.end_us, places_[needed].end_us + kAwaitMicroseconds);
    }
    place.ended.last[lane] = job;
    place.end_us += microseconds_of(jobs_[job]);
    return place;
  }

  const std::vector<Job>& jobs_;
  std::vector<int> heirs_;
  std::vector<LanePlace> places_;
  Ended tips_, too_early_;
};

/// How long a kernel leaves multiprocessors to others: as it starts and ends, or because it has few blocks.
double idle_microseconds(const Job& job, const Storage& storage, const Target& target) {
  const double time = microseconds_of(job);
  const double share = static_cast<double>(storage.optimum(job.call.launch.blocks)) / target.multiprocessors;
  return std::max(std::min(time, 2 * target.launch_us), time * (1 - share));
}

Decision lanes_decision(bool is_used, double side_by_side_us, double in_order_us, std::string_view source) {
  const std::string times = fmt::format(
      "a run takes {:.1f} us with its branches side by side, and {:.1f} us with one "
      "after another ({})",
      side_by_side_us, in_order_us, source);
  return is_used ? kSideBySide.applied(times) : kSideBySide.declined(times);
}

Segment in_one_lane(Segment segment) {
  Code code = Code::from_record(segment.program);
  const std::vector<StoredActivation> activations = stored_activations(segment.program, code);
  for (Step& step : code.steps) step.launch.lane = 0, step.launch.awaits.clear();
  segment.program = code.to_record();
  store_activations(activations, segment.program);
  return segment;
}

}  // namespace

void assign_lanes(Schedule& schedule, const Target& target) {
  std::vector<Step>& steps = schedule.steps;
  if (!std::all_of(steps.begin(), steps.end(),
                   [](const Step& step) { return step.kind == Step::Kind::Launch; }))
    return;
  const std::vector<Job>& jobs = schedule.jobs;
  const std::vector<LanePlace> places = LaneFiller(jobs).fill();
  if (std::all_of(places.begin(), places.end(), [](const LanePlace& place) { return place.lane == 0; }))
    return;

  // What a job hides behind others is no more than the time for which it leaves the GPU idle.
  double in_order = 0, hidden = 0, latest_end = 0;
  for (std::size_t job = 0; job < jobs.size(); ++job) {
    const double time = microseconds_of(jobs[job]), delay = std::max(0.0, places[job].end_us - latest_end);
    in_order += time, latest_end += delay;
    hidden += std::min(time - delay, idle_microseconds(jobs[job], schedule.storage, target));
  }
  const bool pays = hidden >= kLeastGain * in_order;
  schedule.decisions.push_back(lanes_decision(pays, in_order - hidden, in_order, "estimated"));
  for (std::size_t job = 0; pays && job < jobs.size(); ++job)
    steps[job].launch.lane = places[job].lane, steps[job].launch.awaits = places[job].awaits;
}

std::vector<int> last_overlapping(const std::vector<Step>& steps) {
  std::vector<int> last(steps.size());
  std::iota(last.begin(), last.end(), 0);
  std::vector<Ended> ended(steps.size());
  Ended tips;
  for (int step = 0; step < std::ssize(steps); ++step) {
    const Launch& launch = steps[step].launch;
    if (const int tip = tips.last[launch.lane]; tip >= 0) ended[step] = ended[tip];
    for (const int awaited : launch.awaits) ended[step].include(ended[awaited]);
    ended[step].last[launch.lane] = tips.last[launch.lane] = step;
    for (int earlier = std::max(0, step - kOvertakingWindow); earlier < step; ++earlier)
      if (ended[step].last[steps[earlier].launch.lane] < earlier) last[earlier] = step;
  }
  return last;
}

void keep_lanes_if_faster(Segment& segment, const std::function<double(const Segment&)>& run_us) {
  if (!Code::from_record(segment.program).has_lanes()) return;
  Segment in_order = in_one_lane(segment);
  const double side_by_side_us = run_us(segment), in_order_us = run_us(in_order);
  const bool pays = side_by_side_us < in_order_us;
  if (!pays) segment = std::move(in_order);
  std::erase_if(segment.decisions,
                [](const Decision& decision) { return decision.rule == kSideBySide.id(); });
  segment.decisions.push_back(lanes_decision(pays, side_by_side_us, in_order_us, "measured"));
}

}  // namespace pumice::cuda
