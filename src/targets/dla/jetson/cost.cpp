// The time model of a Jetson's DLA. A layer takes as long as the slowest of its array, its element-wise
// units and its memory. docs/dla.md sets it beside the published figures.
#include <algorithm>
#include <set>

#include "passes/rewriting.h"
#include "targets/dla/jetson/subgraph.h"

namespace pumice::dla {
namespace {

/// A product as the array sees it.
struct ArrayWork {
  std::int64_t pixels = 1, taps = 1, groups = 1;
  /// Of one group.
  std::int64_t channels = 1, kernels = 1;
};

ArrayWork array_work(const Graph& graph, const Node& node) {
  constexpr std::int64_t kPixelChannels = 4;
  const Ints weights = static_sizes(graph.type(node.inputs[1]).shape);
  const auto count = [&](ValueId value) { return graph.type(value).count().value(); };
  if (node.as<MatMul>()) return {count(node.output()) / weights[1], 1, 1, weights[0], weights[1]};
  const std::int64_t taps = weights[2] * weights[3];
  if (node.as<ConvTranspose>()) return {count(node.inputs[0]) / weights[0], taps, 1, weights[0], weights[1]};
  const std::int64_t groups = node.as<Conv>()->groups, pixels = count(node.output()) / weights[0];
  // A row of an image's filter is taken in one step, as if its pixels were channels.
  if (groups == 1 && weights[1] <= kPixelChannels && !graph.producer(node.inputs[0]))
    return {pixels, weights[2], 1, kPixelChannels * weights[3], weights[0]};
  return {pixels, taps, groups, weights[1], weights[0] / groups};
}

/// Small groups share a step of the array, along its diagonal.
double padded_multiplies(const ArrayWork& work, std::int64_t channels, std::int64_t kernels) {
  const std::int64_t together =
      std::clamp<std::int64_t>(std::min(channels / work.channels, kernels / work.kernels), 1, work.groups);
  return static_cast<double>(work.pixels * work.taps * ceil_div(work.groups, together)) *
         static_cast<double>(round_up(work.channels * together, channels) *
                             round_up(work.kernels * together, kernels));
}

/// A tensor inside the subgraph stays in SRAM if one sample's fits beside another as large.
double dram_bytes(const JetsonSubgraph& subgraph, ValueId value, const Profile& profile) {
  const Graph& graph = subgraph.graph;
  const double bytes = subgraph.stored_bytes(value);
  const Shape& shape = graph.type(value).shape;
  const double sample = bytes / static_cast<double>(shape.empty() ? 1 : shape[0].value());
  const bool is_inner = graph.producer(value) && !graph.is_output(value);
  return is_inner && 2 * sample <= static_cast<double>(profile.sram_bytes) ? 0 : bytes;
}

}  // namespace

LayerCost layer_cost(const JetsonSubgraph& subgraph, const JetsonLayer& layer, const Profile& profile) {
  const Graph& graph = subgraph.graph;
  const Node& node = graph.node(layer.node);
  const DlaSpeed& speed = profile.jetson->dla;
  const double cycles_per_ms = speed.clock_ghz * 1e6, width = layer.is_int8 ? 1 : 2;
  const auto elements = [&](ValueId value) { return static_cast<double>(graph.type(value).count().value()); };
  LayerCost cost;
  // Its parts are written in place.
  if (node.as<Concat>()) return cost;

  for (const ValueId input : std::set(node.inputs.begin(), node.inputs.end())) {
    if (graph.constant(input)) {
      cost.weight_bytes += elements(input) * width;
    } else {
      cost.dram_bytes += dram_bytes(subgraph, input, profile);
    }
  }
  cost.dram_bytes += cost.weight_bytes + dram_bytes(subgraph, node.output(), profile);
  cost.memory_ms = cost.dram_bytes / speed.memory_gb_per_s / 1e6;

  const bool pools = node.as<Pool>() || node.as<Reduce>();
  const double rate =
      uses_lookup(node) ? speed.lookup_rate : (pools ? speed.pool_rate : speed.element_rate) / width;
  cost.element_ms = elements(pools ? node.inputs[0] : node.output()) / rate / cycles_per_ms;
  if (!is_product(node)) return cost;

  const double multiplies = padded_multiplies(array_work(graph, node), speed.channels,
                                              layer.is_int8 ? speed.int8_kernels : speed.fp16_kernels);
  const auto macs = static_cast<double>(layer.is_int8 ? speed.int8_macs : speed.fp16_macs);
  cost.operations = 2 * multiplies;
  cost.array_ms = multiplies / macs / cycles_per_ms;
  return cost;
}

double weight_bytes(const JetsonSubgraph& subgraph, const Profile& profile) {
  double bytes = 0;
  for (const JetsonLayer& layer : subgraph.layers) bytes += layer_cost(subgraph, layer, profile).weight_bytes;
  return bytes;
}

}  // namespace pumice::dla
