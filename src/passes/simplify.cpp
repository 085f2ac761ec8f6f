#include <array>

#include "base/interruption.h"
#include "passes/passes.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {

void simplify(Graph& graph) {
  static constexpr std::array kRewrites{
      fold_constants,  normalise_quantization, simplify_pointwise, remove_identities, merge_views,
      hoist_gathers,   gather_to_slice,        merge_common_nodes, move_quantization, recognise_activations,
      recognise_norms, recognise_attention,    fold_affine,        fold_pads,
  };
  // Real models settle in three or four rounds. The limit keeps the time linear for any graph.
  constexpr int kMostRounds = 8;

  remove_dead_code(graph);
  bool changed = true;
  for (int round = 0; changed && round < kMostRounds; ++round) {
    changed = false;
    for (const auto rewrite : kRewrites) {
      interruption_point();
      if (rewrite(graph)) changed = true;
    }
    remove_dead_code(graph);
  }
  rewrite_subgraphs(graph, simplify);
  graph.validate();
}

}  // namespace pumice
