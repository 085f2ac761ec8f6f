#include <algorithm>
#include <cstring>

#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

std::optional<Scalar> uniform_constant(const Graph& graph, ValueId value, ExprBuilder& builder) {
  const Tensor* tensor = graph.constant(value);
  const Type& type = graph.type(value);
  if (tensor == nullptr || tensor->count() == 0 || has_channel_scales(type)) return std::nullopt;
  const Bytes& bytes = tensor->bytes();
  const std::size_t size = size_of(type.element);
  if (std::memcmp(bytes.data(), bytes.data() + size, bytes.size() - size) != 0) return std::nullopt;
  const Tensor first = decode(Tensor(type.element, {}, bytes.slice(0, size)), type);
  if (is_float(first.type()))
    return builder.real(first.cast(DataType::Float64).elements<double>()[0], first.type());
  return builder.integer(to_ints(first)[0], first.type());
}

bool is_real_constant(Scalar x, double value) {
  const Term& term = x.builder->term(x.term);
  return term.op == ScalarOp::Constant && is_float(term.type) && term.real == value;
}

std::optional<Scalar> simpler_binary(ScalarOp op, Scalar a, Scalar b) {
  if ((op == ScalarOp::Add || op == ScalarOp::Sub) && is_real_constant(b, 0)) return a;
  if ((op == ScalarOp::Mul || op == ScalarOp::Div || op == ScalarOp::Pow) && is_real_constant(b, 1)) return a;
  if ((op == ScalarOp::Add && is_real_constant(a, 0)) || (op == ScalarOp::Mul && is_real_constant(a, 1)))
    return b;
  if (op == ScalarOp::Pow && is_real_constant(b, 2)) return a * a;
  if (op == ScalarOp::Pow && is_real_constant(b, 3)) return a * a * a;
  if (op == ScalarOp::Max && is_real_constant(b, 0)) return apply(ScalarOp::Relu, {a});
  if (op == ScalarOp::Max && is_real_constant(a, 0)) return apply(ScalarOp::Relu, {b});
  return std::nullopt;
}

Scalar simplified_term(ExprBuilder& builder, Term term, const std::vector<Scalar>& earlier) {
  std::vector<Scalar> args;
  for (int& arg : term.args) {
    args.push_back(earlier[arg]);
    arg = args.back().term;
  }
  if (args.size() == 2)
    if (const std::optional<Scalar> simpler = simpler_binary(term.op, args[0], args[1])) return *simpler;
  if (term.op == ScalarOp::Cast && args[0].type() == term.type) return args[0];
  if (!args.empty() && builder.term(args[0].term).op == ScalarOp::Constant) {
    const Term& known = builder.term(args[0].term);
    if (term.op == ScalarOp::Select) return args[known.integer != 0 ? 1 : 2];
    if (term.op == ScalarOp::Cast && is_float(term.type) && is_signed_integer(known.type))
      return builder.integer(known.integer, term.type);
  }
  return builder.add(std::move(term));
}

/// The inputs that `expr` reads, renumbered in it, and any others that give the result its shape.
std::vector<ValueId> needed_inputs(const Graph& graph, const Node& node, Expr& expr) {
  std::vector<ValueId> inputs;
  Shape shape;
  const auto keep = [&](ValueId input) {
    inputs.push_back(input);
    shape = broadcast_shapes(shape, graph.type(input).shape);
  };
  std::vector<int> renumbered(node.inputs.size(), -1);
  for (const Term& term : expr.terms)
    if (term.op == ScalarOp::Operand) renumbered[term.index] = 0;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (renumbered[i] < 0) continue;
    renumbered[i] = static_cast<int>(inputs.size());
    keep(node.inputs[i]);
  }
  for (Term& term : expr.terms)
    if (term.op == ScalarOp::Operand) term.index = renumbered[term.index];
  for (const ValueId input : node.inputs)
    if (inputs.empty() || broadcast_shapes(shape, graph.type(input).shape) != shape) keep(input);
  return inputs;
}

bool simplify_pointwise_node(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const auto* pointwise = node.as<Pointwise>();
  if (pointwise == nullptr) return false;
  ExprBuilder builder;
  std::vector<Scalar> terms;
  for (const Term& term : pointwise->expr.terms) {
    if (term.op != ScalarOp::Operand) {
      terms.push_back(simplified_term(builder, term, terms));
      continue;
    }
    const ValueId input = node.inputs[term.index];
    const auto first =
        static_cast<int>(std::find(node.inputs.begin(), node.inputs.end(), input) - node.inputs.begin());
    const std::optional<Scalar> uniform = uniform_constant(graph, input, builder);
    terms.push_back(uniform ? *uniform : builder.operand(first, term.type));
  }
  Expr expr = builder.finish(terms.back());
  std::vector<ValueId> inputs = needed_inputs(graph, node, expr);
  // Not `==`, which a NaN would fail for ever.
  const auto same_op = [](const Term& a, const Term& b) { return a.op == b.op; };
  if (inputs == node.inputs && std::equal(expr.terms.begin(), expr.terms.end(), pointwise->expr.terms.begin(),
                                          pointwise->expr.terms.end(), same_op))
    return false;
  graph.rewrite(id, Pointwise{std::move(expr)}, std::move(inputs));
  return true;
}

}  // namespace

bool simplify_pointwise(Graph& graph) {
  return rewrite_each_node(graph, [&](NodeId id) { return simplify_pointwise_node(graph, id); });
}

}  // namespace pumice
