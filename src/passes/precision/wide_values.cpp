#include "passes/precision/wide_values.h"

#include <algorithm>
#include <cmath>

#include "base/reversed.h"
#include "passes/precision/tensor_ranges.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

using WidthKind = WidthNeed::Kind;

/// Nothing holds back a residual sum that only norms read, so real data may take it this much further than
/// other tensors, beyond what seeded inputs do.
constexpr float kResidualHeadroom = 16;

constexpr WidthNeed kHoldsSquares{WidthKind::Range,
                                  "holds squares or powers, which overflow FP16 from 256 on"};
constexpr WidthNeed kHoldsExponentials{WidthKind::Range,
                                       "holds exponentials, which overflow FP16 from 11.1 on"};
constexpr WidthNeed kHoldsLargeConstant{WidthKind::Range,
                                        "depends on a constant beyond 65504, the largest FP16", true};
constexpr WidthNeed kHoldsTinyWeights{WidthKind::Range, "is too small for FP16 to hold with any precision",
                                      true};
constexpr WidthNeed kHoldsIndices{
    WidthKind::Index, "is index arithmetic, and FP16 has whole numbers only to 2048", false, true};
constexpr WidthNeed kBecomesIndices{WidthKind::Stored,
                                    "becomes indices or selects boxes, where rounding changes the answer"};
constexpr WidthNeed kHoldsEpsilon{WidthKind::Stored, "depends on a constant too small for FP16"};
constexpr WidthNeed kHoldsSums{WidthKind::Stored, "holds sums or products of many elements"};
constexpr WidthNeed kMeasuredLarge{WidthKind::Range, "was measured near or beyond 65504, the largest FP16",
                                   true};
constexpr WidthNeed kMeasuredSmall{WidthKind::Range,
                                   "was measured too small for FP16 to hold with any precision", true};
constexpr WidthNeed kProbedLarge{WidthKind::Range,
                                 "comes near or beyond 65504, the largest FP16, on seeded inputs"};
constexpr WidthNeed kProbedSmall{WidthKind::Range, "is too small for FP16 on seeded inputs"};
constexpr WidthNeed kGrowingResidual{
    WidthKind::Stored, "is a residual sum that only norms read, and nothing keeps it below 65504"};

WidthNeed wider_need(WidthNeed a, WidthNeed b) {
  WidthNeed wider = std::pair(b.kind, b.is_certain) > std::pair(a.kind, a.is_certain) ? b : a;
  wider.needs_digits = a.needs_digits || b.needs_digits;
  return wider;
}

bool is_tiny(WidthNeed need) {
  return need.kind == WidthKind::Range && (need.why == kHoldsTinyWeights.why ||
                                           need.why == kMeasuredSmall.why || need.why == kProbedSmall.why);
}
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

/// Its last step adds two computed tensors.
bool adds_activations(const Graph& graph, const Node& node) {
  const Expr* expr = result_expr(node);
  if (expr == nullptr || expr->empty() || expr->result().op != ScalarOp::Add) return false;
  return std::ranges::none_of(expr->result().args, [&](int arg) {
    const Term& term = expr->terms[arg];
    return term.op == ScalarOp::Constant ||
           (term.op == ScalarOp::Operand && graph.constant(node.inputs[term.index]));
  });
}

/// Which terms decide where a Load reads.
std::vector<bool> coordinate_sources(const Expr& expr) {
  std::vector<bool> feeds(expr.terms.size());
  for (std::size_t i = feeds.size(); i-- > 0;)
    if (feeds[i] || expr.terms[i].op == ScalarOp::Load)
      for (const int arg : expr.terms[i].args) feeds[arg] = true;
  return feeds;
}

