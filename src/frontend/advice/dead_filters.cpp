#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"
#include "frontend/advice/advice.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "passes/sparsity.h"

namespace pumice::advice {
namespace {

const Rule kDeadChannels(
    "dead-channels",
    "A filter whose weights, with its batch norm folded in, are all near zero gives a constant. It is still "
    "computed, and the next layer still reads it, until it is pruned.");

/// The sum of the squares of each filter's weights.
std::vector<double> filter_energies(const Graph& graph, const Node& node) {
  const Tensor weights = decoded_constant(graph, node.inputs[1]);
  const int axis = filter_axis(graph, node);
  const std::int64_t filters = weights.shape()[axis],
                     stretch = element_count(std::span(weights.shape()).subspan(axis + 1));
  std::vector<double> energies(filters);
  const float* next = weights.elements<float>().data();
  for (std::int64_t first = 0; first < weights.count(); first += filters * stretch)
    for (double& energy : energies)
      for (std::int64_t i = 0; i < stretch; ++i, ++next) energy += *next * *next;
  return energies;
}

struct DeadFilters {
  std::int64_t dead = 0, all = 1;

  /// Kernels pad a width back up, and so does `pumice prune` for a target.
  double share_kept() const {
    constexpr std::int64_t kTile = 8;
    return static_cast<double>(round_up(all - dead, kTile)) / static_cast<double>(round_up(all, kTile));
  }
};

DeadFilters dead_filters(const Graph& graph, const Node& node) {
  // A transposed convolution's phases have zero filters of Pumice's own making.
  const auto is_transposed = [](const Source& source) { return source.op_type == "ConvTranspose"; };
  if (!graph.constant(node.inputs[1]) || graph.constant(node.inputs[1])->count() == 0 ||
      graph.type(node.inputs[1]).computed_as() != DataType::Float32 || graph.is_output(node.output()) ||
      node.as<ConvTranspose>() || std::ranges::any_of(node.origin.sources, is_transposed))
    return {};
  constexpr double kDeadEnergy = 1e-6;
  const std::vector<double> energies = filter_energies(graph, node);
  const double typical =
      std::accumulate(energies.begin(), energies.end(), 0.0) / static_cast<double>(energies.size());
  return {std::ranges::count_if(energies, [&](double energy) { return energy <= kDeadEnergy * typical; }),
          std::ssize(energies)};
}

Decision dead_filters_decision(const Graph& graph, const Node& node, DeadFilters own, DeadFilters read) {
  std::vector<std::string> facts;
  if (own.dead > 0)
    facts.push_back(fmt::format("{} of the {} filters of {} are near zero, and are still computed", own.dead,
                                own.all, value_text(graph, node.inputs[1])));
  if (read.dead > 0)
    facts.push_back(
        fmt::format("{} of the {} channels that it reads come from filters near zero", read.dead, read.all));
  return kDeadChannels.declined(
      join(facts, "; "),
      "remove them with `pumice prune MODEL --channels dead -o OUT.onnx`, which keeps the answers");
}

/// With batch norm folded in. Nothing for a model that needs what is not here, such as a plugin.
std::optional<Graph> simplified_model(const Replanner& replanner) {
  if (!replanner.model()) return std::nullopt;
  try {
    Graph graph = onnx::import_model(*replanner.model(), replanner.options());
    simplify(graph);
    return graph;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported && error.kind() != ErrorKind::BadInput) throw;
    return std::nullopt;
  }
}

}  // namespace

void note_dead_filters(Explanation& explanation, const Replanner& replanner) {
  const std::optional<Graph> graph = simplified_model(replanner);
  if (!graph) return;
  std::map<std::string, Layer*> layer_of_node;
  for (Layer& layer : explanation.layers) {
    // An engine of an earlier release holds such decisions of its own.
    std::erase_if(layer.decisions,
                  [](const Decision& decision) { return decision.rule == kDeadChannels.id(); });
    if (layer.output_channels > 1)
      for (const std::string& node : layer.nodes) layer_of_node.emplace(node, &layer);
  }
  std::map<ValueId, DeadFilters> filters_of;
  for (const NodeId id : graph->order()) {
    const Node& node = graph->node(id);
    if (!is_product(node)) continue;
    const DeadFilters own = filters_of[node.output()] = dead_filters(*graph, node);
    const bool reads_filters = node.as<Conv>() && graph->only_user(node.inputs[0]);
    const DeadFilters read = reads_filters ? filters_of[node.inputs[0]] : DeadFilters();
    constexpr double kLeastShare = 0.05;
    const double share = 1 - own.share_kept() * read.share_kept();
    const auto source = std::ranges::find_if(
        node.origin.sources, [&](const Source& each) { return layer_of_node.contains(each.name); });
    if (share < kLeastShare || source == node.origin.sources.end()) continue;
    Layer& layer = *layer_of_node.at(source->name);
    Decision& decision = layer.decisions.emplace_back(dead_filters_decision(*graph, node, own, read));
    decision.cost_ms =
        share * std::max(0.0, layer.time_ms - roofline_of(explanation, layer).launch_us / 1000);
  }
}

}  // namespace pumice::advice
