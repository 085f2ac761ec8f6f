#include "targets/cuda/plan/choose.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/errors.h"
#include "targets/cuda/jit/kernel_timer.h"
#include "targets/cuda/jit/nvrtc.h"

namespace pumice::cuda {
namespace {

const Rule kSparseFaster("sparse-faster",
                         "With --sparsity auto a 2:4 layer runs sparse where that kernel is the faster.");
const Rule kSparseSlower(
    "sparse-slower",
    "With --sparsity auto a 2:4 layer runs dense where that kernel is the faster: where memory or the "
    "launch bounds it, halving its products gains nothing.");

using Shortlist = std::vector<const Candidate*>;

/// The `count` most promising dense candidates, and as many sparse ones. So the dense kernels that a sparse
/// layer is timed with are those of its dense twin.
Shortlist shortlist_of(const Job& job, int count) {
  // Each further candidate of a kind counts as this much slower.
  constexpr double kRepeatPenalty = 1.06;
  Shortlist sorted, shortlist;
  for (const Candidate& candidate : job.candidates) sorted.push_back(&candidate);
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](auto a, auto b) { return a->estimated_us < b->estimated_us; });
  std::map<std::string, int> seen;
  std::multimap<double, const Candidate*> ranked;
  for (const Candidate* candidate : sorted)
    ranked.emplace((candidate->estimated_us + candidate->waste_us / 2) *
                       std::pow(kRepeatPenalty, seen[candidate->kind]++),
                   candidate);
  int taken[2] = {};
  for (const auto& [rank, candidate] : ranked)
    if (taken[candidate->sparse ? 1 : 0]++ < count) shortlist.push_back(candidate);
  return shortlist;
}

void choose_fastest(Job& job, const Shortlist& shortlist, const std::vector<double>& times, bool measured,
                    Storage& storage) {
  // Of each family the one that costs least, and of those two the faster, so that the report's times tell
  // why.
  std::optional<std::size_t> best[2];
  auto cost = [&](std::size_t i) { return times[i] + shortlist[i]->waste_us; };
  for (std::size_t i = 0; i < times.size(); ++i) {
    std::optional<std::size_t>& rival = best[shortlist[i]->sparse ? 1 : 0];
    if (!rival || cost(i) < cost(*rival)) rival = i;
  }
  const double dense = best[0] ? times[*best[0]] : INFINITY, sparse = best[1] ? times[*best[1]] : INFINITY;
  const std::size_t fastest = best[sparse < dense ? 1 : 0].value_or(0);
  job.choose(*shortlist[fastest], storage);
  job.layer.time_ms = times[fastest] / 1000;
  job.layer.time_measured = measured;

  if (std::isinf(dense) || std::isinf(sparse)) return;
  const std::string both = fmt::format("sparse takes {:.1f} us and dense {:.1f} us ({})", sparse, dense,
                                       measured ? "measured" : "estimated");
  job.layer.decisions.push_back(
      shortlist[fastest]->sparse
          ? kSparseFaster.applied(both)
          : kSparseSlower.declined(both, "--sparsity always runs it sparse regardless"));
}

void choose_one_by_estimate(Job& job, Storage& storage) {
  const Shortlist shortlist = shortlist_of(job, 1);
  std::vector<double> times;
  for (const Candidate* candidate : shortlist) times.push_back(candidate->estimated_us);
  choose_fastest(job, shortlist, times, false, storage);
}

/// A shortlist to time, and the jobs that have it.
struct Contest {
  std::vector<KernelCall> calls;
  std::vector<std::pair<Job*, Shortlist>> jobs;
  std::vector<double> times;
};

