// c = x - mean(x); c / sqrt(mean(c * c) + epsilon) * scale + bias -> LayerNorm(x). Without the first step it
// is an RMS norm.
#include <fmt/core.h>

#include <algorithm>

#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kRecogniseNorm(
    "recognise-norm",
    "A layer norm or RMS norm that is spelled out runs as one step, which never stores its squares.");

const Node* mean_over_last_axes(const Graph& graph, ValueId value) {
  const Node* node = producer_as<Reduce>(graph, value);
  if (node == nullptr || graph.type(value).quantization) return nullptr;
  const Reduce& reduce = *node->as<Reduce>();
  const bool matches = reduce.reducer == Reducer::Mean && !reduce.axes.empty() &&
                       reduce.axes[0] + std::ssize(reduce.axes) == graph.type(value).rank();
  return matches ? node : nullptr;
}

/// (variance + epsilon) ^ power
struct VariancePower {
  double epsilon = 0, power = 1;
};

/// Follows a Pointwise of one input that only adds epsilon or changes the power.
std::optional<VariancePower> after_step(const Expr& expr, VariancePower state) {
  int current = -1;
  for (int i = 0; i < std::ssize(expr.terms); ++i) {
    const Term& term = expr.terms[i];
    if (term.op == ScalarOp::Constant) continue;
    if (term.op != ScalarOp::Operand) {
      if (term.args.empty()) return std::nullopt;
      const bool is_first = term.args[0] == current;
      const Term& other = expr.terms[is_first ? term.args.back() : term.args[0]];
      const bool has_number = other.op == ScalarOp::Constant && (is_first || term.args.back() == current);
      if (term.op == ScalarOp::Sqrt && is_first) {
        state.power /= 2;
      } else if (term.op == ScalarOp::Add && has_number && state.power == 1) {
        state.epsilon += other.real;
      } else if (term.op == ScalarOp::Pow && has_number && is_first) {
        state.power *= other.real;
      } else if (term.op == ScalarOp::Div && has_number && !is_first && other.real == 1) {
        state.power = -state.power;
      } else {
        return std::nullopt;
      }
    }
    current = i;
  }
  return current + 1 == std::ssize(expr.terms) ? std::optional(state) : std::nullopt;
}

/// The node that divides `centred` by the deviation, and the epsilon on the way there.
std::optional<std::pair<NodeId, float>> find_normalising_node(const Graph& graph, ValueId variance,
                                                              ValueId centred) {
  constexpr int kMostSteps = 5;
  std::optional<VariancePower> state = VariancePower{};
  ValueId value = variance;
  for (int step = 0; step < kMostSteps && state && !graph.type(value).quantization; ++step) {
    const std::optional<NodeId> id = graph.only_user(value);
    if (!id || !graph.node(*id).as<Pointwise>()) break;
    const Node& node = graph.node(*id);
    const auto product = binary_inputs(node, ScalarOp::Mul);
    if ((state->power == 0.5 && binary_inputs(node, ScalarOp::Div) == std::pair(centred, value)) ||
        (state->power == -0.5 &&
         (product == std::pair(centred, value) || product == std::pair(value, centred))))
      return std::pair(*id, static_cast<float>(state->epsilon));
    if (node.inputs.size() != 1) break;
    state = after_step(node.as<Pointwise>()->expr, *state);
    value = node.output();
  }
  return std::nullopt;
}

/// The x of x - mean(x), or nothing.
std::optional<ValueId> uncentred_value(const Graph& graph, ValueId centred, const Reduce& mean) {
  const Node* node = producer_as<Pointwise>(graph, centred);
  const auto difference = node != nullptr ? binary_inputs(*node, ScalarOp::Sub) : std::nullopt;
  if (!difference || graph.type(centred).quantization) return std::nullopt;
  const Node* average = mean_over_last_axes(graph, difference->second);
  const bool matches =
      average != nullptr && *average->as<Reduce>() == mean && average->inputs[0] == difference->first;
  return matches ? std::optional(difference->first) : std::nullopt;
}

bool recognise_norm(Graph& graph, NodeId id) {
  const Node& mean = graph.node(id);
  if (!mean.as<Reduce>() || mean_over_last_axes(graph, mean.output()) == nullptr ||
      graph.type(mean.output()).computed_as() != DataType::Float32 || graph.type(mean.inputs[0]).quantization)
    return false;
  const Node* square = producer_as<Pointwise>(graph, mean.inputs[0]);
  const auto factors = square != nullptr ? binary_inputs(*square, ScalarOp::Mul) : std::nullopt;
  if (!factors || factors->first != factors->second) return false;
  const ValueId centred = factors->first;
  const auto found = find_normalising_node(graph, mean.output(), centred);
  if (!found) return false;

  const std::optional<ValueId> x = uncentred_value(graph, centred, *mean.as<Reduce>());
  const LayerNorm norm{static_cast<int>(mean.as<Reduce>()->axes[0]), found->second, x.has_value()};
  const std::vector<ValueId> spelled = graph.node(found->first).inputs;
  const float one = 1;
  graph.rewrite(found->first, norm,
                {x.value_or(centred), graph.add_constant(float_tensor({1}, {&one, 1})),
                 graph.add_constant(Tensor(DataType::Float32, {1}))});
  for (const ValueId input : spelled) remove_unread(graph, input, found->first);
  graph.origin(found->first)
      .record(kRecogniseNorm.applied(fmt::format(
          "these nodes are {} of {}; its squares and variance are computed in FP32 and never stored",
          x ? "a layer norm" : "an RMS norm", value_text(graph, x.value_or(centred)))));
  return true;
}

/// Takes in the multiplication by a scale, or the addition of a bias, that follows.
bool absorb_norm_parameter(Graph& graph, NodeId id) {
  const Node& norm = graph.node(id);
  const ValueId y = norm.output();
  const std::optional<NodeId> next = graph.only_user(y);
  if (!next || graph.type(y).quantization || !is_filled_with(graph, norm.inputs[2], 0)) return false;
  const Node& follower = graph.node(*next);
  const auto scaling =
      is_filled_with(graph, norm.inputs[1], 1) ? binary_inputs(follower, ScalarOp::Mul) : std::nullopt;
  const auto operands = scaling ? scaling : binary_inputs(follower, ScalarOp::Add);
  if (!operands) return false;
  const ValueId parameter = operands->first == y ? operands->second : operands->first;
  const Shape& shape = graph.type(y).shape;
  const Shape normalised(shape.begin() + norm.as<LayerNorm>()->axis, shape.end());
  if (!graph.constant(parameter) || graph.type(follower.output()).shape != shape ||
      graph.type(parameter).count() != product(normalised) ||
      graph.type(parameter).rank() < std::ssize(normalised) ||
      !std::equal(normalised.rbegin(), normalised.rend(), graph.type(parameter).shape.rbegin()))
    return false;
  set_input(graph, id, scaling ? 1 : 2,
            graph.add_constant(decoded_constant(graph, parameter).reshaped(static_sizes(normalised)),
                               graph.value(parameter).name));
  take_over_output(graph, id, *next);
  graph.origin(id).absorb(follower.origin);
  graph.remove(*next);
  return true;
}

}  // namespace

bool recognise_norms(Graph& graph) {
  return rewrite_each_node(graph, [&](NodeId id) {
    if (!graph.node(id).as<LayerNorm>()) return recognise_norm(graph, id);
    const bool took_one = absorb_norm_parameter(graph, id);
    if (took_one) absorb_norm_parameter(graph, id);
    return took_one;
  });
}

}  // namespace pumice
