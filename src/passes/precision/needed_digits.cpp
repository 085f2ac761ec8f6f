// FP16 errs by a share of each number, and by a fixed amount below 6e-5. Most functions pass such an error on
// at about the same size. Those that magnify it make a demand of their argument, and that demand travels back
// through every step that would pass the error on.
#include "passes/precision/needed_digits.h"

#include <algorithm>
#include <cmath>

#include "base/reversed.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

/// A set of these.
using Demands = unsigned;
/// A periodic function reads it, so its error counts as it is, however large the value.
constexpr Demands kPhase = 1;
/// A logarithm reads it, so its smallest elements count as much as its largest.
constexpr Demands kSmallParts = 2;
/// A sum with one of those demands reads it, in which large terms cancel and their errors do not.
constexpr Demands kCancelled = 4;
/// It divides, or multiplies something beyond FP16, so it may be far below 6e-5.
constexpr Demands kFactor = 8;
/// It is added to a softmax's scores, where callers mask with the lowest float.
constexpr Demands kMask = 16;

/// The rounding of a phase below this is no worse than that of a few ordinary layers.
constexpr float kLargestHarmlessPhase = 16;
/// A logarithm that has this added to its argument is not steep.
constexpr double kLeastHarmlessFloor = 1e-2;
/// A product with no more terms than this to a sum costs little in FP32.
constexpr std::int64_t kShortSum = 64;

std::string_view reason_for(Demands demands) {
  if ((demands & kPhase) != 0) return "feeds a periodic function, which loses a digit for each of its own";
  if ((demands & kSmallParts) != 0)
    return "feeds a logarithm or a steep root, where its smallest elements count";
  if ((demands & kCancelled) != 0)
    return "feeds sums that must keep their digits although their terms cancel";
  if ((demands & kFactor) != 0) return "is a divisor or a scale, and may be too small for FP16";
  return "adds an input to a softmax's scores, and masks hold floats beyond FP16";
}

/// Which demands on an operation's result are demands on its argument `arg` too.
Demands demands_passed(const Expr& expr, const Term& term, int arg) {
  using enum ScalarOp;
  const auto is_floor = [&](int index) {
    return expr.terms[index].op == Constant && expr.terms[index].real >= kLeastHarmlessFloor;
  };
  const Demands unless_floored = std::ranges::any_of(term.args, is_floor) ? 0 : kSmallParts | kFactor;
  switch (term.op) {
    case Cast:
    case Checked:
    case Neg:
    case Mul:
    case Select: return ~Demands{0};
    case Div: return arg == 0 ? ~Demands{0} : kPhase | kSmallParts;
    case Add:
    case Sub: return kPhase | kCancelled | kMask | (unless_floored & kSmallParts);
    case Max: return kPhase | kMask | unless_floored;
    case Min: return kPhase | kMask | kSmallParts | kFactor;
    case Abs:
    case Sqrt:
    case Pow: return kPhase | kSmallParts | kFactor;
    case Relu:
    case LeakyRelu: return kPhase | kSmallParts;
    case Tanh:
    case Sigmoid:
    case Erf:
    case Sign:
    case RoundToHalf:
    case RoundToBFloat: return 0;
    default: return kPhase;
  }
}

class DigitAnalysis {
 public:
  DigitAnalysis(const Graph& graph, const KnownRanges& ranges, std::vector<WidthNeed>& needs)
      : graph_(graph),
        ranges_(ranges),
        needs_(needs),
        demands_(graph.value_count()),
        holds_input_(graph.value_count()) {
    const std::vector<NodeId> order = graph.order();
    for (const ValueId input : graph.inputs()) note_input(input);
    for (const NodeId id : order) follow_inputs(graph.node(id));
    for (const NodeId id : reversed(order)) visit(graph.node(id));
    for (int index = 0; index < graph.value_count(); ++index) {
      const Demands demands = demands_[index] & (holds_input_[index] ? ~Demands{0} : ~kMask);
      needs_[index].needs_digits |= demands != 0 && needs_[index].binds_products();
      if (demands != 0 && needs_[index].kind == WidthNeed::Kind::None && !graph.constant(ValueId{index}))
        needs_[index] = {WidthNeed::Kind::Stored, reason_for(demands)};
    }
  }

