// The layers of a Jetson's DLA and of its GPU, as reports show them.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "passes/passes.h"
#include "passes/precision/precision.h"
#include "passes/precision/wide_values.h"
#include "passes/rewriting.h"
#include "targets/common/describe_layer.h"
#include "targets/cuda/arch/target.h"
#include "targets/dla/jetson/limits.h"
#include "targets/dla/jetson/subgraph.h"
#include "targets/dla/profiles/decisions.h"

namespace pumice::dla {
namespace {

const Rule kSparseFallbackRule(
    "sparse-dla-fallback",
    "For a layer that leaves a Jetson's DLA, 2:4 is the GPU's affair, and is not estimated.");

/// The share of its peak that a GPU's products reach.
constexpr double kGpuBusy = 0.5;

Roofline dla_roofline(const Profile& profile) {
  const DlaSpeed& speed = profile.jetson->dla;
  const double tera_per_mac = 2e-3 * speed.clock_ghz;
  return {profile.title(),
          speed.memory_gb_per_s,
          speed.layer_us,
          {{"fp16", tera_per_mac * static_cast<double>(speed.fp16_macs)},
           {"int8", tera_per_mac * static_cast<double>(speed.int8_macs)}}};
}

std::string dla_unit_text(const Node& node) {
  if (is_product(node)) return "convolution core";
  if (node.as<Concat>()) return "written in place";
  if (node.as<Pool>() || node.as<Reduce>()) return "pooling unit";
  if (uses_lookup(node)) return "look-up table";
  return node.as<Pointwise>() ? "element-wise unit" : "copy";
}

void show_storage(const JetsonSubgraph& subgraph, std::span<const ValueId> values,
                  std::vector<LayerTensor>& tensors) {
  auto tensor = tensors.begin();
  for (const ValueId value : values)
    if (!subgraph.graph.constant(value)) (tensor++)->type = subgraph.storage_of(value).element;
}

Layer dla_layer(const JetsonSubgraph& subgraph, const JetsonLayer& lowered, const Job& job) {
  const Graph& graph = subgraph.graph;
  const Node& node = graph.node(lowered.node);
  const LayerCost cost = layer_cost(subgraph, lowered, job.profile);
  Layer layer = describe_layer(graph, node);
  layer.device = Device::Dla;
  layer.precision = lowered.is_int8 ? "int8" : "fp16";
  layer.kernel = dla_unit_text(node);
  layer.padded_operations = std::max(layer.operations, cost.operations);
  layer.bytes = cost.dram_bytes;
  show_storage(subgraph, node.inputs, layer.inputs);
  show_storage(subgraph, node.outputs, layer.outputs);
  if (node.as<Conv>()) {
    layer.decisions.push_back(check_buffer(buffer_need(graph, node, lowered.is_int8)));
    for (Decision& fault : reported_faults(graph, node, lowered.is_int8, job.profile))
      layer.decisions.push_back(std::move(fault));
  }
  decide_sparsity(node, cost, job, layer);
  const double array_ms = cost.array_ms / (layer.sparsity && layer.sparsity->used ? 2 : 1);
  const double busy_ms = std::max({array_ms, cost.element_ms, cost.memory_ms});
  if (busy_ms > 0) layer.time_ms = busy_ms + job.profile.jetson->dla.layer_us / 1000;
  return layer;
}

/// Of its result, or else of what it reads from the GPU.
void warn_of_range(const Graph& graph, const Node& node, const WideTensors& wide, Layer& layer) {
  std::vector<ValueId> values{node.output()};
  for (const ValueId input : node.inputs)
    if (!graph.producer(input)) values.push_back(input);
  for (const ValueId value : values)
    if (const auto found = wide.find(graph.value(value).name); found != wide.end())
      return layer.decisions.push_back(kHalfRangeRule.declined(
          fmt::format("the DLA holds {} in FP16, though it {}", value_text(graph, value), found->second),
          "check it with `pumice verify`, and if it is wrong give the layer to the GPU with --layer-device"));
}

/// The most bytes of the tensors inside the subgraph that are live at once.
double live_bytes(const JetsonSubgraph& subgraph) {
  const Graph& graph = subgraph.graph;
  std::map<ValueId, std::size_t> reads_left;
  double live = 0, most = 0;
  for (const JetsonLayer& layer : subgraph.layers) {
    const Node& node = graph.node(layer.node);
    if (!graph.is_output(node.output())) {
      live += subgraph.stored_bytes(node.output());
      reads_left[node.output()] = graph.users(node.output()).size();
    }
    most = std::max(most, live);
    for (const ValueId input : node.inputs)
      if (reads_left.contains(input) && --reads_left[input] == 0) live -= subgraph.stored_bytes(input);
  }
  return most;
}

double gpu_ms(const Layer& layer, const Roofline& gpu) {
  if (layer.operation == Reshape::kName) return 0;
  const bool uses_tensor_cores =
      layer.output_channels > 1 || layer.operation == MatMul::kName || layer.operation == Attention::kName;
  const auto peak = gpu.tera_operations.find(uses_tensor_cores ? layer.precision : "fp32");
  const double tera = peak != gpu.tera_operations.end() ? peak->second : gpu.tera_operations.at("fp32");
  return gpu.launch_us / 1000 + layer.operations / (tera * kGpuBusy) / 1e9 +
         layer.bytes / gpu.memory_gb_per_s / 1e6;
}

}  // namespace

WideTensors wide_tensors(const Graph& model, const Job& job) {
  const std::vector<WidthNeed> needs = find_wide_values(model, job.options.ranges);
  WideTensors wide;
  for (int index = 0; index < model.value_count(); ++index)
    if (const Value& value = model.value(ValueId{index});
        needs[index].binds_products() && !value.name.empty() && !value.constant)
      wide.emplace(value.name, needs[index].why);
  return wide;
}

Segment describe_subgraph(const JetsonSubgraph& subgraph, const WideTensors& wide, const Job& job) {
  const Graph& graph = subgraph.graph;
  Segment segment{.device = Device::Dla,
                  .target = job.profile.target,
                  .decisions = graph.decisions,
                  .roofline = dla_roofline(job.profile)};
  for (const JetsonLayer& lowered : subgraph.layers) {
    Layer& layer = segment.layers.emplace_back(dla_layer(subgraph, lowered, job));
    if (!lowered.is_int8) warn_of_range(graph, graph.node(lowered.node), wide, layer);
  }
  if (!segment.layers.empty()) segment.layers.front().time_ms += job.profile.jetson->dla.subgraph_us / 1000;
  segment.arena_bytes = segment.live_bytes = static_cast<std::int64_t>(live_bytes(subgraph));
  return segment;
}

Roofline gpu_roofline(const Profile& profile) {
  // Pumice builds nothing for Xavier's GPU, so the GPU target has no figures for it.
  if (profile.is_xavier()) return {"Xavier's GPU", 120, 5, {{"fp32", 1.4}, {"fp16", 11}, {"int8", 22}}};
  Roofline orin = cuda::roofline_of(cuda::named_target("orin-agx"));
  orin.device = "Orin's GPU";
  return orin;
}

Segment describe_on_gpu(Graph graph, const std::string& prefix, const Job& job) {
  const Roofline gpu = gpu_roofline(job.profile);
  fuse_epilogues(graph, {});
  fuse_pointwise(graph);
  assign_precision(graph, job.options, Device::Cuda);
  name_values(graph, prefix);
  Segment segment{
      .device = Device::Cuda, .target = job.profile.target, .decisions = graph.decisions, .roofline = gpu};
  for (const NodeId id : graph.order()) {
    Layer& layer = segment.layers.emplace_back(describe_layer(graph, graph.node(id)));
    layer.device = Device::Cuda;
    layer.kernel = gpu.device;
    layer.time_ms = gpu_ms(layer, gpu);
    if (layer.sparsity && layer.sparsity->pattern)
      layer.decisions.push_back(kSparseFallbackRule.declined(
          "it is not on the DLA, and its time is that of a dense layer",
          job.profile.is_xavier() ? "" : "`pumice explain --target sm_87` says how Orin's GPU would run it"));
  }
  return segment;
}

}  // namespace pumice::dla
