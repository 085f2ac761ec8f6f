#include "passes/precision/watch_overflow.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ir/run_checks.h"
#include "ir/subgraphs.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kOwnInfinities(
    kOwnInfinitiesRule,
    "An infinity or a NaN that a layer makes by the model's own arithmetic, as a division "
    "by zero does, is not taken for an FP16 overflow.");
const Rule kOwnNans(kOwnNansRule,
                    "A NaN that a layer makes outside a function's domain, as the root of a negative number "
                    "is, is not taken for an FP16 overflow. An infinity from that layer is.");
const Rule kShownInfinities(kShownInfinitiesRule,
                            "On a GPU, a function that is fused into a product and would hide an FP16 "
                            "overflow, such as a sigmoid, gives NaN "
                            "for an infinite sum, so that the run notices it. A run with a real infinity "
                            "there is then done in FP32.");
const Rule kWatchedEpilogue("fp16-watched-epilogue",
                            "On a GPU, work that would hide an FP16 overflow in a result that cannot show "
                            "it, such as a comparison, runs "
                            "after the product and not in its epilogue, so that its input can be tested.");

/// Each result of a product reads all of a pixel's channels. If an infinity meets weights of both signs
/// there, a function that drops only one of the two infinities cannot hide it. With this many results, it
/// mostly does.
constexpr std::int64_t kEnoughChannels = 16;

/// What may make a value infinite or NaN. Of two causes, the later holds.
enum class Infinities : std::uint8_t { None, Own, Overflow };

/// How a value's size follows that of the caller's inputs.
enum class Growth : std::uint8_t { Bounded, AsInput, Amplified };

/// Which functions that drop an infinity are taken to be harmless.
enum class Leniency : std::uint8_t { None, OneSided, Clamps };

bool is_number(const Term& term) { return term.op == ScalarOp::Constant; }

/// Whether the expression's result is infinite or NaN wherever a term that `is_source` is.
bool shows_infinities(const Expr& expr, Leniency leniency,
                      const std::function<bool(const Term&)>& is_source) {
  using enum ScalarOp;
  std::vector<bool> shows;
  for (const Term& term : expr.terms) {
    const auto from = [&](int arg) -> bool { return shows[term.args[arg]]; };
    const bool from_any = std::ranges::any_of(term.args, [&](int arg) { return shows[arg]; });
    bool passes = false;
    switch (term.op) {
      case Operand:
      case Load:
      case Accumulator: passes = is_source(term); break;
      case Select: passes = from(1) && from(2); break;
      case Div:
      case Rem: passes = from(0); break;
      case Pow: passes = from(0) && expr.terms[term.args[1]].real > 0; break;
      case Relu:
      case Gelu:
      case Exp:
      case Softplus: passes = from(0) && leniency >= Leniency::OneSided; break;
      case Min:
      case Max: passes = from_any && leniency == Leniency::Clamps; break;
      case Sign:
      case Atan:
      case Tanh:
      case Erf:
      case Sigmoid: break;
      default: passes = from_any;
    }
    shows.push_back(passes && is_float(term.type));
  }
  return shows.back();
}

/// The last term of the sums and products with leaves through which alone the term `source` is read.
int end_of_linear_steps(const Expr& expr, int source) {
  for (;;) {
    const auto reads_it = [&](const Term& term) { return std::ranges::count(term.args, source) > 0; };
    const auto is_plain = [&](int arg) { return arg == source || expr.terms[arg].args.empty(); };
    const auto next = std::ranges::find_if(expr.terms, reads_it);
    if (std::ranges::count_if(expr.terms, reads_it) != 1 || next->op < ScalarOp::Add ||
        next->op > ScalarOp::Mul || !std::ranges::all_of(next->args, is_plain))
      return source;
    source = static_cast<int>(next - expr.terms.begin());
  }
}

bool has_upper_bound(const Expr& expr) {
  const Term& result = expr.result();
  const auto is_bound = [&](int arg) { return is_number(expr.terms[arg]); };
  return result.op == ScalarOp::Sigmoid || result.op == ScalarOp::Tanh ||
         (result.op == ScalarOp::Min && std::ranges::any_of(result.args, is_bound));
}

