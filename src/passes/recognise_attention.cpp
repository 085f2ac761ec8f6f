// matmul(softmax(matmul(q, k^T) * scale + mask), v) -> Attention(q, k, v, mask).
//
// Exporters put the scale on the scores, on q, or on both q and k; add masks or select by them; and fold the
// heads into the batch and out again between any two steps.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "ir/masks.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kRecogniseAttention(
    "recognise-attention",
    "Attention that is spelled out as two products and a softmax runs as one step, which "
    "never stores its scores.");

constexpr int kMostScoreSteps = 8;

/// A Reshape that leaves each matrix of the last two axes as it is.
bool regroups_matrices(const Graph& graph, const Node& node) {
  if (!node.as<Reshape>()) return false;
  const Type &from = graph.type(node.inputs[0]), &to = graph.type(node.output());
  return from.rank() >= 2 && to.rank() >= 2 && keeps_values(from, to) &&
         std::equal(from.shape.end() - 2, from.shape.end(), to.shape.end() - 2);
}

/// The c of a Pointwise that is x * c, c * x or x / (1 / c).
std::optional<double> scaling_factor(const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  if (pointwise == nullptr || node.inputs.size() != 1 || pointwise->expr.terms.size() != 3)
    return std::nullopt;
  const Term& result = pointwise->expr.result();
  if (result.args.size() != 2) return std::nullopt;
  const Term &a = pointwise->expr.terms[result.args[0]], &b = pointwise->expr.terms[result.args[1]];
  if (result.op == ScalarOp::Mul && a.op == ScalarOp::Constant && b.op == ScalarOp::Operand) return a.real;
  if (a.op != ScalarOp::Operand || b.op != ScalarOp::Constant) return std::nullopt;
  if (result.op == ScalarOp::Mul) return b.real;
  return result.op == ScalarOp::Div ? std::optional(1 / b.real) : std::nullopt;
}

/// A product of computed matrices, one for one, with nothing added.
bool is_plain_product(const Graph& graph, const Node& node) {
  if (!node.as<MatMul>() || !node.as<MatMul>()->epilogue.empty() ||
      !is_filled_with(graph, node.inputs[2], 0) || graph.constant(node.inputs[1]))
    return false;
  const Shape &a = graph.type(node.inputs[0]).shape, &b = graph.type(node.inputs[1]).shape;
  return std::equal(a.begin(), a.end() - 2, b.begin(), b.end() - 2);
}

struct ScoreMask {
  ValueId value{};
  /// Of the scores where it applies.
  Shape shape;
  /// What it is multiplied by on its way to the softmax.
  double scale = 1;
  /// For a Bool: the score that it selects, and whether it does so where it is true.
  std::optional<double> fill;
  bool fills_where_true = true;
};

struct ScorePath {
  const Node* product = nullptr;
  double scale = 1;
  /// In the order in which they are applied.
  std::vector<ScoreMask> masks;

  /// The shape of the scores in which all the masks are added: that with the most axes.
  const Shape& frame() const {
    return std::ranges::max_element(masks, {}, [](const ScoreMask& mask) { return mask.shape.size(); })
        ->shape;
  }
};

/// select(mask, fill, scores) or select(mask, scores, fill): the mask, and the scores.
std::optional<std::pair<ScoreMask, ValueId>> masked_fill(const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  if (pointwise == nullptr || pointwise->expr.terms.size() != 4 ||
      pointwise->expr.result().op != ScalarOp::Select)
    return std::nullopt;
  const auto arg = [&](int i) -> const Term& {
    return pointwise->expr.terms[pointwise->expr.result().args[i]];
  };
  const bool where_true = arg(1).op == ScalarOp::Constant;
  const Term &fill = arg(where_true ? 1 : 2), &scores = arg(where_true ? 2 : 1);
  if (arg(0).op != ScalarOp::Operand || scores.op != ScalarOp::Operand || fill.op != ScalarOp::Constant ||
      !(static_cast<float>(fill.real) <= kReplacingMask))
    return std::nullopt;
  return std::pair(
      ScoreMask{.value = node.inputs[arg(0).index], .fill = fill.real, .fills_where_true = where_true},
      node.inputs[scores.index]);
}

/// Whether each mask means the same in the path's frame as where it was applied.
bool share_a_frame(const Graph& graph, const ScorePath& path) {
  return std::ranges::all_of(path.masks, [&](const ScoreMask& mask) {
    const Shape& own = graph.type(mask.value).shape;
    const auto spanned =
        own.end() - std::ranges::find_if(own, [](const Dim& size) { return size != Dim(1); });
    return std::equal(mask.shape.end() - spanned, mask.shape.end(), path.frame().end() - spanned);
  });
}

