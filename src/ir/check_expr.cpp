#include "ir/check_expr.h"

#include <fmt/core.h>

#include <algorithm>

namespace pumice {
namespace {

bool is_any_integer(DataType type) { return is_signed_integer(type) || is_unsigned_integer(type); }

bool leaf_fits(const Term& term, std::span<const DataType> args, const ExprScope& scope) {
  const bool reads_input = term.index >= 0 && term.index < std::ssize(scope.inputs) &&
                           scope.inputs[term.index].computed_as() == term.type;
  if (term.op == ScalarOp::Load)
    return scope.coordinate_count && reads_input && std::ssize(args) == scope.inputs[term.index].rank() &&
           std::all_of(args.begin(), args.end(), is_any_integer);
  if (!args.empty()) return false;
  switch (term.op) {
    case ScalarOp::Size: return !is_float(term.type);
    case ScalarOp::Operand: return reads_input;
    case ScalarOp::Accumulator: return scope.accumulator == term.type;
    case ScalarOp::Coordinate:
      return term.type == DataType::Int32 && term.index >= 0 &&
             term.index < scope.coordinate_count.value_or(0);
    default: return true;
  }
}

bool operation_fits(const Term& term, std::span<const DataType> args) {
  const ScalarOp op = term.op;
  if (op > ScalarOp::Select || std::ssize(args) != arity_of(op)) return false;
  if (op == ScalarOp::Cast) return true;
  if (op == ScalarOp::Checked) return args[0] == term.type && args[1] == DataType::Bool;
  if (op == ScalarOp::Select)
    return args[0] == DataType::Bool && args[1] == term.type && args[2] == term.type;
  if (op == ScalarOp::IsNan) return term.type == DataType::Bool;
  if (args.front() != args.back()) return false;
  if (op >= ScalarOp::Equal) return term.type == DataType::Bool;
  if (args[0] != term.type) return false;
  if (op == ScalarOp::Not || op >= ScalarOp::And) return !is_float(term.type);
  const bool takes_integers = (op >= ScalarOp::Neg && op <= ScalarOp::Relu) || op >= ScalarOp::Add;
  return takes_integers || is_float(term.type);
}

}  // namespace

std::optional<std::string> find_expr_fault(const Expr& expr, const ExprScope& scope) {
  std::vector<DataType> args;
  for (int i = 0; i < std::ssize(expr.terms); ++i) {
    const Term& term = expr.terms[i];
    args.clear();
    for (const int arg : term.args) {
      if (arg < 0 || arg >= i) return fmt::format("{} reads a term that is not before it", name_of(term.op));
      args.push_back(expr.terms[arg].type);
    }
    const bool is_computed = term.type == DataType::Float32 || term.type == DataType::Float64 ||
                             term.type == DataType::Bool || is_any_integer(term.type);
    if (!is_computed) return fmt::format("{} has a type that is only for storage", name_of(term.op));
    if (arity_of(term.op) == 0) {
      if (!leaf_fits(term, args, scope))
        return fmt::format("there is no {} {} of type {} to read", name_of(term.op), term.index,
                           name_of(term.type));
    } else if (!operation_fits(term, args)) {
      return fmt::format("{} cannot take {}", name_of(term.op),
                         args.empty() ? "nothing" : name_of(args.back()));
    }
  }
  return std::nullopt;
}

}  // namespace pumice