/// What is known of a term's sign. A later one says more.
enum class Sign : std::uint8_t { Any, NotNegative, Positive };

Sign sign_of(const Expr& expr, const Term& term, const std::vector<Sign>& signs) {
  const auto is_positive = [&](int arg) { return signs[arg] == Sign::Positive; };
  const Sign first = term.args.empty() ? Sign::Any : signs[term.args.front()];
  const Sign last = term.args.empty() ? Sign::Any : signs[term.args.back()];
  switch (term.op) {
    case ScalarOp::Constant:
      return term.real > 0 ? Sign::Positive : term.real == 0 ? Sign::NotNegative : Sign::Any;
    case ScalarOp::Abs:
    case ScalarOp::Relu:
    case ScalarOp::Exp: return Sign::NotNegative;
    case ScalarOp::Mul: return term.args[0] == term.args[1] ? Sign::NotNegative : Sign::Any;
    case ScalarOp::Max: return std::max(first, last);
    case ScalarOp::Add: return std::min(first, last) == Sign::Any ? Sign::Any : std::max(first, last);
    case ScalarOp::Sqrt: {
      // The root of a sum with a positive number is taken to be that of a variance and its epsilon.
      const Term& radicand = expr.terms[term.args[0]];
      const bool has_epsilon =
          radicand.op == ScalarOp::Add && std::ranges::any_of(radicand.args, is_positive);
      return has_epsilon ? Sign::Positive : Sign::NotNegative;
    }
    default: return Sign::Any;
  }
}

/// Whether its terms divide by what may be zero, or bring an infinity of their own.
bool makes_infinities(const Expr& expr) {
  std::vector<Sign> signs;
  for (const Term& term : expr.terms) {
    const auto may_be_zero = [&](int arg) {
      return signs[arg] != Sign::Positive && !is_number(expr.terms[arg]);
    };
    const auto is_infinite = [&](int arg) {
      return is_number(expr.terms[arg]) && std::isinf(expr.terms[arg].real);
    };
    const bool is_pole =
        term.op == ScalarOp::Atanh ||
        ((term.op == ScalarOp::Div || term.op == ScalarOp::Log) && may_be_zero(term.args.back())) ||
        (term.op == ScalarOp::Pow && may_be_zero(term.args[0]) && !(expr.terms[term.args[1]].real > 0));
    const bool is_clip = term.op == ScalarOp::Min || term.op == ScalarOp::Max;
    if (is_float(term.type) && (is_pole || (!is_clip && std::ranges::any_of(term.args, is_infinite))))
      return true;
    signs.push_back(sign_of(expr, term, signs));
  }
  return false;
}

std::vector<const Expr*> expressions_of(const Node& node) {
  if (const auto* loops = node.as<Loops>()) return {&loops->body, &loops->epilogue};
  if (const Expr* expr = result_expr(node)) return {expr};
  return {};
}

bool applies_any(const Node& node, std::initializer_list<ScalarOp> ops) {
  const auto is_one = [&](const Term& term) {
    return is_float(term.type) && std::ranges::count(ops, term.op) > 0;
  };
  return std::ranges::any_of(expressions_of(node),
                             [&](const Expr* expr) { return std::ranges::any_of(expr->terms, is_one); });
}

class OverflowWatcher {
 public:
  OverflowWatcher(Graph& graph, const std::vector<Infinities>& of_inputs) : graph_(graph) {
    for (std::size_t i = 0; i < of_inputs.size(); ++i)
      facts_[graph.inputs()[i]] = {of_inputs[i], Growth::AsInput};
    for (const NodeId id : graph.order()) visit(id);
  }

  Infinities infinities(ValueId value) {
    const Tensor* constant = graph_.constant(value);
    if (constant == nullptr) return facts_[value].infinities;
    return is_all_finite(*constant) ? Infinities::None : Infinities::Own;
  }

  void watch_outputs() {
    for (const Output& output : graph_.outputs()) watch_reads(output.value);
  }

 private:
  struct Facts {
    Infinities infinities = Infinities::None;
    Growth growth = Growth::Bounded;
  };

