// A model divided between a DLA and the device that takes the rest: what both kinds of target share.
#pragma once

#include <functional>

#include "engine/plan.h"
#include "targets/dla/partition.h"
#include "targets/dla/profiles/profile.h"

namespace pumice::dla {

struct Part {
  Stage stage;
  Cut cut;
  Segment segment;

  bool on_dla() const { return stage.subgraph >= 0; }
};

struct Division {
  std::vector<Unit> units;
  /// In the order in which they run.
  std::vector<Part> parts;
  /// Jetson layers that the simulator has no form for.
  int reference_layers = 0;
};

/// One build for a DLA.
struct Job {
  /// Settled, and with usable scales. Under `plan_only` segments get their layers, and no program.
  const BuildOptions& options;
  Profile profile;
  /// What runs the layers that fall back, on this machine.
  Device host = Device::Cpu;
};

/// Each takes the graph as it was imported, and leaves it as the units and cuts refer to it.
Division divide_for_jetson(Graph& graph, const Job& job);
Division divide_for_nvdla(Graph& graph, const Job& job);
Division divide(Graph& graph, const Job& job);

/// The device that --layer-device gives the node, or Auto.
Device asked_device(const Node& node, const BuildOptions& options);
/// Adds the causes that do not depend on the target: --layer-device, and sizes that come from data.
void apply_shared_rules(const Graph& graph, std::span<Unit> units, const BuildOptions& options);
void fall_back(std::span<Unit> units, const UnitSet& chosen, const Decision& cause);
/// A subgraph of views and conversions alone would only copy its input.
void drop_idle_subgraphs(std::span<Unit> units, std::vector<UnitSet>& subgraphs,
                         const std::function<bool(NodeId)>& is_idle);

/// Orders the subgraphs and the rest into parts, which have no segments yet. Without GPU fallback it fails,
/// with every cause, if anything falls back unasked.
std::vector<Part> arrange(const Graph& graph, std::span<const Unit> units, std::span<const UnitSet> subgraphs,
                          const Job& job);

/// The part as a graph whose nodes hold their causes.
Graph fallback_graph(const Graph& graph, std::span<const Unit> units, const Part& part);
/// For this machine's GPU or CPU. The graph is simplified.
Segment compile_for_host(const Graph& graph, const Job& job);
/// Gives a cause to each of the segment's layers that lacks one, and keeps those of nodes that cost no layer.
void complete_causes(const Graph& graph, std::span<const Unit> units, Part& part);

/// Gives each computed value that has no name one that no other segment has.
void name_values(Graph& graph, const std::string& prefix);

/// The names of the unit's ONNX nodes, in quotes.
std::string unit_text(const Graph& graph, const Unit& unit);

}  // namespace pumice::dla
