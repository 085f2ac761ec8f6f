#include "targets/dla/division.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "ir/node_symbols.h"
#include "passes/precision/layer_precisions.h"
#include "passes/rewriting.h"
#include "targets/common/compile_segment.h"
#include "targets/common/link_layers.h"

namespace pumice::dla {
namespace {

const Rule kLayerDeviceRule("dla-layer-device",
                            "A layer that --layer-device gives to the GPU leaves the DLA.");
const Rule kDataSizeRule(
    "dla-data-size",
    "A tensor whose size depends on data, as after NonZero or NonMaxSuppression, and all "
    "that is computed from it, stay off the DLA.");
const Rule kIdleSubgraphRule(
    "dla-idle-subgraph",
    "Views and conversions with no DLA layer beside them stay off the DLA, which would "
    "only copy their input.");
const Rule kFallbackHelperRule(
    "dla-fallback-helper",
    "Layers that fall back may need others that stand for no ONNX node, to convert or "
    "copy their tensors.");

const LayerDevice* matching_layer_device(const Node& node, const BuildOptions& options) {
  const LayerDevice* last = nullptr;
  for (const LayerDevice& entry : options.dla.layer_devices)
    if (node_matches(entry.pattern, node)) last = &entry;
  return last;
}

bool has_size_from_data(const Graph& graph, const Node& node) {
  const std::vector<int> symbols = symbols_used_by(graph, node);
  return std::any_of(symbols.begin(), symbols.end(),
                     [&](int index) { return graph.symbols[index].from_data; });
}

void mark_data_sizes(const Graph& graph, std::span<Unit> units) {
  std::map<ValueId, NodeId> root_of;
  for (Unit& unit : units) {
    std::optional<NodeId> root;
    for (const NodeId id : unit.nodes) {
      for (const ValueId input : graph.node(id).inputs)
        if (const auto known = root_of.find(input); known != root_of.end()) root = known->second;
      if (!root && has_size_from_data(graph, graph.node(id))) root = id;
    }
    if (!root) continue;
    for (const NodeId id : unit.nodes)
      for (const ValueId output : graph.node(id).outputs) root_of[output] = *root;
    unit.runs_last = true;
    if (unit.causes.empty())
      unit.causes.push_back(kDataSizeRule.declined(
          fmt::format("{} follows {}, whose result has a size that depends on the data",
                      unit_text(graph, unit), node_text(graph.node(*root)))));
  }
}

/// A cause that several nodes share is given once.
void require_all_on_dla(const Graph& graph, std::span<const Unit> units, const Profile& profile) {
  std::vector<std::pair<const Decision*, std::vector<std::string>>> causes;
  std::map<std::string_view, std::size_t> index_of_why;
  int refused = 0;
  for (const Unit& unit : units) {
    if (unit.wants_fallback || unit.causes.empty()) continue;
    ++refused;
    const std::string names = unit_text(graph, unit);
    for (const Decision& cause : unit.causes) {
      const auto [entry, is_new] = index_of_why.emplace(cause.why, causes.size());
      if (is_new) causes.push_back({&cause, {}});
      if (cause.why.find(names) == std::string::npos) causes[entry->second].second.push_back(names);
    }
  }
  if (refused == 0) return;
  std::string text = fmt::format("{} {} cannot run on {}, and GPU fallback is off:", refused,
                                 refused == 1 ? "layer" : "layers", profile.title());
  std::set<std::string_view> fixes_given;
  for (const auto& [cause, names] : causes) {
    text +=
        fmt::format("\n  [{}] {}{}{}", cause->rule, join(names, ", "), names.empty() ? "" : ": ", cause->why);
    if (!cause->fix.empty() && fixes_given.insert(cause->fix).second) text += "\n      " + cause->fix;
  }
  unsupported(
      "dla-no-fallback", text,
      "change those layers, or let them fall back: leave out --no-gpu-fallback, or give pumice-trtexec "
      "--allowGPUFallback");
}

/// Outputs that no node computes are copied by the last part that falls back.
void add_uncomputed_outputs(const Graph& graph, std::vector<Part>& parts) {
  std::set<ValueId> values;
  for (const Output& output : graph.outputs())
    if (!graph.producer(output.value)) values.insert(output.value);
  if (values.empty()) return;
  if (parts.empty() || parts.back().on_dla()) parts.emplace_back();
  Cut& cut = parts.back().cut;
  for (const ValueId value : values) {
    cut.outputs.push_back(value);
    if (!graph.constant(value) && std::find(cut.inputs.begin(), cut.inputs.end(), value) == cut.inputs.end())
      cut.inputs.push_back(value);
  }
}

}  // namespace

Division divide(Graph& graph, const Job& job) {
  for (const LayerDevice& entry : job.options.dla.layer_devices)
    check_node_pattern(graph, "layer-device", entry.pattern);
  return job.profile.jetson != nullptr ? divide_for_jetson(graph, job) : divide_for_nvdla(graph, job);
}

void name_values(Graph& graph, const std::string& prefix) {
  for (int index = 0; index < graph.value_count(); ++index)
    if (Value& value = graph.value(ValueId{index}); value.name.empty() && !value.constant)
      value.name = fmt::format("%{}.{}", prefix, index);
}

std::string unit_text(const Graph& graph, const Unit& unit) {
  return node_text(graph.node(unit.nodes.front()));
}

Device asked_device(const Node& node, const BuildOptions& options) {
  const LayerDevice* entry = matching_layer_device(node, options);
  return entry != nullptr ? entry->device : Device::Auto;
}

void apply_shared_rules(const Graph& graph, std::span<Unit> units, const BuildOptions& options) {
  for (Unit& unit : units) {
    const LayerDevice* entry = matching_layer_device(graph.node(unit.nodes.front()), options);
    if (entry == nullptr || entry->device == Device::Auto) continue;
    unit.wants_dla = entry->device == Device::Dla;
    unit.wants_fallback = !unit.wants_dla;
    if (unit.wants_fallback)
      unit.causes = {kLayerDeviceRule.declined(
          fmt::format("--layer-device {} asks for the GPU", in_quotes(entry->pattern)))};
  }
  if (!graph.symbols.empty()) mark_data_sizes(graph, units);
}

void fall_back(std::span<Unit> units, const UnitSet& chosen, const Decision& cause) {
  for (const int unit : chosen) units[unit].causes.push_back(cause);
}

void drop_idle_subgraphs(std::span<Unit> units, std::vector<UnitSet>& subgraphs,
                         const std::function<bool(NodeId)>& is_idle) {
  const auto unit_is_idle = [&](int unit) {
    return std::all_of(units[unit].nodes.begin(), units[unit].nodes.end(), is_idle);
  };
  std::erase_if(subgraphs, [&](const UnitSet& subgraph) {
    if (!std::all_of(subgraph.begin(), subgraph.end(), unit_is_idle)) return false;
    fall_back(units, subgraph,
              kIdleSubgraphRule.declined(
                  "it only views or converts a tensor, and no layer beside it is on the DLA"));
    return true;
  });
}

std::vector<Part> arrange(const Graph& graph, std::span<const Unit> units, std::span<const UnitSet> subgraphs,
                          const Job& job) {
  if (!job.options.dla.gpu_fallback) require_all_on_dla(graph, units, job.profile);
  std::vector<Part> parts;
  for (const Stage& stage : order_stages(graph, units, subgraphs))
    parts.push_back({stage, cut_of(graph, units, stage.units)});
  add_uncomputed_outputs(graph, parts);
  return parts;
}

Graph fallback_graph(const Graph& graph, std::span<const Unit> units, const Part& part) {
  Graph own = extract(graph, part.cut);
  int copy = 0;  // The nodes are numbered in the cut's order.
  for (const int index : part.stage.units)
    for (const int end = copy + static_cast<int>(units[index].nodes.size()); copy < end; ++copy)
      for (const Decision& cause : units[index].causes) own.origin(NodeId{copy}).record(cause);
  return own;
}

Segment compile_for_host(const Graph& graph, const Job& job) {
  BuildOptions options = job.options;
  options.device = job.host;
  options.target.clear();
  Segment segment = compile_segment(graph, options);
  link_layers(graph, segment.layers);
  return segment;
}

void complete_causes(const Graph& graph, std::span<const Unit> units, Part& part) {
  std::set<std::string_view> causes, given;
  for (const int index : part.stage.units)
    for (const Decision& cause : units[index].causes) causes.insert(cause.why);
  for (Layer& layer : part.segment.layers) {
    const auto is_cause = [&](const Decision& decision) { return causes.contains(decision.why); };
    if (std::none_of(layer.decisions.begin(), layer.decisions.end(), is_cause))
      layer.decisions.push_back(
          kFallbackHelperRule.declined("it converts or copies a tensor beside the DLA"));
    given.insert(layer.nodes.begin(), layer.nodes.end());
  }
  for (const int index : part.stage.units) {
    const std::vector<Source>& sources = graph.node(units[index].nodes.front()).origin.sources;
    if (sources.empty() || given.contains(sources.front().name)) continue;
    const std::string names = unit_text(graph, units[index]);
    for (Decision cause : units[index].causes) {
      if (cause.why.find(names) == std::string::npos) cause.why = names + ": " + cause.why;
      part.segment.decisions.push_back(std::move(cause));
    }
  }
}

}  // namespace pumice::dla