  Demands on(ValueId value) const { return demands_[static_cast<int>(value)]; }

 private:
  bool holds_input(ValueId value) const { return holds_input_[static_cast<int>(value)]; }
  void note_input(ValueId value) {
    holds_input_[static_cast<int>(value)] = is_float(graph_.type(value).element);
  }
  void demand(ValueId value, Demands demands) {
    if (is_float(graph_.type(value).element)) demands_[static_cast<int>(value)] |= demands;
  }

  /// Seeded values say nothing of how large a caller's inputs are, until a product or a norm has read them.
  void follow_inputs(const Node& node) {
    if (node.as<LayerNorm>() || node.as<Softmax>() || node.as<Attention>()) return;
    const auto operands = std::span(node.inputs).subspan(is_product(node) ? 2 : 0);
    if (std::ranges::any_of(operands, [&](ValueId input) { return holds_input(input); }))
      for (const ValueId output : node.outputs) note_input(output);
  }

  void visit(const Node& node) {
    const Demands wanted = on(node.output());
    if (const auto* pointwise = node.as<Pointwise>()) {
      visit(node, pointwise->expr, wanted);
    } else if (const auto* loops = node.as<Loops>()) {
      const Demands of_sum = visit(node, loops->epilogue, wanted);
      visit(node, loops->body, loops->reduced.empty() ? of_sum : of_sum & ~(kFactor | kMask));
    } else if (is_product(node)) {
      visit_product(node, result_expr(node) != nullptr ? visit(node, *result_expr(node), wanted) : wanted);
    } else if (node.as<Softmax>()) {
      demand(node.inputs[0], kMask);
    } else if (node.as<Attention>()) {
      if (node.inputs.size() > 3) demand(node.inputs[3], kMask);
    } else if (const auto* choice = node.as<If>()) {
      visit_subgraph(node, *choice->then_branch.graph, 1);
      visit_subgraph(node, *choice->else_branch.graph, 1);
    } else if (const auto* loop = node.as<Loop>()) {
      visit_subgraph(node, *loop->body.graph, 0);
    } else if (!node.as<LayerNorm>()) {
      const bool combines = node.as<Reduce>() || node.as<Pool>() || node.as<Cumulative>();
      for (const ValueId input : node.inputs) demand(input, combines ? wanted & ~(kFactor | kMask) : wanted);
    }
  }

  void visit_subgraph(const Node& node, const Graph& inner, std::size_t first_input) {
    std::vector<WidthNeed> needs = find_wide_values(inner, ranges_);
    const DigitAnalysis analysis(inner, ranges_, needs);
    for (std::size_t i = 0; i < inner.inputs().size(); ++i)
      demand(node.inputs[first_input + i], analysis.on(inner.inputs()[i]));
  }

  /// Gives the demands on the accumulator.
  Demands visit(const Node& node, const Expr& expr, Demands wanted) {
    if (expr.empty()) return wanted;
    const std::vector<bool> is_wide = wide_terms(node, expr);
    std::vector<Demands> demands(expr.terms.size());
    demands.back() = wanted;
    Demands of_accumulator = 0;
    for (std::size_t i = demands.size(); i-- > 0;) {
      const Term& term = expr.terms[i];
      if (!is_float(term.type)) continue;
      if (term.op == ScalarOp::Accumulator) of_accumulator |= demands[i];
      if (term.op == ScalarOp::Operand || term.op == ScalarOp::Load) {
        demand(node.inputs[term.index], demands[i]);
        continue;
      }
      for (int arg = 0; arg < std::ssize(term.args); ++arg)
        demands[term.args[arg]] |=
            (demands[i] & demands_passed(expr, term, arg)) | demands_made(expr, term, arg, is_wide);
    }
    return of_accumulator;
  }

