// Pointwise, Loops and epilogues. Each term is evaluated for a block of positions at a time.
#include <algorithm>
#include <array>

#include "ir/run_checks.h"
#include "ir/scalar_math.h"
#include "reference/primitives.h"

namespace pumice::reference {
namespace {

constexpr std::int64_t kExprBlock = 256;

class ExprEvaluator {
 public:
  /// The positions are those of `space`: the output's `output_rank` axes, then any that are reduced.
  ExprEvaluator(const Call& call, const Expr& expr, Ints space, std::size_t output_rank,
                const Tensor* accumulator)
      : call_(call),
        expr_(expr),
        space_(std::move(space)),
        accumulator_(accumulator),
        inputs_(call.stored.size()),
        strides_(expr.terms.size()),
        blocks_(expr.terms.size()) {
    for (std::size_t i = 0; i < expr.terms.size(); ++i) {
      const Term& term = expr.terms[i];
      if ((term.op == ScalarOp::Operand || term.op == ScalarOp::Load) && !inputs_[term.index])
        inputs_[term.index] = call.input(term.index);
      if (term.op == ScalarOp::Operand)
        strides_[i] = broadcast_strides(inputs_[term.index]->shape(), output_rank);
      strides_[i].resize(space_.size());
      if (term.op == ScalarOp::Coordinate) strides_[i][term.index] = 1;
      if (term.op == ScalarOp::Size)
        blocks_[i].fill({.integer = scalar_math::wrap(term.size.evaluate(call.symbols), term.type)});
      if (term.op == ScalarOp::Constant)
        blocks_[i].fill(is_float(term.type) ? Number{.real = scalar_math::narrow(term.real, term.type)}
                                            : Number{.integer = term.integer});
    }
  }

  /// Calls `take(position, value)` for each position in turn.
  template <class Take>
  void for_each(Take take) {
    const std::int64_t total = element_count(space_);
    for (first_ = 0; first_ < total; first_ += kExprBlock) {
      count_ = std::min(kExprBlock, total - first_);
      for (std::size_t i = 0; i < blocks_.size(); ++i) evaluate_term(i);
      for (std::int64_t i = 0; i < count_; ++i) take(first_ + i, blocks_.back()[i]);
    }
  }

 private:
  using Block = std::array<Number, kExprBlock>;

  void evaluate_term(std::size_t index) {
    const Term& term = expr_.terms[index];
    Block& out = blocks_[index];
    switch (term.op) {
      case ScalarOp::Constant:
      case ScalarOp::Size: return;
      case ScalarOp::Accumulator:
        return fill(out, [&, from = Elements(*accumulator_)](auto i) { return from.get(first_ + i); });
      case ScalarOp::Operand:
        strided_offsets(space_, strides_[index], first_, std::span(offsets_).first(count_));
        return fill(out,
                    [&, from = Elements(*inputs_[term.index])](auto i) { return from.get(offsets_[i]); });
      case ScalarOp::Coordinate:
        strided_offsets(space_, strides_[index], first_, std::span(offsets_).first(count_));
        return fill_integers(out, [&](auto i) { return offsets_[i]; });
      case ScalarOp::Load: return load(term, out);
      case ScalarOp::Checked:
        return fill(out, [&](auto i) {
          if (arg(term, 1)[i].integer == 0)
            run_check_failed(static_cast<RunCheck>(term.index), call_.node.origin.name());
          return arg(term, 0)[i];
        });
      case ScalarOp::Select:
        return fill(out, [&](auto i) { return arg(term, arg(term, 0)[i].integer != 0 ? 1 : 2)[i]; });
      default: return is_float(arg_type(term)) ? apply_to_reals(term, out) : apply_to_integers(term, out);
    }
  }

  void load(const Term& term, Block& out) {
    const Tensor& tensor = *inputs_[term.index];
    fill(out, [&, from = Elements(tensor)](auto i) {
      std::int64_t position = 0;
      for (int axis = 0; axis < tensor.rank(); ++axis) {
        const std::int64_t coordinate = arg(term, axis)[i].integer;
        if (coordinate < 0 || coordinate >= tensor.shape()[axis]) return Number{};
        position = position * tensor.shape()[axis] + coordinate;
      }
      return from.get(position);
    });
  }

