// The interpreter's loops, one function for each primitive.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "reference/elements.h"

namespace pumice::reference {

/// A node that is about to run.
struct Call {
  const Graph& graph;
  const Node& node;
  std::span<const Tensor> stored;
  Ints& symbols;

  const Type& input_type(int input) const { return graph.type(node.inputs[input]); }
  /// As the primitive sees it.
  Tensor input(int index) const { return decode(stored[index], input_type(index)); }
  Ints output_shape() const { return evaluate(graph.type(node.output()).shape, symbols); }
  /// Zeros of the first output's shape and computed type.
  Tensor new_output() const { return {graph.type(node.output()).computed_as(), output_shape()}; }
  [[noreturn]] void index_out_of_range() const;
};

/// `expr` at each position of the node's output. `accumulator`, if there is one, has that shape.
Tensor evaluate_expr(const Call& call, const Expr& expr, const Tensor* accumulator);

// Each gives its results as they are computed, not yet as they are stored.
Tensor compute(const Call& call, const Conv& op);
Tensor compute(const Call& call, const ConvTranspose& op);
Tensor compute(const Call& call, const MatMul& op);
Tensor compute(const Call& call, const Pointwise& op);
Tensor compute(const Call& call, const Loops& op);
Tensor compute(const Call& call, const Reduce& op);
Tensor compute(const Call& call, const Pool& op);
Tensor compute(const Call& call, const Softmax& op);
Tensor compute(const Call& call, const LayerNorm& op);
Tensor compute(const Call& call, const Attention& op);
Tensor compute(const Call& call, const Cumulative& op);
Tensor compute(const Call& call, const Concat& op);
Tensor compute(const Call& call, const Pad& op);
Tensor compute(const Call& call, const Scatter& op);
Tensor compute(const Call& call, const NonZero& op);
Tensor compute(const Call& call, const NonMaxSuppression& op);
std::vector<Tensor> compute(const Call& call, const TopK& op);

// These only pick elements of `data`, which may be of any type.
Tensor pick(const Call& call, const Reshape& op, const Tensor& data);
Tensor pick(const Call& call, const Transpose& op, const Tensor& data);
Tensor pick(const Call& call, const Slice& op, const Tensor& data);
Tensor pick(const Call& call, const Gather& op, const Tensor& data);

}  // namespace pumice::reference