  bool may_overflow(ValueId value) { return facts_[value].infinities == Infinities::Overflow; }
  void watch_reads(ValueId value) {
    if (may_overflow(value)) graph_.value(value).watch = OverflowWatch::Reads;
  }

  /// A product's factors are left out, since its sums never stand for an infinity by design.
  std::span<const ValueId> operands_of(const Node& node) const {
    return std::span(node.inputs).subspan(is_product(node) ? 2 : 0);
  }

  bool has_own_infinities(const Node& node) {
    const auto is_own = [&](ValueId input) { return infinities(input) == Infinities::Own; };
    const auto* pad = node.as<Pad>();
    return std::ranges::any_of(operands_of(node), is_own) || (pad != nullptr && !std::isfinite(pad->fill)) ||
           std::ranges::any_of(expressions_of(node),
                               [](const Expr* expr) { return makes_infinities(*expr); });
  }

  void visit(NodeId id) {
    const Node& node = graph_.node(id);
    if (node.as<If>() || node.as<Loop>()) return visit_subgraphs(id);
    Facts facts;
    for (const ValueId input : node.inputs) {
      if (may_overflow(input)) facts.infinities = Infinities::Overflow;
      facts.growth = std::max(facts.growth, facts_[input].growth);
    }
    if (is_product(node) && facts.growth == Growth::AsInput) facts.growth = Growth::Amplified;
    if (const Expr* expr = result_expr(node); expr != nullptr && !expr->empty() && has_upper_bound(*expr))
      facts.growth = Growth::Bounded;
    if (is_product(node)) {
      if (graph_.value(node.inputs[1]).is_narrowed) facts.infinities = Infinities::Overflow;
      if (facts.infinities == Infinities::Overflow && !keep_visible_in_epilogue(id))
        return split_epilogue(id);
    }
    const bool has_own = has_own_infinities(node);
    const bool is_generated = node.as<Pointwise>() || node.as<Loops>();
    if (!is_product(node) && ((has_own && is_generated) || can_hide(node)))
      for (const ValueId input : node.inputs) watch_reads(input);
    record_own_results(id, has_own);

    for (const ValueId output : node.outputs) {
      Value& value = graph_.value(output);
      Facts& result = facts_[output] = facts;
      if (!is_float(value.type.element)) {
        result = {};
      } else if (has_own && is_generated) {
        // Its inputs are watched, so an infinity in it is the model's own, unless its rounding made that.
        result.infinities = Infinities::Own;
        if (value.is_narrowed) value.watch = OverflowWatch::Rounding;
      } else if (has_own && !is_product(node) && !node.as<Attention>()) {
        result.infinities = std::max(result.infinities, Infinities::Own);
      } else if (value.is_narrowed) {
        result.infinities = Infinities::Overflow;
      }
    }
  }

  /// Tells a run that traces an infinity or a NaN to this node whether FP32 could give it too.
  void record_own_results(NodeId id, bool has_own) {
    using enum ScalarOp;
    const Node& node = graph_.node(id);
    const Value& result = graph_.value(node.output());
    const bool can_overflow = result.type.element == DataType::Float16 || node.as<Custom>() ||
                              applies_any(node, {Exp, Sinh, Cosh, Pow, RoundToHalf});
    if (has_own || (can_overflow && !result.is_narrowed)) {
      graph_.origin(id).record(kOwnInfinities.applied("it may give an infinity or a NaN in any precision"));
    } else if (applies_any(node, {Sqrt, Pow, Rem, Asin, Acos, Acosh})) {
      graph_.origin(id).record(kOwnNans.applied("it may give a NaN in any precision"));
    }
  }

  /// It is not asked of a product.
  bool can_hide(const Node& node) {
    if (node.as<TopK>() || node.as<NonMaxSuppression>()) return true;
    // An infinity becomes the largest code, which may stand for more than the number that overflowed.
    if (graph_.type(node.outputs.front()).quantization) return true;
    const auto* reduce = node.as<Reduce>();
    const auto* loops = node.as<Loops>();
    const Reducer reducer = reduce != nullptr  ? reduce->reducer
                            : loops != nullptr ? loops->reducer
                                               : Reducer::Sum;
    if (reducer != Reducer::Sum && reducer != Reducer::Mean) return true;
    for (const Expr* expr : expressions_of(node)) {
      for (const Term& source : expr->terms) {
        const bool reads = source.op == ScalarOp::Operand || source.op == ScalarOp::Load;
        const bool matters =
            source.op == ScalarOp::Accumulator || (reads && may_overflow(node.inputs[source.index]));
        if (matters &&
            !shows_infinities(*expr, Leniency::None, [&](const Term& term) { return &term == &source; }))
          return true;
      }
    }
    return false;
  }

