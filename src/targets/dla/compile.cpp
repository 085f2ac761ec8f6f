#include "targets/dla/compile.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "targets/dla/division.h"
#include "targets/dla/profiles/decisions.h"

namespace pumice::dla {
namespace {

struct Tally {
  int subgraphs = 0;
  std::size_t nodes_on_dla = 0, nodes_elsewhere = 0;
};

Tally tally_of(const Graph& graph, const Division& division) {
  Tally tally;
  for (const Part& part : division.parts) {
    std::set<std::string_view> names;
    for (const NodeId id : part.cut.nodes)
      for (const Source& source : graph.node(id).origin.sources) names.insert(source.name);
    (part.on_dla() ? tally.nodes_on_dla : tally.nodes_elsewhere) += names.size();
    if (part.on_dla()) ++tally.subgraphs;
  }
  return tally;
}

Decision placement_decision(const Tally& tally, const Job& job) {
  const Profile& profile = job.profile;
  std::string text = fmt::format("{} of {} nodes are on core {} of {}, in {} subgraph{}", tally.nodes_on_dla,
                                 tally.nodes_on_dla + tally.nodes_elsewhere, job.options.dla.core,
                                 profile.title(), tally.subgraphs, tally.subgraphs == 1 ? "" : "s");
  if (const JetPack* jetpack = profile.jetpack) {
    text += fmt::format(", as predicted by the rules of JetPack {} (TensorRT {})", jetpack->name,
                        jetpack->tensorrt);
    if (const std::string& asked = job.options.dla.jetpack; !asked.empty() && asked != jetpack->name)
      text += fmt::format(", which stand in for those of {}", asked);
  }
  return kPlacementRule.applied(text +
                                "; every supported layer goes there, even where the GPU would be faster");
}

Decision simulation_decision(const Tally& tally, const Division& division, const Job& job) {
  std::vector<std::string> clauses;
  const Jetson* jetson = job.profile.jetson;
  if (tally.subgraphs > 0)
    clauses.push_back(jetson == nullptr
                          ? "the DLA's layers run on the bit-accurate simulator of " + job.profile.target
                          : fmt::format("the DLA's layers run on the simulator with nv_full's arithmetic, so "
                                        "their results are approximate for {}",
                                        jetson->title));
  if (const int count = division.reference_layers; count > 0)
    clauses.push_back(fmt::format("{} with no NVDLA form {} in the reference, rounded to {} precision", count,
                                  count == 1 ? "runs" : "run", count == 1 ? "its" : "their"));
  if (tally.nodes_elsewhere > 0 || clauses.empty())
    clauses.push_back(fmt::format(
        "{} run on this machine's {}",
        jetson != nullptr ? fmt::format("the layers for {}'s GPU", jetson->title) : "the other layers",
        job.host == Device::Cuda ? "GPU" : "CPU, as it has no GPU to build for"));
  return kSimulationRule.applied(join(clauses, "; "));
}

/// What the user must hear of even without `explain`.
void give_notices(const Graph& graph, const Division& division, const Tally& tally, const Job& job) {
  const auto tell = [&](const std::string& lead, const Decision& decision) {
    job.options.notice(
        fmt::format("{}{}{}{}", lead, decision.why, decision.fix.empty() ? "" : "; ", decision.fix));
  };
  for (const Part& part : division.parts)
    for (const Layer& layer : part.segment.layers)
      for (const Decision& decision : layer.decisions)
        if (is_warning(decision) && decision.rule != kUntestedWidthRule.id())
          tell(fmt::format("warning[{}]: {}: ", decision.rule, in_quotes(layer.name)), decision);
  if (tally.subgraphs == 0 && !division.units.empty())
    return tell("no layer runs on the DLA; the first cause: ", division.units.front().causes.front());
  const auto is_refused = [](const Unit& unit) { return unit.wants_dla && !unit.causes.empty(); };
  const auto first = std::find_if(division.units.begin(), division.units.end(), is_refused);
  if (first == division.units.end()) return;
  tell(fmt::format("--layer-device asks for the DLA, but {} of those layers fall back, first {}: ",
                   std::count_if(first, division.units.end(), is_refused), unit_text(graph, *first)),
       first->causes.front());
}

/// Each segment's target repeats what it has to say about the build.
void drop_repeated_decisions(std::vector<Segment>& segments) {
  std::set<std::string> said;
  for (Segment& segment : segments)
    std::erase_if(segment.decisions,
                  [&](const Decision& decision) { return !said.insert(decision.why).second; });
}

}  // namespace

void compile(Graph graph, const BuildOptions& options, Device host, Plan& plan) {
  const Job job{options, profile_of(options), host};
  Division division = divide(graph, job);
  const Tally tally = tally_of(graph, division);
  if (options.notice) give_notices(graph, division, tally, job);
  graph.decisions.push_back(placement_decision(tally, job));
  graph.decisions.push_back(simulation_decision(tally, division, job));

  std::map<ValueId, int> slots;
  int next_slot = 0, next_subgraph = 0;
  for (const ValueId input : graph.inputs()) slots[input] = next_slot++;
  for (Part& part : division.parts) {
    for (const ValueId input : part.cut.inputs) part.segment.reads.push_back(slots.at(input));
    for (const ValueId output : part.cut.outputs) slots[output] = next_slot++;
    const int subgraph = part.on_dla() ? next_subgraph++ : -1;
    for (Layer& layer : part.segment.layers) layer.dla_subgraph = subgraph;
    plan.segments.push_back(std::move(part.segment));
  }
  for (const Output& output : graph.outputs()) plan.results.push_back(slots.at(output.value));
  std::vector<Decision>& decisions = plan.segments.front().decisions;
  decisions.insert(decisions.begin(), graph.decisions.begin(), graph.decisions.end());
  drop_repeated_decisions(plan.segments);
  plan.device = Device::Dla;
  plan.target = job.profile.target;
}

}  // namespace pumice::dla
