#include "targets/dla/placement.h"

#include <algorithm>
#include <map>

#include "passes/precision/calibrated_scales.h"
#include "passes/precision/layer_precisions.h"
#include "targets/dla/division.h"
#include "targets/dla/profiles/decisions.h"

namespace pumice::dla {
namespace {

/// By node. A layer's warnings go to the node that it starts with.
std::map<std::string, std::vector<Decision>> warnings_of(const Segment& segment) {
  std::map<std::string, std::vector<Decision>> warnings;
  for (const Layer& layer : segment.layers)
    for (const Decision& decision : layer.decisions)
      if (is_warning(decision) && !layer.nodes.empty()) warnings[layer.nodes.front()].push_back(decision);
  return warnings;
}

}  // namespace

Placement place(Graph graph, const BuildOptions& options) {
  BuildOptions settled = options;
  settled.device = Device::Dla;
  settled.plan_only = true;
  settled.dla.gpu_fallback = true;
  settle_options(settled);
  check_layer_precisions(graph, settled);
  settled.calib = usable_scales(graph, settled);
  const Job job{settled, profile_of(settled)};
  const Division division = divide(graph, job);

  Placement placement{.target = job.profile.target};
  if (job.profile.jetpack != nullptr) placement.jetpack = job.profile.jetpack->name;
  for (const Part& part : division.parts) {
    const int subgraph = part.on_dla() ? placement.subgraphs++ : -1;
    for (const Layer& layer : part.segment.layers) placement.estimated_ms += layer.time_ms;
    auto warnings = warnings_of(part.segment);
    for (const int index : part.stage.units) {
      const Unit& unit = division.units[index];
      for (const Source& source : graph.node(unit.nodes.front()).origin.sources)
        // The parts of a Split are units of their own.
        if (placement.nodes.empty() || placement.nodes.back().node.index != source.index)
          placement.nodes.push_back({source, subgraph, unit.causes, warnings[source.name]});
    }
  }
  return placement;
}

}  // namespace pumice::dla
