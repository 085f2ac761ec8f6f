#include "targets/dla/partition.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/disjoint_sets.h"
#include "base/errors.h"

namespace pumice::dla {
namespace {

/// For each unit, the others that read its results, perhaps more than once.
std::vector<UnitSet> readers_of_units(const Graph& graph, std::span<const Unit> units) {
  std::vector<int> unit_of(graph.node_count(), -1);
  std::vector<UnitSet> readers(units.size());
  for (int unit = 0; unit < std::ssize(units); ++unit)
    for (const NodeId id : units[unit].nodes) unit_of[static_cast<int>(id)] = unit;
  for (int unit = 0; unit < std::ssize(units); ++unit) {
    for (const NodeId id : units[unit].nodes) {
      for (const ValueId input : graph.node(id).inputs) {
        const std::optional<NodeId> producer = graph.producer(input);
        const int writer = producer ? unit_of[static_cast<int>(*producer)] : unit;
        if (writer != unit) readers[writer].push_back(unit);
      }
    }
  }
  return readers;
}

/// Each unit takes the earliest turn that it can. The DLA has the odd turns. Whatever lies on a path between
/// two units of one turn has that turn too, so any connected part of a turn can be one subgraph.
class SubgraphFinder {
 public:
  SubgraphFinder(const Graph& graph, std::span<const Unit> units)
      : graph_(graph),
        units_(units),
        readers_(readers_of_units(graph, units)),
        turns_(units.size()),
        joined_(units.size()) {
    for (int unit = 0; unit < std::ssize(units); ++unit) {
      if ((turns_[unit] % 2 == 1) != on_dla(unit)) ++turns_[unit];
      for (const int reader : readers_[unit]) turns_[reader] = std::max(turns_[reader], turns_[unit]);
    }
  }

  void join_whole_turns() {
    std::map<int, int> first_of_turn;
    for (int unit = 0; unit < std::ssize(units_); ++unit)
      if (on_dla(unit)) joined_.unite(unit, first_of_turn.emplace(turns_[unit], unit).first->second);
  }

  /// Those of one turn that touch one tensor.
  void join_neighbours() {
    std::map<std::pair<ValueId, int>, int> first_to_touch;
    for (int unit = 0; unit < std::ssize(units_); ++unit) {
      if (!on_dla(unit)) continue;
      for (const NodeId id : units_[unit].nodes)
        for (const auto* values : {&graph_.node(id).inputs, &graph_.node(id).outputs})
          for (const ValueId value : *values)
            if (!graph_.constant(value))
              joined_.unite(unit, first_to_touch.emplace(std::pair(value, turns_[unit]), unit).first->second);
    }
  }

  /// A subgraph whose first readers are on the DLA waits for them, and becomes part of theirs.
  void join_later_readers() {
    std::vector<UnitSet> sets = subgraphs();
    std::stable_sort(sets.begin(), sets.end(),
                     [&](const UnitSet& a, const UnitSet& b) { return turns_[a[0]] > turns_[b[0]]; });
    for (const UnitSet& set : sets) {
      std::multimap<int, int> readers_by_turn;
      for (const int unit : set)
        for (const int reader : readers_[unit])
          if (joined_.root(reader) != joined_.root(unit)) readers_by_turn.emplace(turns_[reader], reader);
      if (readers_by_turn.empty() || readers_by_turn.begin()->first % 2 == 0) continue;
      const int turn = readers_by_turn.begin()->first;
      for (const int unit : set) turns_[unit] = turn;
      for (const auto& [reader_turn, reader] : readers_by_turn)
        if (reader_turn == turn) joined_.unite(set[0], reader);
    }
  }

  std::vector<UnitSet> subgraphs() {
    std::vector<UnitSet> sets;
    std::vector<int> set_of_root(units_.size(), -1);
    for (int unit = 0; unit < std::ssize(units_); ++unit) {
      if (!on_dla(unit)) continue;
      int& set = set_of_root[joined_.root(unit)];
      if (set < 0) {
        set = static_cast<int>(sets.size());
        sets.emplace_back();
      }
      sets[set].push_back(unit);
    }
    return sets;
  }

 private:
  bool on_dla(int unit) const { return units_[unit].causes.empty(); }

  const Graph& graph_;
  std::span<const Unit> units_;
  std::vector<UnitSet> readers_;
  std::vector<int> turns_;
  DisjointSets joined_;
};

/// A job is a subgraph, or a unit outside them all. Each side in turn runs every job that it can.
class StageOrder {
 public:
  StageOrder(const Graph& graph, std::span<const Unit> units, std::span<const UnitSet> subgraphs)
      : units_(units),
        readers_(readers_of_units(graph, units)),
        jobs_(subgraphs.begin(), subgraphs.end()),
        subgraph_count_(static_cast<int>(subgraphs.size())),
        job_of_(units.size(), -1) {
    for (int job = 0; job < subgraph_count_; ++job)
      for (const int unit : jobs_[job]) job_of_[unit] = job;
    for (int unit = 0; unit < std::ssize(units); ++unit) {
      if (job_of_[unit] >= 0) continue;
      job_of_[unit] = static_cast<int>(jobs_.size());
      jobs_.push_back({unit});
    }
    waits_.resize(jobs_.size());
    for (int unit = 0; unit < std::ssize(units); ++unit)
      for (const int reader : readers_[unit])
        if (job_of_[reader] != job_of_[unit]) ++waits_[job_of_[reader]];
    for (int job = 0; job < std::ssize(jobs_); ++job)
      if (waits_[job] == 0) queue_of(job).insert(job);
  }