  /// Which terms are multiples of a tensor that may be beyond FP16, such as the sums of an integer product.
  std::vector<bool> wide_terms(const Node& node, const Expr& expr) const {
    std::vector<bool> is_wide;
    for (const Term& term : expr.terms) {
      const bool reads = term.op == ScalarOp::Operand || term.op == ScalarOp::Load;
      if (!is_float(term.type)) {
        is_wide.push_back(size_of(term.type) >= 4 &&
                          (reads || term.op >= ScalarOp::Add || term.op == ScalarOp::Accumulator));
      } else if (reads) {
        is_wide.push_back(needs_[static_cast<int>(node.inputs[term.index])].binds_products());
      } else {
        is_wide.push_back((term.op == ScalarOp::Cast || term.op == ScalarOp::Mul) &&
                          std::ranges::any_of(term.args, [&](int arg) { return is_wide[arg]; }));
      }
    }
    return is_wide;
  }

  static Demands demands_made(const Expr& expr, const Term& term, int arg, const std::vector<bool>& is_wide) {
    const Term& last = expr.terms[term.args.back()];
    switch (term.op) {
      case ScalarOp::Sin:
      case ScalarOp::Cos:
      case ScalarOp::Tan:
      case ScalarOp::Rem: return kPhase;
      case ScalarOp::Log: return kSmallParts;
      case ScalarOp::Pow:
        if (arg != 0 || last.op != ScalarOp::Constant || last.real >= 0.5) return 0;
        return last.real > 0 ? kSmallParts : kFactor;
      case ScalarOp::Div: return arg == 1 ? kFactor : 0;
      case ScalarOp::Mul: return is_wide[term.args[1 - arg]] && !is_wide[term.args[arg]] ? kFactor : 0;
      default: return 0;
    }
  }

  void visit_product(const Node& node, Demands wanted) {
    const ValueId data = node.inputs[0], weights = node.inputs[1];
    demand(node.inputs[2], wanted);
    wanted &= kPhase | kSmallParts | kCancelled;
    if (!has_short_sums(node)) {
      wanted &= ~kCancelled;
      const std::optional<float> range = ranges_.of(graph_, node.output());
      if (range && *range < kLargestHarmlessPhase && !holds_input(data)) wanted &= ~kPhase;
    }
    if (wanted == 0 || !is_float(graph_.type(weights).element)) return;
    WidthNeed& need = needs_[static_cast<int>(weights)];
    if (!need.binds_products()) need = {WidthNeed::Kind::Digits, reason_for(wanted)};
    need.needs_digits = true;
    // Nothing cancels in a bank of filters with no negative weight, so its small sums have small terms.
    const bool only_adds =
        (wanted & kSmallParts) != 0 && graph_.constant(weights) != nullptr &&
        std::ranges::all_of(to_floats(*graph_.constant(weights)), [](float x) { return x >= 0; });
    for (const ValueId factor : {data, weights}) demand(factor, only_adds ? kSmallParts : kCancelled);
  }

  bool has_short_sums(const Node& node) const {
    const Shape& weights = graph_.type(node.inputs[1]).shape;
    const Dim terms = node.as<MatMul>() ? weights.end()[-2] : product(std::span(weights).subspan(1));
    return terms.is_static() && terms.value() <= kShortSum;
  }

  const Graph& graph_;
  const KnownRanges& ranges_;
  std::vector<WidthNeed>& needs_;
  std::vector<Demands> demands_;
  std::vector<bool> holds_input_;
};

}  // namespace

void add_needed_digits(const Graph& graph, const KnownRanges& ranges, std::vector<WidthNeed>& needs) {
  const DigitAnalysis analysis(graph, ranges, needs);
}

}  // namespace pumice
