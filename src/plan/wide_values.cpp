#include "plan/wide_values.h"

#include <algorithm>
#include <cmath>

#include "base/reversed.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

using WidthKind = WidthNeed::Kind;

constexpr float kSmallestNormalHalf = 6.1035e-5f;
/// Other data may go further than the samples did.
constexpr float kMeasuredHeadroom = 4;

constexpr WidthNeed kHoldsSquares{WidthKind::Range,
                                  "holds squares or powers, which overflow FP16 from 256 on"};
constexpr WidthNeed kHoldsExponentials{WidthKind::Range,
                                       "holds exponentials, which overflow FP16 from 11.1 on"};
constexpr WidthNeed kHoldsLargeConstant{WidthKind::Range,
                                        "depends on a constant beyond 65504, the largest FP16"};
constexpr WidthNeed kHoldsTinyWeights{WidthKind::Range, "is too small for FP16 to hold with any precision"};
constexpr WidthNeed kHoldsIndices{WidthKind::Index,
                                  "is index arithmetic, and FP16 has whole numbers only to 2048"};
constexpr WidthNeed kBecomesIndices{WidthKind::Stored,
                                    "becomes indices or selects boxes, where rounding changes the answer"};
constexpr WidthNeed kHoldsEpsilon{WidthKind::Stored, "depends on a constant too small for FP16"};
constexpr WidthNeed kHoldsSums{WidthKind::Stored, "holds sums or products of many elements"};

WidthNeed wider_need(WidthNeed a, WidthNeed b) { return b.kind > a.kind ? b : a; }
WidthNeed only_stored(WidthNeed need) { return {std::min(need.kind, WidthKind::Stored), need.why}; }
bool is_beyond_half(double x) { return std::isfinite(x) && std::fabs(x) > kLargestHalf; }
bool is_wide_integer(DataType type) { return !is_float(type) && size_of(type) >= 4; }

/// Of a product's sums. Constants that are out of range are known to take them out of range, until others
/// bring them back. Squares and the like only might, and one of them should not turn all later layers to
/// FP32.
WidthNeed need_of_sum(WidthNeed a, WidthNeed b) {
  const auto either_is = [&](WidthNeed need) {
    return (a.binds_products() && a.why == need.why) || (b.binds_products() && b.why == need.why);
  };
  if (either_is(kHoldsLargeConstant) != either_is(kHoldsTinyWeights))
    return either_is(kHoldsLargeConstant) ? kHoldsLargeConstant : kHoldsTinyWeights;
  return wider_need(a, b).binds_products() ? only_stored(wider_need(a, b)) : WidthNeed{};
}

class WidthAnalysis {
 public:
  WidthAnalysis(const Graph& graph, const TensorNumbers& ranges)
      : graph_(graph), ranges_(ranges), needs_(graph.value_count()) {}

  std::vector<WidthNeed> run() {
    for (int index = 0; index < graph_.value_count(); ++index)
      if (graph_.constant(ValueId{index})) needs_[index] = need_of_constant(ValueId{index});
    for (const ValueId input : graph_.inputs()) need(input) = with_measurement(input, {});
    const std::vector<NodeId> order = graph_.order();
    for (const NodeId id : order)
      for (const ValueId output : graph_.node(id).outputs)
        need(output) = with_measurement(output, need_of_node(graph_.node(id)));
    std::vector<bool> feeds_index(graph_.value_count());
    for (const NodeId id : reversed(order)) mark_index_sources(graph_.node(id), feeds_index);
    return std::move(needs_);
  }

 private:
  /// Of a term. A term is `fixed` if it depends on no computed tensor.
  struct TermNeed : WidthNeed {
    bool fixed = false;
  };

  WidthNeed& need(ValueId value) { return needs_[static_cast<int>(value)]; }

