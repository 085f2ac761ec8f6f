#include "targets/cuda/schedule/schedule.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "targets/common/link_layers.h"
#include "targets/cuda/select/choose.h"

namespace pumice::cuda {
namespace {

void link_jobs(const Graph& graph, Schedule& schedule) {
  std::unordered_set<std::string_view> in_memory;
  for (const auto& activation : schedule.activations) in_memory.insert(activation.first);
  const auto is_kept_inside = [&](const LayerTensor& tensor) { return !in_memory.contains(tensor.name); };
  std::vector<Layer> layers;
  for (Job& job : schedule.jobs) {
    std::vector<LayerTensor>& outputs = layers.emplace_back(std::move(job.layer)).outputs;
    if (!std::ranges::all_of(outputs, is_kept_inside)) std::erase_if(outputs, is_kept_inside);
  }
  link_layers(graph, layers);
  for (std::size_t i = 0; i < layers.size(); ++i) schedule.jobs[i].layer = std::move(layers[i]);
}

class Binder {
 public:
  Binder(const Draft& draft, const Cover& cover, Schedule& schedule)
      : draft_(draft), schedule_(schedule), by_graph_(draft.graphs.size()), makers_(draft.alone.size()) {
    for (const Proposal* proposal : cover) by_graph_[proposal->graph].push_back(proposal);
  }

  void bind_graph(int graph, std::vector<Step>& into) {
    for (const Proposal* proposal : by_graph_[graph]) {
      std::set<int> needed;
      for (const int item : proposal->needs) needed.insert(makers_[item].begin(), makers_[item].end());
      bind_steps(proposal->steps, needed, into);
      // A view has no job, and is whole when its source is.
      for (const int item : proposal->items) makers_[item] = needed;

      std::ranges::copy(proposal->decisions, std::back_inserter(schedule_.decisions));
      const bool has_layer = !proposal->steps.empty() && is_job(proposal->steps.back());
      add_notes(*proposal,
                has_layer ? schedule_.jobs[numbers_.at(proposal->steps.back().launch.layer)].layer.decisions
                          : schedule_.decisions);
      if (graph == 0) std::ranges::copy(proposal->results, std::back_inserter(schedule_.activations));
    }
  }

 private:
  /// The jobs of one proposal follow one another, so `needed` ends as its last.
  void bind_steps(const std::vector<Step>& steps, std::set<int>& needed, std::vector<Step>& into) {
    for (const Step& step : steps) {
      if (is_job(step)) {
        bind_job(step.launch.layer, needed, into);
      } else if (step.kind == Step::Kind::Launch) {
        bind_graph(step.launch.kernel, into);
      } else {
        Step bound = step;
        bind_steps(std::exchange(bound.body, {}), needed, bound.body);
        bind_steps(std::exchange(bound.otherwise, {}), needed, bound.otherwise);
        into.push_back(std::move(bound));
      }
    }
  }

  void bind_job(int index, std::set<int>& needed, std::vector<Step>& into) {
    const auto [entry, is_new] = numbers_.try_emplace(index, static_cast<int>(schedule_.jobs.size()));
    if (is_new) {
      Job& job = schedule_.jobs.emplace_back(draft_.jobs[index]);
      job.needs = std::exchange(needed, {});
      choose_best(job, schedule_.storage);
      std::ranges::copy(job.copies, std::back_inserter(schedule_.activations));
      into.push_back({.launch = {.layer = entry->second}});
    }
    needed.insert(entry->second);
  }

  /// Of an item's notes under one rule, only the last counts.
  void add_notes(const Proposal& proposal, std::vector<Decision>& decisions) const {
    for (const int item : proposal.items) {
      for (auto [note, end] = draft_.notes.equal_range(item); note != end; ++note) {
        const std::string& rule = note->second.rule;
        if (std::none_of(std::next(note), end, [&](const auto& later) { return later.second.rule == rule; }))
          decisions.push_back(note->second);
      }
    }
  }

  const Draft& draft_;
  Schedule& schedule_;
  std::vector<std::vector<const Proposal*>> by_graph_;
  /// By item, the jobs after which its results are whole.
  std::vector<std::set<int>> makers_;
  /// From the draft's jobs to the schedule's.
  std::map<int, int> numbers_;
};

}  // namespace

Schedule bind_cover(const Draft& draft, Cover cover) {
  std::ranges::sort(cover, {}, &Proposal::anchor);
  Schedule schedule{.storage = draft.storage,
                    .inputs = draft.inputs,
                    .outputs = draft.outputs,
                    .decisions = draft.graph.decisions};
  Binder(draft, cover, schedule).bind_graph(0, schedule.steps);
  link_jobs(draft.graph, schedule);
  return schedule;
}

}  // namespace pumice::cuda
