#include "targets/cuda/runtime/run_graphs.h"

#include <algorithm>
#include <map>
#include <utility>

#include "targets/cuda/runtime/run_order.h"

namespace pumice::cuda {
namespace {

constexpr std::size_t kMostGraphs = 64;
/// So many runs are compared with a new one. A decoder's prompt lies between the steps of two answers.
constexpr int kRecentRuns = 3;

std::vector<int> bound_buffers(const Code& code) {
  std::vector<int> buffers;
  for (const auto* bindings : {&code.inputs, &code.outputs})
    for (const Binding& binding : *bindings) buffers.push_back(binding.buffer);
  return buffers;
}

void list_dependencies(const Launch& launch, const std::vector<int>& bound, int symbols,
                       std::vector<int>& into) {
  launch.blocks.list_symbols(into);
  for (const Argument& argument : launch.arguments) {
    argument.integer.list_symbols(into);
    if (const std::optional<TensorMap>& map = argument.map)
      for (const Shape* sizes : {&map->sizes, &map->pitches, &map->lower_corner, &map->upper_corner})
        for (const Dim& size : *sizes) size.list_symbols(into);
    if (!argument.place) continue;
    argument.place->offset.list_symbols(into);
    const auto buffer = std::ranges::find(bound, argument.place->index);
    if (argument.place->space == Place::Space::Buffer && buffer != bound.end())
      into.push_back(symbols + static_cast<int>(buffer - bound.begin()));
  }
  for (const Launch& exact : launch.exact) list_dependencies(exact, bound, symbols, into);
}

}  // namespace

RunGraphs::RunGraphs(const Gpu& gpu, const Code& code, const std::vector<LoadedKernel>& kernels)
    : gpu_(gpu), code_(code), kernels_(kernels) {
  if (code.symbols.empty()) return;
  const std::vector<int> bound = bound_buffers(code);
  for (const Step& step : code.steps)
    list_dependencies(step.launch, bound, static_cast<int>(code.symbols.size()),
                      dependencies_.emplace_back());
}

void RunGraphs::stay_exact() {
  stays_exact_ = true;
  runs_.clear();
}

bool RunGraphs::replay(const Stream& stream, const Addresses& addresses, const Ints& symbols, Replay when) {
  if (when == Replay::Never) return false;
  Ints key = symbols;
  for (const int buffer : bound_buffers(code_))
    key.push_back(static_cast<std::int64_t>(addresses.buffers[buffer]));
  const auto found = std::ranges::find(runs_, key, &Run::key);
  if (found != runs_.end() && found->graph) {
    runs_.splice(runs_.begin(), runs_, found);
  } else if (!adjust_recent(key, addresses, symbols)) {
    const bool is_new = found == runs_.end();
    if (!is_new) runs_.erase(found);
    if (runs_.size() == kMostGraphs) runs_.pop_back();
    runs_.push_front({std::move(key)});
    if (is_new && when == Replay::OnceSeen) return false;
  }
  Run& run = runs_.front();
  if (!run.graph) capture(run, addresses, symbols);
  stream.replay(run.graph.value());
  return true;
}

std::vector<int> RunGraphs::steps_between(const Ints& key, const Ints& other) const {
  std::vector<int> steps;
  for (int step = 0; step < std::ssize(dependencies_); ++step)
    if (std::ranges::any_of(dependencies_[step], [&](int entry) { return key[entry] != other[entry]; }))
      steps.push_back(step);
  return steps;
}

// A decoder's cache is longer in each run, which changes only the launches that touch it. Changing one costs
// less than launching it, but the GPU cannot start until all are changed.
bool RunGraphs::adjust_recent(const Ints& key, const Addresses& addresses, const Ints& symbols) {
  const auto end = std::ranges::next(runs_.begin(), kRecentRuns, runs_.end());
  for (const bool has_graph : {true, false}) {
    for (auto run = runs_.begin(); run != end; ++run) {
      if (run->graph.has_value() != has_graph || std::equal(symbols.begin(), symbols.end(), run->key.begin()))
        continue;
      const std::vector<int> steps = steps_between(key, run->key);
      const auto comes_or_goes = [&](int step) {
        return (run->nodes[step] != nullptr) !=
               (chosen(code_.steps[step].launch).blocks.evaluate(symbols) > 0);
      };
      if (3 * steps.size() > 2 * code_.steps.size() ||
          (has_graph && std::ranges::any_of(steps, comes_or_goes)))
        continue;
      runs_.splice(runs_.begin(), runs_, run);
      // If the driver fails half way, the graph is that of neither run.
      std::optional<LaunchGraph> graph = std::exchange(run->graph, std::nullopt);
      for (const int step : steps) {
        const Launch& launch = chosen(code_.steps[step].launch);
        if (graph && run->nodes[step] != nullptr)
          kernels_[launch.kernel].change(*graph, run->nodes[step], launch, addresses, symbols);
      }
      run->graph = std::move(graph);
      run->key = key;
      return true;
    }
  }
  return false;
}

// Each lane is a stream of its own, which the graph keeps as a branch.
void RunGraphs::capture(Run& run, const Addresses& addresses, const Ints& symbols) const {
  const Stream first(gpu_);
  std::map<int, Stream> side_lanes;
  std::map<int, Event> ends;
  for (const Step& step : code_.steps) {
    if (step.launch.lane != 0) side_lanes.try_emplace(step.launch.lane, gpu_);
    for (const int awaited : step.launch.awaits) ends.try_emplace(awaited, gpu_);
  }
  const Event link(gpu_);
  const auto join = [&](const Stream& earlier, const Stream& later) {
    link.record(earlier);
    link.hold_back(later);
  };

  run.nodes.assign(dependencies_.size(), nullptr);
  run.graph = first.capture([&] {
    for (const auto& side : side_lanes) join(first, side.second);
    for (int i = 0; i < std::ssize(code_.steps); ++i) {
      const Launch &planned = code_.steps[i].launch, &launch = chosen(planned);
      const Stream& lane = planned.lane == 0 ? first : side_lanes.at(planned.lane);
      for (const int awaited : planned.awaits) ends.at(awaited).hold_back(lane);
      kernels_[launch.kernel].launch(launch, addresses, symbols, lane);
      if (!dependencies_.empty() && launch.blocks.evaluate(symbols) > 0) run.nodes[i] = lane.last_captured();
      if (ends.contains(i)) ends.at(i).record(lane);
    }
    for (const auto& side : side_lanes) join(side.second, first);
  });
}

}  // namespace pumice::cuda
