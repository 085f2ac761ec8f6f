// Joining the expressions of several nodes into one.
#pragma once

#include <map>
#include <vector>

#include "ir/expr_builder.h"
#include "ir/graph.h"

namespace pumice {

class Fusion {
 public:
  /// The fused node's inputs start with `inputs`.
  Fusion(const Graph& graph, std::vector<ValueId> inputs) : graph_(graph), inputs_(std::move(inputs)) {}

  /// The node's result expression comes first, and its inputs must be those that the fusion starts with.
  void start_with(const Node& host);
  /// Adds a Pointwise. What it reads from nodes that are already in is rounded as the model demands.
  void include(const Node& pointwise);

  /// For the last node's output.
  Expr expr() const { return builder_.finish(last_); }
  const std::vector<ValueId>& inputs() const { return inputs_; }

 private:
  Scalar read(ValueId value);
  int input_index(ValueId value);

  const Graph& graph_;
  std::vector<ValueId> inputs_;
  /// A product's data, weights and bias are never operands too, since a target may lay them out otherwise.
  std::size_t first_operand_ = 0;
  ExprBuilder builder_;
  std::map<ValueId, Scalar> computed_;
  Scalar last_;
};

/// Beyond these, a fused kernel would run short of registers and be slow to compile.
constexpr std::size_t kMostFusedOperands = 8, kMostFusedTerms = 64;

}  // namespace pumice