/// All that the calls' times depend on. Addresses and scales are not among it.
std::string contest_key(const std::vector<KernelCall>& calls, const Storage& storage) {
  std::string key;
  auto add = [&](const Dim& dim) { key += fmt::format(" {}", storage.optimum(dim)); };
  for (const KernelCall& call : calls) {
    key += call.source;
    add(call.launch.blocks), add(call.launch.shared_bytes);
    for (const Argument& argument : call.launch.arguments) {
      add(argument.integer);
      if (!argument.map) continue;
      for (const Shape* dims : {&argument.map->sizes, &argument.map->pitches})
        std::for_each(dims->begin(), dims->end(), add);
    }
  }
  return key;
}

// An entry has a line for each candidate: the measured microseconds, the estimated ones, and its label.
std::string timings_text(const Contest& contest) {
  const auto& [job, shortlist] = contest.jobs.front();
  std::string text;
  for (std::size_t i = 0; i < shortlist.size(); ++i)
    text += fmt::format("{}e-3 {:.2f} {}\n", std::lround(contest.times[i] * 1000), shortlist[i]->estimated_us,
                        shortlist[i]->label);
  return text;
}

std::vector<double> parse_timings(std::string_view text) {
  std::vector<double> times;
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1))
    times.push_back(std::strtod(std::string(text.substr(0, end)).c_str(), nullptr));
  return times;
}

std::vector<std::string> sources_of(const std::vector<KernelCall>& calls) {
  std::vector<std::string> sources;
  for (const KernelCall& call : calls) sources.push_back(call.source);
  return sources;
}

}  // namespace

void choose_by_estimate(Schedule& schedule) {
  for (Job& job : schedule.jobs) choose_one_by_estimate(job, schedule.storage);
}

void choose_by_timing(Schedule& schedule, const Gpu& gpu, const Target& target, KernelCompiler& compiler,
                      const DiskCache& cache, const BuildOptions& options) {
  Storage& storage = schedule.storage;
  const std::string machine = fmt::format("{} {} {}\n", gpu.name(), target.sm, compiler_identity());
  std::map<std::string, Contest> contests;
  for (Job& job : schedule.jobs) {
    const Shortlist shortlist = shortlist_of(job, std::max(options.candidates, 1));
    if (shortlist.size() == 1) {
      choose_one_by_estimate(job, storage);
      continue;
    }
    std::vector<KernelCall> calls;
    for (const Candidate* candidate : shortlist) calls.push_back(candidate->write(storage));
    Contest& contest = contests[machine + contest_key(calls, storage)];
    if (contest.jobs.empty()) contest.calls = std::move(calls);
    contest.jobs.emplace_back(&job, shortlist);
  }

  std::vector<std::pair<const std::string*, Contest*>> untimed;
  std::vector<std::string> sources;
  for (auto& [key, contest] : contests) {
    if (const std::optional<Bytes> entry = cache.find("timings", key))
      contest.times = parse_timings(entry->text());
    if (contest.times.size() == contest.calls.size()) continue;
    untimed.emplace_back(&key, &contest);
    for (const KernelCall& call : contest.calls) sources.push_back(call.source);
  }
  if (!untimed.empty()) {
    compiler.compile(sources, {gpu.sm()});
    const Gpu::Scope scope(gpu);
    KernelTimer timer(gpu, target.sm, storage);
    for (std::int64_t i = 0; i < std::ssize(untimed); ++i) {
      if (options.progress) options.progress("timing kernels", i, std::ssize(untimed));
      Contest& contest = *untimed[i].second;
      contest.times = timer.time(contest.calls, compiler.compile(sources_of(contest.calls), {gpu.sm()}));
      // As stored, so that a warm build breaks ties the same way.
      const std::string text = timings_text(contest);
      contest.times = parse_timings(text);
      cache.store("timings", *untimed[i].first, text);
    }
    if (options.progress) options.progress("timing kernels", std::ssize(untimed), std::ssize(untimed));
  }
  for (auto& [key, contest] : contests)
    for (auto& [job, shortlist] : contest.jobs) choose_fastest(*job, shortlist, contest.times, true, storage);
}

}  // namespace pumice::cuda