std::optional<ScorePath> trace_scores(const Graph& graph, ValueId scores, ScorePath path, int steps_left) {
  const std::optional<NodeId> id = graph.producer(scores);
  if (!id || steps_left == 0 || !graph.only_user(scores) || graph.type(scores).quantization)
    return std::nullopt;
  const Node& node = graph.node(*id);
  if (is_plain_product(graph, node)) {
    path.product = &node;
    return share_a_frame(graph, path) ? std::optional(path) : std::nullopt;
  }
  const std::optional<double> factor = scaling_factor(node);
  if (factor || regroups_matrices(graph, node) || is_conversion(graph, node)) {
    path.scale *= factor.value_or(1);
    return trace_scores(graph, node.inputs[0], path, steps_left - 1);
  }

  const Shape& shape = graph.type(scores).shape;
  if (!(path.scale > 0)) return std::nullopt;
  std::vector<std::pair<ScoreMask, ValueId>> readings;
  if (const auto fill = masked_fill(node)) readings = {*fill};
  if (const auto sum = binary_inputs(node, ScalarOp::Add))
    readings = {{{.value = sum->second}, sum->first}, {{.value = sum->first}, sum->second}};
  for (const auto& [mask, unmasked] : readings) {
    if (graph.type(unmasked).shape != shape || mask.value == unmasked) continue;
    ScorePath longer = path;
    ScoreMask& earliest = *longer.masks.insert(longer.masks.begin(), mask);
    earliest.shape = shape;
    earliest.scale = path.scale;
    if (std::optional<ScorePath> found = trace_scores(graph, unmasked, longer, steps_left - 1)) return found;
  }
  return std::nullopt;
}

/// select(isnan(p), 0, p), which PyTorch adds for rows that are masked out altogether. Gives that node.
std::optional<NodeId> nan_guard_after(const Graph& graph, ValueId weights) {
  const std::vector<NodeId>& readers = graph.users(weights);
  if (readers.size() != 2 || graph.is_output(weights)) return std::nullopt;
  for (const int first : {0, 1}) {
    const Node &test = graph.node(readers[first]), &choice = graph.node(readers[1 - first]);
    if (!test.as<Pointwise>() || !choice.as<Pointwise>() ||
        graph.only_user(test.output()) != readers[1 - first])
      continue;
    const Expr &is_nan = test.as<Pointwise>()->expr, &expr = choice.as<Pointwise>()->expr;
    if (is_nan.terms.size() != 2 || is_nan.result().op != ScalarOp::IsNan || expr.terms.size() != 4 ||
        expr.result().op != ScalarOp::Select)
      continue;
    const auto arg = [&](int i) -> const Term& { return expr.terms[expr.result().args[i]]; };
    if (arg(0).op == ScalarOp::Operand && choice.inputs[arg(0).index] == test.output() &&
        arg(1).op == ScalarOp::Constant && arg(1).real == 0 && arg(2).op == ScalarOp::Operand &&
        choice.inputs[arg(2).index] == weights)
      return readers[1 - first];
  }
  return std::nullopt;
}

using NumberTest = bool (*)(double);

/// Whether each element of the value is one of a few constants that pass the test.
bool holds_only(const Graph& graph, ValueId value, NumberTest test, int steps_left) {
  if (graph.constant(value)) {
    const std::vector<float> values = to_floats(decoded_constant(graph, value));
    return std::all_of(values.begin(), values.end(), test);
  }
  const std::optional<NodeId> id = graph.producer(value);
  if (!id || steps_left == 0 || is_lossy(graph.type(value))) return false;
  const Node& node = graph.node(*id);
  const auto* loops = node.as<Loops>();
  if (!node.as<Pointwise>() && (loops == nullptr || !loops->reduced.empty())) {
    const std::vector<ValueId> selected = selected_inputs(graph, node);
    return selected.size() == 1 && !node.as<Pool>() && holds_only(graph, selected[0], test, steps_left - 1);
  }
  const Expr& expr = *result_expr(node);
  const auto passes = [&](const Term& term) {
    if (term.op == ScalarOp::Constant) return test(term.real);
    return (term.op == ScalarOp::Operand || term.op == ScalarOp::Load) &&
           holds_only(graph, node.inputs[term.index], test, steps_left - 1);
  };
  const Term& result = expr.result();
  return result.op == ScalarOp::Select
             ? passes(expr.terms[result.args[1]]) && passes(expr.terms[result.args[2]])
             : passes(result);
}

