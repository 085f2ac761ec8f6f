// f(product(x), product(x)) -> one product, whose epilogue takes two sums for each result. The two may be the
// halves of one wider product, as in GEGLU, or one may be an operand of the other's epilogue, as in SwiGLU.
#include <algorithm>

#include "passes/rewriting.h"
#include "targets/cuda/families/product/product.h"
#include "targets/cuda/lowering/match.h"
#include "targets/cuda/lowering/siblings.h"

namespace pumice::cuda {
namespace {

const Rule kGatedProduct("gpu-gated-product",
                         "Both products of a gated feed-forward layer, and the gate itself, run as one "
                         "kernel where that is faster.");

Scalar sum_term(ExprBuilder& e, int index) { return e.add({.op = ScalarOp::Accumulator, .index = index}); }

Obstacle bind_gated_product(Lowering& lowering, Product& product, Expr expr, const Node& last) {
  product.pair_halves(std::move(expr));
  product.bind();
  Epilogue& epilogue = product.problem()->epilogue;
  if (epilogue.exact) return "its input has too few channels";
  epilogue.output = MatrixView(lowering.view(last.output()), epilogue.output.column_axis);
  product.layer().outputs = lowering.layer_of(last).outputs;
  return std::nullopt;
}

void propose_gated_halves(Lowering& lowering, NodeId id) {
  const Graph& graph = lowering.graph();
  const Node& node = graph.node(id);
  const std::vector<NodeId>& readers = graph.users(node.output());
  if (readers.size() != 2 || graph.is_output(node.output()) || !result_expr(node)->empty()) return;
  const int axis = channel_axis_of(graph, node);
  const Shape& shape = graph.type(node.output()).shape;
  Slice half{Shape(shape.size(), 0), shape, Ints(shape.size(), 1)};
  half.sizes[axis] = floor_div(shape[axis], Dim(2));
  std::vector<ValueId> halves;
  std::vector<NodeId> nodes{id};
  for (int i = 0; i < 2; ++i, half.starts[axis] = half.sizes[axis]) {
    const auto found =
        std::ranges::find_if(readers, [&](NodeId reader) { return graph.node(reader).op == Op(half); });
    if (found == readers.end()) return;
    nodes.push_back(*found);
    halves.push_back(graph.node(*found).output());
  }
  const std::optional<NodeId> gate = graph.only_user(halves[0]);
  if (!gate || graph.only_user(halves[1]) != gate || graph.node(*gate).as<Pointwise>() == nullptr ||
      !shape[axis].is_multiple_of(2))
    return;
  nodes.push_back(*gate);
  propose_as_product(lowering, kGatedProduct, id, nodes, [&](Product& product) -> Obstacle {
    const Node& last = graph.node(*gate);
    const Expr& expr = last.as<Pointwise>()->expr;
    const auto is_half = [&](ValueId value) { return std::ranges::count(halves, value) > 0; };
    if (!std::ranges::all_of(last.inputs, is_half) || !is_smooth(expr))
      return "its gate reads other tensors too, or may jump";
    if (graph.type(halves[0]).quantization || graph.type(halves[1]).quantization)
      return "its halves are quantized";
    ExprBuilder e;
    Scalar result = e.splice(expr, [&](const Term& term, std::span<const Scalar>) {
      return term.op == ScalarOp::Operand
                 ? std::optional(sum_term(e, last.inputs[term.index] == halves[0] ? 0 : 1))
                 : std::nullopt;
    });
    // An overflow in the input makes both sums infinite or NaN, and zero times that is NaN.
    if (graph.value(halves[0]).watch == OverflowWatch::Reads) result = result + sum_term(e, 0) * 0;
    lowering.absorb_views(product.layer(), id, nodes);
    return bind_gated_product(lowering, product, e.finish(result), last);
  });
}

void propose_gated_pair(Lowering& lowering, NodeId id) {
  const Graph& graph = lowering.graph();
  const Node& last = graph.node(id);
  const std::optional<NodeId> gate = last.inputs.size() == kFirstEpilogueInput + 1
                                         ? private_producer(graph, last.inputs.back())
                                         : std::nullopt;
  if (!gate || !is_tuned_product(lowering, graph.node(*gate))) return;
  const Node& first = graph.node(*gate);
  if (first.inputs[0] != last.inputs[0] || first.inputs.size() != kFirstEpilogueInput ||
      with_result_expr(first.op, {}) != with_result_expr(last.op, {}) ||
      graph.type(first.inputs[1]).shape != graph.type(last.inputs[1]).shape)
    return;
  propose_as_product(lowering, kGatedProduct, id, {*gate, id}, [&](Product& product) -> Obstacle {
    if (Product(lowering, last).problem()->arithmetic != product.problem()->arithmetic)
      return "its products run in different precisions";
    ExprBuilder e;
    Scalar opening = result_expr(first)->empty() ? sum_term(e, 0) : e.splice(*result_expr(first), {});
    if (const Type& stored = graph.type(first.output()); stored.quantization)
      opening = as_stored(opening, stored);
    const Scalar result =
        e.splice(*result_expr(last), [&](const Term& term, std::span<const Scalar>) -> std::optional<Scalar> {
          if (term.op == ScalarOp::Accumulator) return sum_term(e, 1);
          return term.op == ScalarOp::Operand ? std::optional(opening) : std::nullopt;
        });
    product.add_sibling(last);
    return bind_gated_product(lowering, product, e.finish(result), last);
  });
}

}  // namespace

void propose_gated_products(Lowering& lowering) {
  for (const NodeId id : lowering.order()) {
    const Node& node = lowering.graph().node(id);
    const auto* conv = node.as<Conv>();
    if (!is_tuned_product(lowering, node) ||
        (conv != nullptr && (conv->groups > 1 || conv->window.strides.size() > 2)))
      continue;
    propose_gated_halves(lowering, id);
    propose_gated_pair(lowering, id);
  }
}

}  // namespace pumice::cuda
