// Exporters spell an activation in many ways, with the factors in any order. All of them reduce to
//
//   p(x) + q(x) * g(r(x))
//
// for polynomials p, q and r and one function g, so they are compared in that form.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>

#include "base/reversed.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kRecogniseActivation(
    "recognise-activation",
    "SiLU, GELU and HardSwish that are spelled out in arithmetic become one operation.");

/// Coefficients, from the constant up.
using Cubic = std::array<double, 4>;
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

struct GatedForm {
  Cubic p{}, q{}, r{};
  /// Erf, Tanh, Sigmoid, Exp, or Min for a clamp. Constant where there is no g.
  ScalarOp g = ScalarOp::Constant;
  double low = -kUnbounded, high = kUnbounded;

  bool is_polynomial() const { return g == ScalarOp::Constant; }
  bool is_number() const { return is_polynomial() && p == Cubic{p[0]}; }
};
using MaybeForm = std::optional<GatedForm>;

std::optional<Cubic> cubic_product(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

MaybeForm form_product(GatedForm a, GatedForm b) {
  if (!b.is_polynomial()) std::swap(a, b);
  const std::optional<Cubic> p = cubic_product(a.p, b.p), q = cubic_product(a.q, b.p);
  if (!b.is_polynomial() || !p || !q) return std::nullopt;
  a.p = *p;
  a.q = *q;
  return a;
}

MaybeForm form_sum(GatedForm a, GatedForm b) {
  if (!b.is_polynomial()) std::swap(a, b);
  if (!b.is_polynomial()) return std::nullopt;
  for (std::size_t i = 0; i < a.p.size(); ++i) a.p[i] += b.p[i];
  return a;
}

MaybeForm form_quotient(const GatedForm& a, const GatedForm& b) {
  if (b.is_number()) return form_product(a, {.p = {1 / b.p[0]}});
  // a / (1 + exp(r)) = a * sigmoid(-r)
  if (!a.is_polynomial() || b.g != ScalarOp::Exp || b.p != Cubic{1} || b.q != Cubic{1}) return std::nullopt;
  return GatedForm{.q = a.p, .r = {-b.r[0], -b.r[1], -b.r[2], -b.r[3]}, .g = ScalarOp::Sigmoid};
}

MaybeForm form_clamped(GatedForm a, double low, double high) {
  if (a.is_polynomial()) a = {.q = {1}, .r = a.p, .g = ScalarOp::Min};
  if (a.g != ScalarOp::Min || a.p != Cubic{} || a.q != Cubic{1}) return std::nullopt;
  a.low = std::max(a.low, low);
  a.high = std::min(a.high, high);
  return a.low < a.high ? MaybeForm(a) : std::nullopt;
}

MaybeForm form_of_operation(ScalarOp op, GatedForm a, GatedForm b) {
  const GatedForm minus_one{.p = {-1}};
  if ((op == ScalarOp::Min || op == ScalarOp::Max) && a.is_number()) std::swap(a, b);
  switch (op) {
    case ScalarOp::Add: return form_sum(a, b);
    case ScalarOp::Sub: return form_sum(a, form_product(b, minus_one).value());
    case ScalarOp::Neg: return form_product(a, minus_one);
    case ScalarOp::Mul: return form_product(a, b);
    case ScalarOp::Div: return form_quotient(a, b);
    case ScalarOp::Relu: return form_clamped(a, 0, kUnbounded);
    case ScalarOp::Max: return b.is_number() ? form_clamped(a, b.p[0], kUnbounded) : std::nullopt;
    case ScalarOp::Min: return b.is_number() ? form_clamped(a, -kUnbounded, b.p[0]) : std::nullopt;
    case ScalarOp::Erf:
    case ScalarOp::Tanh:
    case ScalarOp::Sigmoid:
    case ScalarOp::Exp: return a.is_polynomial() ? MaybeForm({.q = {1}, .r = a.p, .g = op}) : std::nullopt;
    default: return std::nullopt;
  }
}

MaybeForm form_of_node(const Node& node, const std::map<ValueId, GatedForm>& known) {
  std::vector<GatedForm> terms;
  for (const Term& term : node.as<Pointwise>()->expr.terms) {
    MaybeForm form;
    if (term.op == ScalarOp::Constant) {
      form = GatedForm{.p = {term.real}};
    } else if (term.op == ScalarOp::Operand) {
      if (const auto found = known.find(node.inputs[term.index]); found != known.end()) form = found->second;
    } else if (!term.args.empty()) {
      form = form_of_operation(term.op, terms[term.args.front()], terms[term.args.back()]);
    }
    if (!form || term.type != DataType::Float32) return std::nullopt;
    terms.push_back(*form);
  }
  return terms.back();
}

/// `tolerance` allows for constants that were written with few digits.
std::optional<ScalarOp> activation_of(const GatedForm& form, double tolerance) {
  const auto near = [&](const Cubic& found, const Cubic& wanted) {
    return std::equal(found.begin(), found.end(), wanted.begin(),
                      [&](double x, double y) { return std::fabs(x - y) <= tolerance * std::fabs(y); });
  };
  const Cubic half{0, 0.5};
  const bool is_gelu = near(form.p, half) && near(form.q, half);
  const double slope = std::sqrt(2 / std::numbers::pi);
  if (form.g == ScalarOp::Erf && is_gelu && near(form.r, {0, 1 / std::numbers::sqrt2})) return ScalarOp::Gelu;
  if (form.g == ScalarOp::Tanh && is_gelu && near(form.r, {0, slope, 0, slope * 0.044715}))
    return ScalarOp::GeluTanh;
  if (form.p != Cubic{}) return std::nullopt;
  if (form.g == ScalarOp::Sigmoid && form.q == Cubic{0, 1} && form.r == Cubic{0, 1}) return ScalarOp::Silu;
  if (form.g == ScalarOp::Min && form.low == 0 && form.high < kUnbounded &&
      near(form.q, {0, 1 / form.high}) && near(form.r, {form.high / 2, form.high / 6}))
    return ScalarOp::HardSwish;
  return std::nullopt;
}

/// The nearest values before `last`, and the Pointwise nodes among them that an activation could span.
struct ActivationCone {
  std::vector<ValueId> values;
  std::vector<const Node*> nodes;
  bool has_gate = false;
};

ActivationCone cone_before(const Graph& graph, const Node& last) {
  constexpr std::size_t kMostNodes = 12;
  ActivationCone cone{.nodes = {&last}};
  for (std::size_t next = 0; next < cone.nodes.size(); ++next) {
    for (const Term& term : cone.nodes[next]->as<Pointwise>()->expr.terms)
      if (term.op == ScalarOp::Erf || term.op == ScalarOp::Tanh || term.op == ScalarOp::Sigmoid ||
          term.op == ScalarOp::Exp || term.op == ScalarOp::Min)
        cone.has_gate = true;
    for (const ValueId input : cone.nodes[next]->inputs) {
      if (std::find(cone.values.begin(), cone.values.end(), input) != cone.values.end()) continue;
      cone.values.push_back(input);
      const Node* producer = producer_as<Pointwise>(graph, input);
      if (producer != nullptr && producer->inputs.size() <= 2 && !graph.type(input).quantization &&
          cone.nodes.size() < kMostNodes)
        cone.nodes.push_back(producer);
    }
  }
  return cone;
}

MaybeForm form_in_terms_of(ValueId x, const ActivationCone& cone) {
  std::map<ValueId, GatedForm> known{{x, {.p = {0, 1}}}};
  for (bool learned = true; learned;) {
    learned = false;
    for (const Node* node : reversed(cone.nodes)) {
      if (known.contains(node->output())) continue;
      if (const MaybeForm form = form_of_node(*node, known))
        learned = known.emplace(node->output(), *form).second;
    }
  }
  const auto found = known.find(cone.nodes[0]->output());
  return found != known.end() ? MaybeForm(found->second) : std::nullopt;
}

bool recognise_activation(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const auto* pointwise = node.as<Pointwise>();
  if (pointwise == nullptr || node.inputs.size() > 2) return false;
  const ScalarOp last = pointwise->expr.result().op;
  if (last != ScalarOp::Mul && last != ScalarOp::Div) return false;
  const ActivationCone cone = cone_before(graph, node);
  if (!cone.has_gate) return false;

  for (const ValueId x : cone.values) {
    const Type& type = graph.type(x);
    const MaybeForm form =
        type.shape == graph.type(node.output()).shape ? form_in_terms_of(x, cone) : std::nullopt;
    const std::optional<ScalarOp> activation =
        form ? activation_of(*form, type.element == DataType::Float16 ? 2e-3 : 2e-5) : std::nullopt;
    if (!activation) continue;
    const std::vector<ValueId> spelled = node.inputs;
    ExprBuilder e;
    graph.rewrite(id, Pointwise{e.finish(apply(*activation, {e.operand(0, DataType::Float32)}))}, {x});
    for (const ValueId input : spelled) remove_unread(graph, input, id);
    graph.origin(id).record(kRecogniseActivation.applied(
        fmt::format("the arithmetic on {} is {}", value_text(graph, x), name_of(*activation))));
    return true;
  }
  return false;
}

}  // namespace

bool recognise_activations(Graph& graph) {
  return rewrite_each_node(graph, [&](NodeId id) { return recognise_activation(graph, id); });
}

}  // namespace pumice