  /// Clamps are spared where a convolution reads an image or bounded activations, because fused kernels
  /// match them. An infinity from there lies beyond the clamp, as the true sum does.
  Leniency leniency_of(const Node& node) {
    const Shape& shape = graph_.type(node.output()).shape;
    const Dim& channels = node.as<MatMul>() ? shape.back() : shape[1];
    if (node.as<Conv>() && facts_[node.inputs[0]].growth != Growth::Amplified) return Leniency::Clamps;
    const bool is_wide = channels.lower_bound(graph_.symbols) >= kEnoughChannels;
    if (node.as<MatMul>())
      return is_wide && has_weights_of_both_signs(node) ? Leniency::OneSided : Leniency::None;
    // Fused kernels match a convolution's ReLU however few channels pruning has left, but not a final map's.
    const std::optional<NodeId> reader = graph_.only_user(node.output());
    const bool is_narrow_link = !is_wide && reader && graph_.node(*reader).as<Conv>();
    const bool is_final_map = channels == Dim(1) && !is_narrow_link;
    return !is_final_map && (is_narrow_link || has_weights_of_both_signs(node)) ? Leniency::OneSided
                                                                                : Leniency::None;
  }

  /// Whether each input channel has a weight of each sign. That is assumed of any but a dense, constant
  /// filter.
  bool has_weights_of_both_signs(const Node& node) {
    const Tensor* weights = graph_.constant(node.inputs[1]);
    const auto* conv = node.as<Conv>();
    if (weights == nullptr || !is_float(weights->type()) || weights->count() == 0 ||
        (conv != nullptr ? conv->groups != 1 : !node.as<MatMul>()))
      return true;
    const std::span<const std::int64_t> shape = weights->shape();
    const std::size_t axis = conv != nullptr ? 1 : shape.size() - 2;
    const std::int64_t stretch = element_count(shape.subspan(axis + 1)), bytes = size_of(weights->type());
    for (std::int64_t channel = 0; channel < shape[axis]; ++channel) {
      bool has_positive = false, has_negative = false;
      for (std::int64_t i = 0; !has_positive || !has_negative; ++i) {
        if (i == weights->count() / shape[axis]) return false;
        const std::int64_t at = (i / stretch * shape[axis] + channel) * stretch + i % stretch;
        const float weight =
            to_floats({weights->type(), {}, weights->bytes().slice(at * bytes, bytes)}).front();
        // Zero times an infinity is NaN, which shows too.
        has_positive |= weight >= 0;
        has_negative |= weight <= 0;
      }
    }
    return true;
  }

  /// False if the result has no way to show an overflow in what the product reads.
  bool keep_visible_in_epilogue(NodeId id) {
    const Node& node = graph_.node(id);
    const Expr* epilogue = result_expr(node);
    const Type& type = graph_.type(node.output());
    if (type.quantization) graph_.value(node.output()).watch = OverflowWatch::Sources;
    if (epilogue == nullptr || epilogue->empty() || type.quantization) return true;
    if (!is_float(type.element) || has_own_infinities(node)) return false;
    const Leniency leniency = leniency_of(node);
    std::set<int> hidden;
    for (const Term& source : epilogue->terms) {
      const bool matters = source.op == ScalarOp::Accumulator ||
                           (source.op == ScalarOp::Operand && may_overflow(node.inputs[source.index]));
      if (matters &&
          !shows_infinities(*epilogue, leniency, [&](const Term& term) { return &term == &source; }))
        hidden.insert(end_of_linear_steps(*epilogue, static_cast<int>(&source - epilogue->terms.data())));
    }
    if (hidden.empty()) return true;
    ExprBuilder e;
    Scalar result = e.splice(*epilogue, {});
    // Zero times an infinity is NaN.
    for (const int index : hidden) {
      const Expr up_to_it{{epilogue->terms.begin(), epilogue->terms.begin() + index + 1}};
      result = result + cast(e.splice(up_to_it, {}), result.type()) * 0;
    }
    graph_.rewrite(id, with_result_expr(node.op, e.finish(result)), node.inputs);
    graph_.origin(id).record(
        kShownInfinities.applied("it gives NaN for an infinite sum, which its function would hide"));
    return true;
  }