class WidthAnalysis {
 public:
  WidthAnalysis(const Graph& graph, const KnownRanges& ranges)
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
    std::vector<Norms> norms(graph_.value_count());
    for (const NodeId id : reversed(order)) mark_residual_sum(graph_.node(id), norms);
    return std::move(needs_);
  }

 private:
  /// Of a term. A term is `fixed` if it depends on no computed tensor.
  struct TermNeed : WidthNeed {
    bool fixed = false;
  };

  /// What reads a value, directly or through sums and views. With several readers, the last of these holds.
  enum class Norms : std::uint8_t { Unread, Centred, RootMeanSquare, NotOnlyNorms };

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
    const std::optional<float> range = ranges_.of(graph_, value);
    if (!range || !is_float(graph_.type(value).computed_as())) return deduced;
    const bool is_measured = range_of(graph_, value, ranges_.measured).has_value();
    if (is_too_large_for_half(*range))
      return wider_need(is_measured ? kMeasuredLarge : deduced, is_measured ? deduced : kProbedLarge);
    if (is_too_small_for_half(*range))
      return wider_need(is_measured ? kMeasuredSmall : deduced, is_measured ? deduced : kProbedSmall);
    // Seeded inputs cannot overrule what the arithmetic suggests, but only what they themselves did.
    const bool is_overruled =
        is_measured || deduced.why == kProbedLarge.why || deduced.why == kProbedSmall.why;
    return is_overruled && deduced.kind == WidthKind::Range ? only_stored(deduced) : deduced;
  }

  /// A norm ignores its input's scale, so training leaves that free to grow. Models with RMS norms are mostly
  /// trained in BFloat16, and so were never held to FP16's range.
  void mark_residual_sum(const Node& node, std::vector<Norms>& norms) {
    const Norms of_result = norms[static_cast<int>(node.output())];
    const bool is_sum = adds_activations(graph_, node);
    const bool only_selects = !selected_inputs(graph_, node).empty();
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      Norms reader = Norms::NotOnlyNorms;
      if (const auto* norm = node.as<LayerNorm>(); norm != nullptr && i == 0) {
        reader = norm->subtracts_mean ? Norms::Centred : Norms::RootMeanSquare;
      } else if (only_selects || (is_sum && (!is_product(node) || i >= kFirstEpilogueInput))) {
        reader = of_result;
      }
      Norms& known = norms[static_cast<int>(node.inputs[i])];
      known = std::max(known, reader);
    }
    if (!is_sum || of_result == Norms::Unread || of_result == Norms::NotOnlyNorms ||
        range_of(graph_, node.output(), ranges_.measured))
      return;
    const std::optional<float> seeded = ranges_.of(graph_, node.output());
    if (seeded ? is_too_large_for_half(*seeded * kResidualHeadroom) : of_result == Norms::RootMeanSquare)
      need(node.output()) = wider_need(need(node.output()), kGrowingResidual);
  }

  /// A sum of a few elements is no more likely to overflow than an Add.
  bool is_short_sum(const Node& reduce) const {
    constexpr std::int64_t kMostTerms = 8;
    Dim terms = 1;
    for (const std::int64_t axis : reduce.as<Reduce>()->axes)
      terms = terms * graph_.type(reduce.inputs[0]).shape[axis];
    return reduce.as<Reduce>()->reducer == Reducer::Sum && terms.upper_bound(graph_.symbols) <= kMostTerms;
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
        node.as<Cumulative>() ||
        (reduce != nullptr && reduce->reducer <= Reducer::Product && !is_short_sum(node));
    return accumulates ? wider_need(inherited, kHoldsSums) : inherited;
  }

  WidthNeed need_of_expr(const Node& node, const Expr& expr, WidthNeed accumulator) {
    if (expr.empty()) return accumulator;
    std::vector<TermNeed> terms;
    // A position says where to sample, and has no bearing on how large the samples are.
    const std::vector<bool> is_position = coordinate_sources(expr);
    for (const Term& term : expr.terms) {
      if (!is_float(term.type) || is_position[terms.size()]) {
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
      // A branch that is too small for FP16 is lost in a residual sum anyway.
      case ScalarOp::Add:
        return (is_tiny(a) && is_ordinary(b)) || (is_tiny(b) && is_ordinary(a)) ? WidthNeed{}
                                                                                : combined_need(a, b);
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
        if (right_is_number && right.real > kLargestHalf) return a;
        return right_is_number && (a.why == kHoldsExponentials.why || a.why == kHoldsSquares.why)
                   ? WidthNeed{}
                   : combined_need(a, b);
      case ScalarOp::Max:
        return right_is_number && right.real < -kLargestHalf ? WidthNeed(a) : combined_need(a, b);
      default: break;
    }
    const bool is_tamed = (term.op >= ScalarOp::Log && term.op <= ScalarOp::Sigmoid) ||
                          term.op == ScalarOp::Sign || term.op == ScalarOp::RoundToHalf;
    return is_tamed ? WidthNeed{} : combined_need(a, b);
  }

  static bool is_ordinary(const TermNeed& x) { return x.kind == WidthKind::None && !x.fixed; }

  static bool has_branch(const Expr& expr) {
    return std::any_of(expr.terms.begin(), expr.terms.end(), [](const Term& term) {
      return term.op == ScalarOp::Select || term.op == ScalarOp::Min;
    });
  }

  /// Short of a Range, a need ends where the value meets an ordinary activation.
  static WidthNeed combined_need(const TermNeed& a, const TermNeed& b) {
    const WidthNeed widest = wider_need(a, b);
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
        const bool jumps = (term.op == ScalarOp::Cast && is_wide_integer(term.type)) ||
                           term.op == ScalarOp::Floor || term.op == ScalarOp::Ceil;
        if (!feeds[i] && !jumps) continue;
        if (term.op == ScalarOp::Operand || term.op == ScalarOp::Load) mark(node.inputs[term.index]);
        for (const int arg : term.args) feeds[arg] = true;
      }
    }
  }

  const Graph& graph_;
  const KnownRanges& ranges_;
  std::vector<WidthNeed> needs_;
};

}  // namespace

std::optional<float> KnownRanges::of(const Graph& graph, ValueId value) const {
  const std::optional<float> range = range_of(graph, value, measured);
  return range || seeded == nullptr ? range : range_of(graph, value, *seeded);
}

std::vector<WidthNeed> find_wide_values(const Graph& graph, const KnownRanges& ranges) {
  return WidthAnalysis(graph, ranges).run();
}

}  // namespace pumice
