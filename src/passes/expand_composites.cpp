#include <fmt/core.h>

#include <numeric>

#include "ir/masks.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kExpandComposite(
    "expand-composite",
    "A softmax, layer norm or attention for which the device has no single kernel runs "
    "as several simpler steps.");

using KeepsWhole = std::function<bool(const Graph&, const Node&)>;

/// Adds the steps before the last, and rewrites the node as the last.
class CompositeExpander {
 public:
  CompositeExpander(Graph& graph, NodeId id)
      : graph_(graph), id_(id), inputs_(graph.node(id).inputs), type_(graph.type(inputs_[0]).computed_as()) {}

  void expand(const Softmax op) {
    const ValueId x = inputs_[0], highest = step(Reduce{Reducer::Max, {op.axis}}, {x});
    const ValueId powers = step(formula(apply(ScalarOp::Exp, {in(0) - in(1)})), {x, highest});
    const ValueId total = step(Reduce{Reducer::Sum, {op.axis}}, {powers});
    if (op.logarithm) {
      graph_.rewrite(id_, formula(in(0) - in(1) - apply(ScalarOp::Log, {in(2)})), {x, highest, total});
    } else {
      graph_.rewrite(id_, formula(in(0) / in(1)), {powers, total});
    }
  }

  void expand(const LayerNorm op) {
    const ValueId x = inputs_[0];
    Reduce mean{Reducer::Mean, Ints(graph_.type(x).rank() - op.axis)};
    std::iota(mean.axes.begin(), mean.axes.end(), op.axis);
    const ValueId centred = op.subtracts_mean ? step(formula(in(0) - in(1)), {x, step(mean, {x})}) : x;
    const ValueId variance = step(mean, {step(formula(in(0) * in(0)), {centred})});
    graph_.rewrite(id_, formula(in(0) / apply(ScalarOp::Sqrt, {in(1) + op.epsilon}) * in(2) + in(3)),
                   {centred, variance, inputs_[1], inputs_[2]});
  }

  /// Gives the Softmax that it adds.
  NodeId expand(const Attention op) {
    const ValueId no_bias = graph_.add_constant(Tensor(type_, {1}));
    const ValueId products =
        step(MatMul{}, {inputs_[0], step(Transpose{{0, 1, 3, 2}}, {inputs_[1]}), no_bias});
    const ValueId scores =
        inputs_.size() > 3 ? step(formula(select(in(1) <= kReplacingMask, in(1), in(0) * op.scale + in(1))),
                                  {products, inputs_[3]})
                           : step(formula(in(0) * op.scale), {products});
    const ValueId weights = step(Softmax{3}, {scores});
    const ValueId visible = op.zeroes_hidden_rows
                                ? step(formula(select(in(1) <= Attention::kHiddenScore, 0, in(0))),
                                       {weights, step(Reduce{Reducer::Max, {3}}, {scores})})
                                : weights;
    graph_.rewrite(id_, MatMul{}, {visible, inputs_[2], no_bias});
    return graph_.producer(weights).value();
  }

 private:
  Scalar in(int input) { return builder_.operand(input, type_); }
  Pointwise formula(Scalar result) const { return {builder_.finish(result)}; }
  ValueId step(Op op, std::vector<ValueId> inputs) {
    return graph_.add(std::move(op), std::move(inputs), {.sources = graph_.node(id_).origin.sources});
  }

  Graph& graph_;
  NodeId id_;
  std::vector<ValueId> inputs_;
  DataType type_;
  ExprBuilder builder_;
};

bool expand_composite(Graph& graph, NodeId id, const KeepsWhole& keeps_whole) {
  const Node& node = graph.node(id);
  if (!(node.as<Softmax>() || node.as<LayerNorm>() || node.as<Attention>()) ||
      (keeps_whole && keeps_whole(graph, node)))
    return false;
  graph.origin(id).record(
      kExpandComposite.applied(fmt::format("this device has no single kernel for {} of {} {}",
                                           name_of(node.op), name_of(graph.type(node.inputs[0]).element),
                                           shape_text(graph.type(node.inputs[0]).shape, graph.symbols))));
  CompositeExpander expander(graph, id);
  if (const auto* softmax = node.as<Softmax>()) {
    expander.expand(*softmax);
  } else if (const auto* norm = node.as<LayerNorm>()) {
    expander.expand(*norm);
  } else {
    expand_composite(graph, expander.expand(*node.as<Attention>()), keeps_whole);
  }
  return true;
}

}  // namespace

void expand_composites(Graph& graph, const KeepsWhole& keeps_whole) {
  rewrite_each_node(graph, [&](NodeId id) { return expand_composite(graph, id, keeps_whole); });
  rewrite_subgraphs(graph, [&](Graph& inner) { expand_composites(inner, keeps_whole); });
}

}  // namespace pumice