  WidthNeed need_of_constant(ValueId value) const {
    if (graph_.type(value).element != DataType::Float32) return {};
    float largest = 0;
    for (const float x : graph_.constant(value)->elements<float>())
      if (std::isfinite(x)) largest = std::max(largest, std::fabs(x));
    if (largest > kLargestHalf) return kHoldsLargeConstant;
    const std::vector<NodeId>& readers = graph_.users(value);
    const auto multiplies = [&](NodeId id) {
      return is_product(graph_.node(id)) && graph_.node(id).inputs[2] != value;
    };
    if (largest == 0 || largest >= kSmallestNormalHalf) return {};
    return std::any_of(readers.begin(), readers.end(), multiplies) ? kHoldsTinyWeights : kHoldsEpsilon;
  }

  WidthNeed with_measurement(ValueId value, WidthNeed deduced) const {
    const auto found = ranges_.find(graph_.value(value).name);
    if (found == ranges_.end()) return deduced;
    if (found->second * kMeasuredHeadroom > kLargestHalf)
      return {WidthKind::Range, "was measured near or beyond 65504, the largest FP16"};
    if (found->second > 0 && found->second < kSmallestNormalHalf * kMeasuredHeadroom)
      return {WidthKind::Range, "was measured too small for FP16 to hold with any precision"};
    return deduced.kind == WidthKind::Range ? only_stored(deduced) : deduced;
  }

  WidthNeed need_of_node(const Node& node) {
    if (node.as<Softmax>() || node.as<LayerNorm>() || node.as<Attention>()) return {};
    if (const auto* pointwise = node.as<Pointwise>()) return need_of_expr(node, pointwise->expr, {});
    if (const auto* loops = node.as<Loops>())
      return need_of_expr(node, loops->epilogue, need_of_expr(node, loops->body, {}));
    if (is_product(node)) {
      WidthNeed sum = need_of_sum(need(node.inputs[0]), need(node.inputs[1]));
      if (need(node.inputs[2]).binds_products()) sum = need(node.inputs[2]);
      // An activation after the sum does not bring it back into range.
      return wider_need(only_stored(sum),
                        result_expr(node) ? need_of_expr(node, *result_expr(node), sum) : sum);
    }
    WidthNeed inherited;
    for (const ValueId input : node.inputs) inherited = wider_need(inherited, need(input));
    if (const auto* pad = node.as<Pad>(); pad != nullptr && is_beyond_half(pad->fill))
      return kHoldsLargeConstant;
    const auto* reduce = node.as<Reduce>();
    const bool accumulates =
        node.as<Cumulative>() || (reduce != nullptr && reduce->reducer <= Reducer::Product);
    return accumulates ? wider_need(inherited, kHoldsSums) : inherited;
  }

  WidthNeed need_of_expr(const Node& node, const Expr& expr, WidthNeed accumulator) {
    if (expr.empty()) return accumulator;
    std::vector<TermNeed> terms;
    for (const Term& term : expr.terms) {
      if (!is_float(term.type)) {
        terms.emplace_back();
      } else if (term.op == ScalarOp::Operand || term.op == ScalarOp::Load) {
        terms.push_back({need(node.inputs[term.index]), graph_.constant(node.inputs[term.index]) != nullptr});
      } else if (term.op == ScalarOp::Accumulator) {
        terms.push_back({accumulator});
      } else if (term.op == ScalarOp::Constant) {
        const bool is_tiny = term.real != 0 && std::fabs(term.real) < kSmallestNormalHalf;
        terms.push_back({is_beyond_half(term.real) ? kHoldsLargeConstant
                         : is_tiny                 ? kHoldsEpsilon
                                                   : WidthNeed{},
                         true});
      } else {
        const bool fixed =
            std::all_of(term.args.begin(), term.args.end(), [&](int arg) { return terms[arg].fixed; });
        terms.push_back({need_of_operation(expr, term, terms), fixed});
      }
    }
    return terms.back();
  }