bool adds_only(const Graph& graph, const ScoreMask& mask, NumberTest test) {
  return mask.scale <= 1 &&
         (mask.fill ? test(*mask.fill) : holds_only(graph, mask.value, test, kMostScoreSteps));
}

/// What stands in for the model's guard against rows of NaN.
enum class RowGuard : std::uint8_t { None, InAttention, AfterAttention };

RowGuard row_guard_for(const Graph& graph, std::span<const ScoreMask> masks) {
  if (masks.size() != 1) return masks.empty() ? RowGuard::None : RowGuard::AfterAttention;
  const ScoreMask& mask = masks.front();
  if (adds_only(graph, mask, [](double x) { return std::isfinite(x); })) return RowGuard::None;
  // Attention takes the lowest finite float for a hidden score too, where a softmax does not.
  const auto is_unambiguous = [](double x) { return std::isfinite(x) ? x > kReplacingMask : x < 0; };
  return adds_only(graph, mask, is_unambiguous) ? RowGuard::InAttention : RowGuard::AfterAttention;
}

/// The product that weights the values.
std::optional<NodeId> weighting_product(const Graph& graph, ValueId weights) {
  for (int step = 0; step < kMostScoreSteps && !graph.type(weights).quantization; ++step) {
    const std::optional<NodeId> id = graph.only_user(weights);
    if (!id) break;
    const Node& node = graph.node(*id);
    if (is_plain_product(graph, node))
      return node.inputs[0] == weights && node.inputs[1] != weights ? id : std::nullopt;
    if (!regroups_matrices(graph, node) && !is_conversion(graph, node)) break;
    weights = node.output();
  }
  return std::nullopt;
}

class AttentionWriter {
 public:
  AttentionWriter(Graph& graph, const ScorePath& path) : graph_(graph), path_(path), scale_(path.scale) {
    const Shape& scores = path.masks.empty() ? graph.type(path.product->output()).shape : path.frame();
    const std::span<const Dim> leading = std::span(scores).first(scores.size() - 2);
    // The batch ends where the masks begin to vary, so that they need not be repeated for it.
    batch_axes_ = leading.empty() ? 0 : leading.size() - 1;
    if (leading.size() > 2) batch_axes_ = std::min(batch_axes_, unmasked_axes());
    heads_ = {product(leading.first(batch_axes_)), product(leading.subspan(batch_axes_))};
  }

  NodeId add_attention(ValueId values, bool zeroes_hidden_rows) {
    std::vector<ValueId> inputs{by_heads(unscaled(path_.product->inputs[0])), by_heads(keys()),
                                by_heads(values)};
    if (!path_.masks.empty()) inputs.push_back(with_four_axes(joined_masks()));
    return graph_.add_node(Attention{static_cast<float>(scale_), zeroes_hidden_rows}, inputs);
  }

 private:
  ValueId unscaled(ValueId value) {
    for (int step = 0; step < kMostScoreSteps; ++step) {
      const std::optional<NodeId> id = graph_.producer(value);
      if (!id || graph_.type(value).quantization) break;
      const std::optional<double> factor = scaling_factor(graph_.node(*id));
      if (!factor && !regroups_matrices(graph_, graph_.node(*id))) break;
      scale_ *= factor.value_or(1);
      value = graph_.node(*id).inputs[0];
    }
    return value;
  }

  /// merge_views() then cancels this Transpose against the model's own.
  ValueId keys() {
    const ValueId transposed = unscaled(path_.product->inputs[1]);
    Ints order;
    for (int axis = 0; axis < graph_.type(transposed).rank(); ++axis) order.push_back(axis);
    std::swap(order[order.size() - 2], order.back());
    return graph_.add(Transpose{order}, {transposed}, origin_of(transposed));
  }

  Origin origin_of(ValueId value) const {
    const std::optional<NodeId> id = graph_.producer(value);
    return {.sources =
                (id && graph_.node(*id).as<Transpose>() ? graph_.node(*id) : *path_.product).origin.sources};
  }

  ValueId by_heads(ValueId value) {
    const Shape& from = graph_.type(value).shape;
    const Shape shape{heads_[0], heads_[1], from[from.size() - 2], from.back()};
    return shape == from ? value : graph_.add(Reshape{shape}, {value}, origin_of(value));
  }

  /// How many of the frame's first axes no mask varies along.
  std::size_t unmasked_axes() const {
    if (path_.masks.empty()) return SIZE_MAX;
    Shape joined(path_.frame().size(), 1);
    for (const ScoreMask& mask : path_.masks)
      joined = broadcast_shapes(joined, graph_.type(mask.value).shape);
    return std::ranges::find_if(joined, [](const Dim& size) { return size != Dim(1); }) - joined.begin();
  }