  void apply_to_reals(const Term& term, Block& out) {
    const Block &a = blocks_[term.args.front()], &b = blocks_[term.args.back()];
    const ScalarOp op = term.op;
    const auto reals = [&](auto value) {
      fill(out, [&](auto i) { return Number{.real = scalar_math::narrow(value(i), term.type)}; });
    };
    if (op == ScalarOp::Cast && is_float(term.type)) return reals([&](auto i) { return a[i].real; });
    if (op == ScalarOp::Cast)
      return fill_integers(out, [&](auto i) { return scalar_math::real_to_integer(a[i].real, term.type); });
    if (op == ScalarOp::IsNan) return fill_integers(out, [&](auto i) { return std::isnan(a[i].real); });
    if (op >= ScalarOp::Equal)
      return fill_integers(out, [&](auto i) { return scalar_math::compare(op, a[i].real, b[i].real); });
    if (term.args.size() == 1) return reals([&](auto i) { return scalar_math::unary(op, a[i].real); });
    reals([&](auto i) { return scalar_math::binary(op, a[i].real, b[i].real); });
  }

  void apply_to_integers(const Term& term, Block& out) {
    const Block &a = blocks_[term.args.front()], &b = blocks_[term.args.back()];
    const ScalarOp op = term.op;
    const DataType type = arg_type(term);
    if (op == ScalarOp::Cast && is_float(term.type))
      return fill(out, [&](auto i) {
        return Number{.real = scalar_math::integer_to_real(a[i].integer, type, term.type)};
      });
    fill_integers(out, [&](auto i) -> std::int64_t {
      if (op == ScalarOp::Cast) return scalar_math::wrap(a[i].integer, term.type);
      if (op == ScalarOp::IsNan) return 0;
      if (op >= ScalarOp::Equal)
        return scalar_math::compare_integers(op, a[i].integer, b[i].integer, type) ? 1 : 0;
      if (term.args.size() == 1) return scalar_math::integer_unary(op, a[i].integer, type);
      return scalar_math::integer_binary(op, a[i].integer, b[i].integer, type);
    });
  }

  const Block& arg(const Term& term, int index) const { return blocks_[term.args[index]]; }
  DataType arg_type(const Term& term) const { return expr_.terms[term.args[0]].type; }

  template <class Function>
  void fill(Block& out, Function value) const {
    for (std::int64_t i = 0; i < count_; ++i) out[i] = value(i);
  }
  template <class Function>
  void fill_integers(Block& out, Function value) const {
    fill(out, [&](auto i) { return Number{.integer = value(i)}; });
  }

  const Call& call_;
  const Expr& expr_;
  Ints space_;
  const Tensor* accumulator_;
  std::vector<std::optional<Tensor>> inputs_;
  std::vector<Ints> strides_;
  std::vector<Block> blocks_;
  std::array<std::int64_t, kExprBlock> offsets_{};
  std::int64_t first_ = 0, count_ = 0;
};

Tensor reduce_body(const Call& call, const Loops& op) {
  const Ints shape = call.output_shape(), reduced = evaluate(op.reduced, call.symbols);
  const DataType type = op.body.result().type;
  Tensor result(op.reducer >= Reducer::ArgMax ? DataType::Int64 : type, shape);
  const Elements out(result);
  const std::int64_t length = element_count(reduced);
  Reduction reduction(op.reducer, type);
  for (std::int64_t i = 0; length == 0 && i < result.count(); ++i) out.set(i, reduction.result());

  Ints space = shape;
  space.insert(space.end(), reduced.begin(), reduced.end());
  ExprEvaluator(call, op.body, space, shape.size(), nullptr)
      .for_each([&](std::int64_t position, Number value) {
        reduction.add(value);
        if ((position + 1) % length != 0) return;
        out.set(position / length, reduction.result());
        reduction = Reduction(op.reducer, type);
      });
  return result;
}

}  // namespace

Tensor evaluate_expr(const Call& call, const Expr& expr, const Tensor* accumulator) {
  if (expr.empty()) return *accumulator;
  const Ints shape = call.output_shape();
  const Term& last = expr.result();
  if (last.op == ScalarOp::Operand && call.stored[last.index].shape() == shape) return call.input(last.index);
  Tensor result(last.type, shape);
  const Elements out(result);
  ExprEvaluator(call, expr, shape, shape.size(), accumulator)
      .for_each([&](std::int64_t position, Number value) { out.set(position, value); });
  return result;
}

Tensor compute(const Call& call, const Pointwise& op) { return evaluate_expr(call, op.expr, nullptr); }

Tensor compute(const Call& call, const Loops& op) {
  const Tensor accumulator =
      op.reduced.empty() ? evaluate_expr(call, op.body, nullptr) : reduce_body(call, op);
  return evaluate_expr(call, op.epilogue, &accumulator);
}

}  // namespace pumice::reference
