#include "ir/expr.h"

#include <fmt/core.h>

#include <array>

#include "base/text.h"

namespace pumice {

std::string_view name_of(ScalarOp op) {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"Constant", "Size",    "Operand",   "Accumulator", "Coordinate",
                                       "Load",     "Checked", "Cast",      "RoundToHalf", "RoundToBFloat",
                                       "Neg",      "Abs",     "Sign",      "Relu",        "Floor",
                                       "Ceil",     "Round",   "Sqrt",      "Exp",         "Log",
                                       "Sin",      "Cos",     "Tan",       "Asin",        "Acos",
                                       "Atan",     "Sinh",    "Cosh",      "Tanh",        "Asinh",
                                       "Acosh",    "Atanh",   "Erf",       "Sigmoid",     "Softplus",
                                       "Silu",     "Gelu",    "GeluTanh",  "HardSwish",   "Not",
                                       "IsNan",    "Add",     "Sub",       "Mul",         "Div",
                                       "Rem",      "Pow",     "Min",       "Max",         "LeakyRelu",
                                       "And",      "Or",      "Xor",       "ShiftLeft",   "ShiftRight",
                                       "Equal",    "Less",    "LessEqual", "Select"});
  static_assert(kNames.size() == static_cast<std::size_t>(ScalarOp::Select) + 1);
  const auto index = static_cast<std::size_t>(op);
  return index < kNames.size() ? kNames[index] : "Unknown";
}

int arity_of(ScalarOp op) {
  if (op <= ScalarOp::Load) return 0;
  if (op == ScalarOp::Select) return 3;
  return op == ScalarOp::Checked || op >= ScalarOp::Add ? 2 : 1;
}

namespace {

std::string term_text(const Term& term) {
  if (term.op == ScalarOp::Constant)
    return is_float(term.type) ? fmt::format("{}", term.real) : std::to_string(term.integer);
  if (term.op == ScalarOp::Size) return term.size.text(std::span<const Symbol>{});
  std::string text(name_of(term.op));
  if (term.op == ScalarOp::Operand || term.op == ScalarOp::Coordinate || term.op == ScalarOp::Load)
    text += fmt::format("#{}", term.index);
  if (term.op == ScalarOp::Cast) text += fmt::format("<{}>", name_of(term.type));
  std::vector<std::string> args;
  for (const int arg : term.args) args.push_back(fmt::format("t{}", arg));
  return args.empty() ? text : fmt::format("{}({})", text, join(args, ", "));
}

}  // namespace

std::string expr_text(const Expr& expr) {
  std::vector<std::string> parts;
  for (const Term& term : expr.terms) parts.push_back(fmt::format("t{} = {}", parts.size(), term_text(term)));
  return join(parts, "; ");
}

}  // namespace pumice