  /// The product keeps its id, by which rival plans know it.
  void split_epilogue(NodeId id) {
    Node node = graph_.node(id);
    const ValueId sums = node.output();
    std::vector<ValueId> operands{sums};
    ExprBuilder e;
    const Scalar result = e.splice(*result_expr(node), [&](const Term& term, std::span<const Scalar>) {
      if (term.op == ScalarOp::Accumulator) return std::optional(e.operand(0, term.type));
      if (term.op != ScalarOp::Operand) return std::optional<Scalar>();
      operands.push_back(node.inputs[term.index]);
      return std::optional(e.operand(static_cast<int>(operands.size()) - 1, term.type));
    });
    const Value finished = graph_.value(sums);
    node.inputs.resize(kFirstEpilogueInput);
    graph_.rewrite(id, with_result_expr(node.op, {}), node.inputs);
    graph_.value(sums) = {.type = {graph_.type(node.inputs[0]).computed_as(), finished.type.shape}};

    Origin& origin = graph_.origin(id);
    std::erase_if(origin.decisions,
                  [](const Decision& decision) { return decision.rule == "fuse-epilogue"; });
    if (origin.sources.size() > 1) {
      origin.sources.resize(1);
      node.origin.sources.erase(node.origin.sources.begin());
    }
    node.origin.decisions = {
        kWatchedEpilogue.applied("it runs apart from the product, whose sums it tests for an overflow")};
    const NodeId rest = graph_.add_node(Pointwise{e.finish(result)}, std::move(operands), node.origin);
    graph_.value(graph_.node(rest).output()) = finished;
    graph_.replace_uses(sums, graph_.node(rest).output());
    visit(id);
    visit(rest);
  }

  void visit_subgraphs(NodeId id) {
    const Node& node = graph_.node(id);
    std::vector<Infinities> given;
    for (const ValueId input : std::span(node.inputs).subspan(node.as<If>() ? 1 : 0))
      given.push_back(infinities(input));
    Op op = node.op;
    if (auto* choice = std::get_if<If>(&op)) {
      visit_subgraph(node, choice->then_branch, given, 0);
      visit_subgraph(node, choice->else_branch, given, 0);
    } else {
      Loop& loop = std::get<Loop>(op);
      // A carried value may have overflowed on an earlier trip.
      for (int i = 2; i < 2 + loop.carried; ++i)
        if (given[i] == Infinities::None && is_float(graph_.type(node.inputs[i]).element))
          given[i] = Infinities::Overflow;
      visit_subgraph(node, loop.body, given, 1);
    }
    graph_.rewrite(id, std::move(op), node.inputs);
  }

  void visit_subgraph(const Node& node, Subgraph& subgraph, const std::vector<Infinities>& given,
                      std::size_t first_result) {
    const auto copy = std::make_shared<Graph>(*subgraph.graph);
    OverflowWatcher inner(*copy, given);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      Facts& result = facts_[node.outputs[i]];
      result = {std::max(result.infinities, inner.infinities(copy->outputs()[first_result + i].value)),
                Growth::Amplified};
    }
    subgraph.graph = copy;
  }

  Graph& graph_;
  std::map<ValueId, Facts> facts_;
};

bool has_narrowed_values(const Graph& graph) {
  bool found = false;
  for_each_graph(graph, [&](const Graph& inner) {
    for (int index = 0; index < inner.value_count(); ++index)
      found |= inner.value(ValueId{index}).is_narrowed;
  });
  return found;
}

}  // namespace

void watch_for_overflow(Graph& graph) {
  if (has_narrowed_values(graph))
    OverflowWatcher(graph, std::vector<Infinities>(graph.inputs().size())).watch_outputs();
}

}  // namespace pumice
