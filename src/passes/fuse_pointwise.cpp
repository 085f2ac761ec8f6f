#include "passes/fuse_pointwise.h"

#include <fmt/core.h>

#include <algorithm>

#include "passes/fusion.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kFusePointwise("fuse-pointwise",
                          "Elementwise steps run as one, unless the result would be too large a kernel or "
                          "would repeat costly work.");

bool has_costly_term(const Expr& expr) {
  return std::any_of(expr.terms.begin(), expr.terms.end(), [](const Term& term) {
    return (term.op >= ScalarOp::Sqrt && term.op <= ScalarOp::GeluTanh) || term.op == ScalarOp::Pow;
  });
}

bool fuse_input(Graph& graph, NodeId id, ValueId input, const EpilogueCheck& check) {
  const Node& node = graph.node(id);
  const Node* before = producer_as<Pointwise>(graph, input);
  if (before == nullptr || graph.only_user(input) != id) return false;
  const auto decline = [&](std::string_view why) {
    Decision decision =
        kFusePointwise.declined(fmt::format("{} is stored: {}", value_text(graph, input), why));
    decision.extra_bytes = 2 * optimum_bytes(graph, input);
    graph.origin(graph.producer(input).value()).record(std::move(decision));
    return false;
  };
  const Expr& first = before->as<Pointwise>()->expr;
  if (graph.type(input).count() != graph.type(node.output()).count() && has_costly_term(first))
    return decline("its reader broadcasts it, and would compute each element many times");

  Fusion fusion(graph, {});
  fusion.include(*before);
  fusion.include(node);
  Expr expr = fusion.expr();
  if (fusion.inputs().size() > kMostFusedOperands || expr.terms.size() > kMostFusedTerms ||
      is_crowded(before->origin))
    return decline(fmt::format("one kernel takes at most {} tensors and {} operations", kMostFusedOperands,
                               kMostFusedTerms));
  if (check) {
    Node proposal{Pointwise{expr}, fusion.inputs(), node.outputs, before->origin};
    proposal.origin.absorb(node.origin);
    if (const std::optional<Decision> refusal = check(graph, proposal)) return decline(refusal->why);
  }
  graph.rewrite(id, Pointwise{std::move(expr)}, fusion.inputs());
  const NodeId fused = graph.producer(input).value();
  inherit_origin(graph, id, std::move(graph.origin(fused)));
  graph.remove(fused);
  graph.origin(id).record(
      kFusePointwise.applied("its elementwise steps run as one, and nothing between them is stored"));
  return true;
}

}  // namespace

void fuse_pointwise(Graph& graph) { fuse_pointwise_where(graph, {}); }

void fuse_pointwise_where(Graph& graph, const EpilogueCheck& check) {
  rewrite_each_node(graph, [&](NodeId id) {
    // Once both sides of a diamond are in, the node at its top has one reader too.
    for (bool fused = graph.node(id).as<Pointwise>() != nullptr; fused;) {
      const std::vector<ValueId> inputs = graph.node(id).inputs;
      fused = inputs.size() <= kMostFusedOperands &&
              std::any_of(inputs.begin(), inputs.end(),
                          [&](ValueId input) { return fuse_input(graph, id, input, check); });
    }
    return false;
  });
  rewrite_subgraphs(graph, [&](Graph& inner) { fuse_pointwise_where(inner, check); });
}

}  // namespace pumice