  /// What they together add to the scores.
  ValueId joined_masks() {
    const ScoreMask& first = path_.masks.front();
    if (path_.masks.size() == 1 && !first.fill && first.scale == 1) return first.value;
    ExprBuilder e;
    std::vector<ValueId> operands;
    std::optional<Scalar> added;
    for (const ScoreMask& mask : path_.masks) {
      const Scalar given =
          e.operand(static_cast<int>(operands.size()), graph_.type(mask.value).computed_as());
      operands.push_back(mask.value);
      const Scalar fill = std::min<double>(mask.fill.value_or(0) * mask.scale, kReplacingMask),
                   earlier = added.value_or(0);
      if (mask.fill)
        added = mask.fills_where_true ? select(given, fill, earlier) : select(given, earlier, fill);
      else
        added = added ? earlier + given * mask.scale : given * mask.scale;
    }
    return graph_.add(Pointwise{e.finish(added.value())}, operands);
  }

  ValueId with_four_axes(ValueId mask) {
    const Shape& frame = path_.frame();
    if (frame.size() <= 4) return mask;
    Shape shape = broadcast_shapes(graph_.type(mask).shape, Shape(frame.size(), 1));
    const std::span<const Dim> heads = std::span(frame).first(frame.size() - 2).subspan(batch_axes_);
    if (!std::ranges::equal(heads, std::span(shape).subspan(batch_axes_, heads.size()))) {
      std::ranges::copy(heads, shape.begin() + static_cast<std::ptrdiff_t>(batch_axes_));
      ExprBuilder e;
      mask = graph_.add(Loops{.shape = shape, .body = e.finish(e.operand(0, DataType::Float32))}, {mask});
    }
    return graph_.add(Reshape{{1, heads_[1], shape[shape.size() - 2], shape.back()}}, {mask});
  }

  Graph& graph_;
  const ScorePath& path_;
  double scale_;
  std::size_t batch_axes_ = 0;
  Shape heads_;
};

bool recognise_attention_at(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const auto* softmax = node.as<Softmax>();
  if (softmax == nullptr || softmax->logarithm || softmax->axis != graph.type(node.output()).rank() - 1 ||
      graph.type(node.output()).computed_as() != DataType::Float32 || graph.type(node.output()).quantization)
    return false;
  const std::optional<ScorePath> path = trace_scores(graph, node.inputs[0], {}, kMostScoreSteps);
  if (!path) return false;
  const std::optional<NodeId> guard = nan_guard_after(graph, node.output());
  const std::optional<NodeId> last = weighting_product(graph, graph.node(guard.value_or(id)).output());
  if (!last) {
    if (graph.is_output(node.output()))
      graph.origin(id).record(
          kRecogniseAttention.declined(fmt::format("the weights {} are stored, because they are an output",
                                                   value_text(graph, node.output())),
                                       "export the model without its attention weights"));
    return false;
  }

  const ValueId weights = graph.node(*last).inputs[0];
  const RowGuard row_guard = guard ? row_guard_for(graph, path->masks) : RowGuard::None;
  const NodeId attention =
      AttentionWriter(graph, *path)
          .add_attention(graph.node(*last).inputs[1], row_guard == RowGuard::InAttention);
  ValueId result = graph.node(attention).output();
  const Type& output = graph.type(graph.node(*last).output());
  if (!output.quantization) set_storage(graph, result, output);
  Origin origin = graph.origin(*last);
  if (guard && row_guard == RowGuard::AfterAttention) {
    // A row of NaN weights gives a row of NaN results, so the guard can wait until then.
    ExprBuilder e;
    const Scalar y = e.operand(0, DataType::Float32);
    result = graph.add(Pointwise{e.finish(select(apply(ScalarOp::IsNan, {y}), 0, y))}, {result},
                       graph.node(*guard).origin);
  }
  origin.record(
      kRecogniseAttention.applied(fmt::format("these nodes are attention; the {} scores are never stored",
                                              shape_text(graph.type(weights).shape, graph.symbols))));
  graph.origin(attention) = std::move(origin);
  graph.rewrite(*last, Reshape{output.shape}, {result});
  graph.origin(*last) = {};
  remove_unread(graph, weights, attention);
  return true;
}

}  // namespace

bool recognise_attention(Graph& graph) {
  return rewrite_each_node(graph, [&](NodeId id) { return recognise_attention_at(graph, id); });
}

}  // namespace pumice
