// Loops, and every primitive that has no faster form than its Loops.
#include <limits>

#include "ir/as_loops.h"
#include "ir/scalar_math.h"
#include "targets/cpu/kernels/kernels.h"

namespace pumice::cpu {
namespace {

Expr identity_element(ScalarOp combine, DataType type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  ExprBuilder e;
  const bool is_max = combine == ScalarOp::Max;
  if (!is_max && combine != ScalarOp::Min) return e.finish(e.integer(combine == ScalarOp::Mul ? 1 : 0, type));
  if (is_float(type)) return e.finish(e.real(is_max ? -kInfinity : kInfinity, type));
  return e.finish(e.integer(is_max ? scalar_math::lowest(type) : scalar_math::highest(type), type));
}

View reduce_to_temporary(KernelBuilder& k, ScalarOp combine, const Expr& body, const Ints& reduced,
                         std::vector<View> inputs) {
  DataType type = body.result().type;
  // A long sum in Float32 would lose what is added last.
  if (type == DataType::Float32 && combine == ScalarOp::Add) type = DataType::Float64;
  View totals = k.temporary(type, k.output().sizes, k.output().order());
  k.map(identity_element(combine, type), {}, totals);
  k.fold(combine, body, reduced, std::move(inputs), totals);
  return totals;
}

/// The least of the positions at which the body has its extreme value.
View first_positions(KernelBuilder& k, const Expr& body, const Ints& reduced, const View& extremes) {
  std::vector<View> inputs = k.inputs_of(body);
  ExprBuilder e;
  const Scalar value = e.splice(body, {});
  Scalar is_extreme = equal(value, e.operand(static_cast<int>(inputs.size()), extremes.element));
  if (is_float(value.type())) is_extreme = is_extreme | apply(ScalarOp::IsNan, {value});
  inputs.push_back(extremes);

  // Float32 has the fastest minimum, and counts exactly up to here.
  const std::int64_t count = element_count(reduced);
  const DataType type = count <= (1 << 24) ? DataType::Float32 : DataType::Int64;
  Scalar position = e.integer(0, type);
  for (int i = 0; i < std::ssize(reduced); ++i)
    position = position * e.integer(reduced[i], type) + cast(e.coordinate(extremes.rank() + i), type);
  return reduce_to_temporary(k, ScalarOp::Min, e.finish(select(is_extreme, position, e.integer(count, type))),
                             reduced, std::move(inputs));
}

void add_reduction(KernelBuilder& k, const Loops& loops) {
  const Ints reduced = k.evaluate(loops.reduced);
  const std::int64_t count = element_count(reduced);
  const bool gives_position = loops.reducer == Reducer::ArgMax || loops.reducer == Reducer::ArgMin;
  View totals =
      reduce_to_temporary(k, combining_op(loops.reducer), loops.body, reduced, k.inputs_of(loops.body));
  if (gives_position) totals = first_positions(k, loops.body, reduced, totals);

  k.finish_with(loops.epilogue, {totals}, [&](ExprBuilder& e, int extra) {
    Scalar total = e.operand(extra, totals.element);
    if (gives_position) return count == 0 ? e.integer(0, DataType::Int64) : cast(total, DataType::Int64);
    const DataType type = loops.body.result().type;
    if (loops.reducer != Reducer::Mean) return cast(total, type);
    if (is_float(type)) return cast(total, type) / e.integer(count, type);
    if (size_of(type) < 8) total = cast(total, DataType::Int64);
    return cast(total / e.integer(count, total.type()), type);
  });
}

}  // namespace

ScalarOp combining_op(Reducer reducer) {
  switch (reducer) {
    case Reducer::Product: return ScalarOp::Mul;
    case Reducer::Max:
    case Reducer::ArgMax: return ScalarOp::Max;
    case Reducer::Min:
    case Reducer::ArgMin: return ScalarOp::Min;
    default: return ScalarOp::Add;
  }
}

void add_general_loops(KernelBuilder& k) {
  const std::optional<Loops> loops = as_loops(k.graph(), k.node());
  ensure(loops.has_value(), "a primitive has no CPU kernel");
  k.set_name(loops->reduced.empty() ? "vector loops" : "vector reduction");
  if (!loops->reduced.empty()) return add_reduction(k, *loops);
  ExprBuilder e;
  const Expr expr = e.finish(with_epilogue(e, e.splice(loops->body, {}), loops->epilogue));
  k.map(expr, k.inputs_of(expr), k.output());
}

}  // namespace pumice::cpu