  std::vector<Stage> stages() {
    std::vector<Stage> result;
    for (int left = subgraph_count_; std::ssize(jobs_) > finished_;) {
      const int finished_before = finished_;
      for (; !dla_queue_.empty(); --left) {
        const int job = finish_first(dla_queue_);
        result.push_back({jobs_[job], job});
      }
      UnitSet others;
      while (!fallback_queue_.empty() || (left == 0 && !last_queue_.empty()))
        others.push_back(jobs_[finish_first(fallback_queue_.empty() ? last_queue_ : fallback_queue_)][0]);
      std::sort(others.begin(), others.end());
      if (!others.empty()) result.push_back({std::move(others)});
      ensure(finished_ > finished_before, "the DLA's subgraphs make a cycle");
    }
    return result;
  }

 private:
  std::set<int>& queue_of(int job) {
    if (job < subgraph_count_) return dla_queue_;
    return units_[jobs_[job][0]].runs_last ? last_queue_ : fallback_queue_;
  }

  int finish_first(std::set<int>& queue) {
    const int job = queue.extract(queue.begin()).value();
    ++finished_;
    for (const int unit : jobs_[job])
      for (const int reader : readers_[unit])
        if (const int next = job_of_[reader]; next != job && --waits_[next] == 0) queue_of(next).insert(next);
    return job;
  }

  std::span<const Unit> units_;
  std::vector<UnitSet> readers_, jobs_;
  int subgraph_count_, finished_ = 0;
  std::vector<int> job_of_, waits_;
  std::set<int> dla_queue_, fallback_queue_, last_queue_;
};

}  // namespace

std::vector<UnitSet> find_subgraphs(const Graph& graph, std::span<const Unit> units, bool joins_unconnected) {
  SubgraphFinder finder(graph, units);
  if (joins_unconnected) {
    finder.join_whole_turns();
  } else {
    finder.join_neighbours();
    finder.join_later_readers();
  }
  return finder.subgraphs();
}

std::vector<Stage> order_stages(const Graph& graph, std::span<const Unit> units,
                                std::span<const UnitSet> subgraphs) {
  return StageOrder(graph, units, subgraphs).stages();
}

Cut cut_of(const Graph& graph, std::vector<NodeId> nodes) {
  Cut cut{std::move(nodes)};
  const std::set<NodeId> inside(cut.nodes.begin(), cut.nodes.end());
  const auto is_outside = [&](NodeId id) { return !inside.contains(id); };
  std::set<ValueId> known;
  for (const NodeId id : cut.nodes) {
    for (const ValueId input : graph.node(id).inputs)
      if (!graph.constant(input) && known.insert(input).second) cut.inputs.push_back(input);
    for (const ValueId output : graph.node(id).outputs) {
      known.insert(output);
      const std::vector<NodeId>& readers = graph.users(output);
      if (graph.is_output(output) || std::any_of(readers.begin(), readers.end(), is_outside))
        cut.outputs.push_back(output);
    }
  }
  return cut;
}

Cut cut_of(const Graph& graph, std::span<const Unit> units, const UnitSet& chosen) {
  std::vector<NodeId> nodes;
  for (const int unit : chosen) nodes.insert(nodes.end(), units[unit].nodes.begin(), units[unit].nodes.end());
  return cut_of(graph, std::move(nodes));
}

Graph extract(const Graph& graph, const Cut& cut) {
  Graph part;
  part.symbols = graph.symbols;
  std::map<ValueId, ValueId> copies;
  for (const ValueId input : cut.inputs)
    copies[input] = part.add_input(graph.value(input).name, graph.type(input));
  const auto copy_of = [&](ValueId value) {
    if (!copies.contains(value)) {
      ensure(graph.constant(value) != nullptr, "a part of a graph reads what it is not given");
      part.value(copies[value] = part.add_constant(*graph.constant(value))) = graph.value(value);
    }
    return copies.at(value);
  };
  for (const NodeId id : cut.nodes) {
    const Node& node = graph.node(id);
    std::vector<ValueId> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(copy_of(input));
    const Node& copy = part.node(part.add_node(node.op, std::move(inputs), node.origin));
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      part.value(copies[node.outputs[i]] = copy.outputs[i]) = graph.value(node.outputs[i]);
  }
  for (const ValueId output : cut.outputs) part.add_output(graph.value(output).name, copy_of(output));
  return part;
}

}  // namespace pumice::dla
