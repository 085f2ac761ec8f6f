// Fusing a subgraph as the DLA would, and choosing each layer's precision.
#include <fmt/core.h>

#include <algorithm>

#include "passes/passes.h"
#include "passes/precision/precision.h"
#include "passes/rewriting.h"
#include "targets/dla/jetson/limits.h"
#include "targets/dla/jetson/subgraph.h"

namespace pumice::dla {
namespace {

const Rule kInt8Rule(
    "dla-int8",
    "A layer of a Jetson's DLA runs in INT8 where its inputs and its result all have scales. "
    "Otherwise it runs in FP16, as Sigmoid, Tanh, LRN and Softmax always do.");
const Rule kEpilogueRule(
    "dla-epilogue",
    "A DLA scales, adds one other tensor and activates as it writes a convolution's result. "
    "Further work is a layer of its own.");

bool asks_for_int8(const Graph& graph, const Node& node, const BuildOptions& options) {
  return precision_of(node, options) == Precision::Int8 ||
         (!node.inputs.empty() && graph.type(node.inputs[0]).quantization);
}

std::optional<Decision> why_not_fused(const Graph& graph, const Node& fused, const BuildOptions& options) {
  if (!is_product(fused)) return std::nullopt;
  if (uses_lookup(fused) && asks_for_int8(graph, fused, options))
    return kEpilogueRule.declined(
        "it runs in FP16, and the layer before it in INT8",
        "retrain with Relu, which the DLA applies as it writes a convolution's result");
  const auto tensors = std::count_if(fused.inputs.begin() + kFirstEpilogueInput, fused.inputs.end(),
                                     [&](ValueId input) { return !graph.constant(input); });
  if (tensors <= 1) return std::nullopt;
  return kEpilogueRule.declined("the layer before it already reads another tensor");
}

/// Applied if the layer can run in INT8.
Decision check_int8(const Graph& graph, const Node& node, const BuildOptions& options) {
  if (uses_lookup(node)) return kInt8Rule.declined("it runs in FP16, as the DLA has this function only so");
  // Behind Q/DQ nodes a product is INT8 even if its result is a float.
  if (is_product(node) && graph.type(node.inputs[0]).quantization)
    return kInt8Rule.applied("the model quantizes its input");
  for (const auto* values : {&node.inputs, &node.outputs}) {
    for (const ValueId value : *values) {
      if (graph.constant(value) || graph.type(value).element == DataType::Bool ||
          scale_of(graph, value, options))
        continue;
      return kInt8Rule.declined(
          fmt::format("it runs in FP16, because {} has no scale", value_text(graph, value)),
          "give that tensor a scale, with `pumice calibrate` and --calib");
    }
  }
  return kInt8Rule.applied("its inputs and its result have scales");
}

void assign_storage(JetsonSubgraph& subgraph, const BuildOptions& options) {
  const Graph& graph = subgraph.graph;
  std::vector<bool> is_int8(graph.node_count());
  for (const JetsonLayer& layer : subgraph.layers) is_int8[static_cast<int>(layer.node)] = layer.is_int8;
  const auto runs_in_int8 = [&](NodeId id) -> bool { return is_int8[static_cast<int>(id)]; };
  subgraph.storage.assign(graph.value_count(), {DataType::Float16});
  for (int index = 0; index < graph.value_count(); ++index) {
    const ValueId value{index};
    const std::optional<float> scale = graph.constant(value) ? std::nullopt : scale_of(graph, value, options);
    // A cache for the DLA gives a tensor the scale 1 to say that it should not be rounded.
    if (!scale || *scale == 1) continue;
    const std::optional<NodeId> producer = graph.producer(value);
    const std::vector<NodeId>& readers = graph.users(value);
    if ((producer && runs_in_int8(*producer)) || (!readers.empty() && !graph.is_output(value) &&
                                                  std::all_of(readers.begin(), readers.end(), runs_in_int8)))
      subgraph.storage[index] = {DataType::Int8, {}, Quantization{{*scale}}};
  }
}

}  // namespace

bool uses_lookup(const Node& node) {
  if (node.as<Softmax>() || node.as<LayerNorm>()) return true;
  const Expr* expr = result_expr(node);
  return expr != nullptr && std::any_of(expr->terms.begin(), expr->terms.end(), [](const Term& term) {
           return (ScalarOp::Sqrt <= term.op && term.op <= ScalarOp::GeluTanh) || term.op == ScalarOp::Pow;
         });
}

double JetsonSubgraph::stored_bytes(ValueId value) const {
  constexpr std::int64_t kAtomBytes = 32, kPixelChannels = 4;
  Ints shape = static_sizes(graph.type(value).shape);
  const std::int64_t element = size_of(storage_of(value).element);
  // An image comes in as pixels of 4 channels.
  if (shape.size() >= 2) {
    const bool is_image = !graph.producer(value) && shape[1] <= kPixelChannels;
    shape[1] = round_up(shape[1], is_image ? kPixelChannels : kAtomBytes / element);
  }
  return static_cast<double>(element_count(shape) * element);
}

JetsonSubgraph lower_subgraph(Graph graph, const std::string& prefix, const BuildOptions& options) {
  simplify(graph);
  fuse_epilogues(
      graph, [&](const Graph& within, const Node& fused) { return why_not_fused(within, fused, options); });
  remove_dead_code(graph);
  std::vector<JetsonLayer> layers;
  for (const NodeId id : graph.order()) {
    layers.push_back({id});
    if (!asks_for_int8(graph, graph.node(id), options)) continue;
    Decision decision = check_int8(graph, graph.node(id), options);
    layers.back().is_int8 = decision.applied;
    graph.origin(id).record(std::move(decision));
  }
  name_values(graph, prefix);
  JetsonSubgraph subgraph{std::move(graph), std::move(layers)};
  assign_storage(subgraph, options);
  return subgraph;
}

}  // namespace pumice::dla