  static WidthNeed need_of_operation(const Expr& expr, const Term& term, const std::vector<TermNeed>& terms) {
    const int first = term.args[term.op == ScalarOp::Select ? 1 : 0], last = term.args.back();
    const TermNeed &a = terms[first], &b = terms[last];
    const Term &left = expr.terms[first], &right = expr.terms[last];
    const bool right_is_number = right.op == ScalarOp::Constant;
    switch (term.op) {
      case ScalarOp::Cast: return is_wide_integer(left.type) ? kHoldsIndices : static_cast<WidthNeed>(a);
      case ScalarOp::Exp:
      case ScalarOp::Sinh:
      case ScalarOp::Cosh: return kHoldsExponentials;
      case ScalarOp::Sqrt: return only_stored(a);
      case ScalarOp::Pow:
        return right_is_number && std::fabs(right.real) < 1 ? only_stored(a) : kHoldsSquares;
      case ScalarOp::Mul: return first == last ? kHoldsSquares : combined_need(a, b);
      // Dividing by a sum of squares or of exponentials normalises.
      case ScalarOp::Div:
        return b.kind == WidthKind::Range && !a.fixed && !b.fixed ? WidthNeed{} : combined_need(a, b);
      // exp(x) - 1 is an ELU's, which takes it only below zero.
      case ScalarOp::Sub:
        return left.op == ScalarOp::Exp && right_is_number && right.real == 1 && has_branch(expr)
                   ? WidthNeed{}
                   : combined_need(a, b);
      // A Clip may have the largest float for a bound.
      case ScalarOp::Min:
        return right_is_number && right.real > kLargestHalf ? WidthNeed(a) : combined_need(a, b);
      case ScalarOp::Max:
        return right_is_number && right.real < -kLargestHalf ? WidthNeed(a) : combined_need(a, b);
      default: break;
    }
    const bool is_tamed = (term.op >= ScalarOp::Log && term.op <= ScalarOp::Sigmoid) ||
                          term.op == ScalarOp::Sign || term.op == ScalarOp::RoundToHalf;
    return is_tamed ? WidthNeed{} : combined_need(a, b);
  }

  static bool has_branch(const Expr& expr) {
    return std::any_of(expr.terms.begin(), expr.terms.end(), [](const Term& term) {
      return term.op == ScalarOp::Select || term.op == ScalarOp::Min;
    });
  }

  /// Short of a Range, a need ends where the value meets an ordinary activation.
  static WidthNeed combined_need(const TermNeed& a, const TermNeed& b) {
    const WidthNeed widest = wider_need(a, b);
    const auto is_ordinary = [](const TermNeed& x) { return x.kind == WidthKind::None && !x.fixed; };
    const bool adds_epsilon =
        (a.fixed && a.kind == WidthKind::Stored) || (b.fixed && b.kind == WidthKind::Stored);
    return widest.kind == WidthKind::Range || adds_epsilon || !(is_ordinary(a) || is_ordinary(b))
               ? widest
               : WidthNeed{};
  }

  void mark_index_sources(const Node& node, std::vector<bool>& feeds_index) {
    const auto mark = [&](ValueId value) {
      if (!is_float(graph_.type(value).element)) return;
      feeds_index[static_cast<int>(value)] = true;
      need(value) = wider_need(need(value), kBecomesIndices);
    };
    const bool output_feeds = node.outputs.size() == 1 && feeds_index[static_cast<int>(node.output())];
    if (node.as<NonMaxSuppression>()) std::for_each(node.inputs.begin(), node.inputs.end(), mark);
    if (output_feeds)
      for (const ValueId input : selected_inputs(graph_, node)) mark(input);
    const auto* loops = node.as<Loops>();
    for (const Expr* expr : {result_expr(node), loops != nullptr ? &loops->body : nullptr}) {
      if (expr == nullptr || expr->empty()) continue;
      std::vector<bool> feeds(expr->terms.size());
      feeds.back() = output_feeds;
      for (std::size_t i = feeds.size(); i-- > 0;) {
        const Term& term = expr->terms[i];
        if (!feeds[i] && !(term.op == ScalarOp::Cast && is_wide_integer(term.type))) continue;
        if (term.op == ScalarOp::Operand || term.op == ScalarOp::Load) mark(node.inputs[term.index]);
        for (const int arg : term.args) feeds[arg] = true;
      }
    }
  }

  const Graph& graph_;
  const TensorNumbers& ranges_;
  std::vector<WidthNeed> needs_;
};

}  // namespace

std::vector<WidthNeed> find_wide_values(const Graph& graph, const TensorNumbers& ranges) {
  return WidthAnalysis(graph, ranges).run();
}

}  // namespace pumice
