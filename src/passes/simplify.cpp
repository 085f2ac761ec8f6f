#include <array>

#include "base/interruption.h"
#include "passes/passes.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

/// What a graph holds, so that a rewrite which would find nothing need not walk it.
struct Census {
  bool gathers = false, views = false, means = false, softmaxes = false, pads = false, quantized = false;
  int nodes = 0;
};

Census census_of(const Graph& graph) {
  Census census;
  for (int index = 0; index < graph.node_count(); ++index) {
    if (graph.is_removed(NodeId{index})) continue;
    const Node& node = graph.node(NodeId{index});
    ++census.nodes;
    census.gathers |= node.as<Gather>() != nullptr;
    census.views |= node.as<Reshape>() || node.as<Transpose>() || node.as<Slice>();
    census.means |= node.as<Reduce>() || node.as<LayerNorm>();
    census.softmaxes |= node.as<Softmax>() != nullptr;
    census.pads |= node.as<Pad>() != nullptr;
  }
  for (int index = 0; index < graph.value_count() && !census.quantized; ++index)
    census.quantized = graph.type(ValueId{index}).quantization.has_value();
  return census;
}

struct SimplifyingRewrite {
  bool (*run)(Graph&);
  bool Census::*needs = nullptr;
};

constexpr auto kSimplifyingRewrites = std::to_array<SimplifyingRewrite>({
    {fold_constants},
    {normalise_quantization},
    {simplify_pointwise},
    {remove_identities},
    {merge_views, &Census::views},
    {rejoin_slices, &Census::views},
    {hoist_gathers, &Census::gathers},
    {gather_to_slice, &Census::gathers},
    {merge_common_nodes},
    {move_quantization, &Census::quantized},
    {recognise_activations},
    {recognise_norms, &Census::means},
    {recognise_attention, &Census::softmaxes},
    {fold_affine},
    {fold_pads, &Census::pads},
});

}  // namespace

void simplify(Graph& graph) {
  // Real models settle in three or four rounds. The limit keeps the time linear for any graph.
  constexpr int kMostRounds = 8;

  remove_dead_code(graph);
  Census census = census_of(graph);
  // It has settled when each rewrite in turn has left it as it is.
  std::size_t idle = 0;
  for (int round = 0; idle < kSimplifyingRewrites.size() && round < kMostRounds; ++round) {
    bool changed = false;
    for (const auto& [run, needs] : kSimplifyingRewrites) {
      interruption_point();
      if (++idle > kSimplifyingRewrites.size()) break;
      if ((needs != nullptr && !(census.*needs)) || !run(graph)) continue;
      changed = true;
      idle = 0;
      census = census_of(graph);
    }
    if (!changed) break;
    remove_dead_code(graph);
    const int with_dead_code = census.nodes;
    census = census_of(graph);
    if (census.nodes != with_dead_code) idle = 0;
  }
  rewrite_subgraphs(graph, simplify);
  graph.validate();
}

}  // namespace pumice
