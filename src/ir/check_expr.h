#pragma once

#include <optional>
#include <span>
#include <string>

#include "ir/expr.h"
#include "ir/type.h"

namespace pumice {

/// What the leaves of an expression may refer to.
struct ExprScope {
  std::span<const Type> inputs;
  std::optional<DataType> accumulator;
  /// Where there is none, there may be no Load either.
  std::optional<int> coordinate_count;
};

/// What is wrong with the expression's structure or types, if anything.
std::optional<std::string> find_expr_fault(const Expr& expr, const ExprScope& scope);

}  // namespace pumice
