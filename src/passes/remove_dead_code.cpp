#include <algorithm>

#include "base/reversed.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kDeadCode("dead-code", "A node that no output needs is removed.");

}  // namespace

void remove_dead_code(Graph& graph) {
  std::vector<bool> needed(graph.node_count());
  for (const NodeId id : graph.needed_nodes()) needed[static_cast<int>(id)] = true;
  std::vector<NodeId> dead;
  for (int index = 0; index < graph.node_count() && dead.empty(); ++index)
    if (!needed[index] && !graph.is_removed(NodeId{index})) dead = graph.order();
  std::erase_if(dead, [&](NodeId id) { return needed[static_cast<int>(id)]; });

  RemovedNodes removed;
  for (const NodeId id : dead) removed.add(graph.node(id));
  removed.record(graph, kDeadCode, "that no output needs");
  for (const NodeId id : reversed(dead)) graph.remove(id);

  for (int index = 0; index < graph.value_count(); ++index)
    if (const ValueId id{index}; graph.users(id).empty() && !graph.is_output(id))
      graph.value(id).constant.reset();
  rewrite_subgraphs(graph, remove_dead_code);
}

}  // namespace pumice
