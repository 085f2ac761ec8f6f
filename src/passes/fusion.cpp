#include "passes/fusion.h"

#include <algorithm>

#include "passes/rewriting.h"

namespace pumice {

void Fusion::start_with(const Node& host) {
  const Expr& expr = *result_expr(host);
  first_operand_ = is_product(host) ? kFirstEpilogueInput : 0;
  last_ = expr.empty() ? builder_.accumulator(graph_.type(host.output()).computed_as())
                       : builder_.splice(expr, {});
  computed_[host.output()] = last_;
}

void Fusion::include(const Node& pointwise) {
  const Expr& expr = pointwise.as<Pointwise>()->expr;
  // Even one that is not read may give the result its shape.
  for (const ValueId input : pointwise.inputs)
    if (!computed_.contains(input)) input_index(input);
  last_ = builder_.splice(expr, [&](const Term& term, std::span<const Scalar> /*args*/) {
    return term.op == ScalarOp::Operand ? std::optional(read(pointwise.inputs[term.index])) : std::nullopt;
  });
  // A Cast to a 16-bit float asks for its rounding. Between other steps, the wider value is only better.
  const Type& type = graph_.type(pointwise.output());
  if (expr.terms.size() == 1 && is_lossy(type) && !type.quantization) last_ = as_stored(last_, type);
  computed_[pointwise.output()] = last_;
}

Scalar Fusion::read(ValueId value) {
  const Type& type = graph_.type(value);
  const auto inside = computed_.find(value);
  if (inside == computed_.end()) return builder_.operand(input_index(value), type.computed_as());
  return type.quantization ? as_stored(inside->second, type) : inside->second;
}

int Fusion::input_index(ValueId value) {
  const auto index =
      std::find(inputs_.begin() + static_cast<std::ptrdiff_t>(first_operand_), inputs_.end(), value) -
      inputs_.begin();
  if (index == std::ssize(inputs_)) inputs_.push_back(value);
  return static_cast<int>(index);
}

}  // namespace pumice
