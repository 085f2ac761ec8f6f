#include "passes/one_sample.h"

#include <algorithm>

#include "ir/expr_builder.h"
#include "passes/graph_copy.h"
#include "pumice/error.h"

namespace pumice {
namespace {

/// Follows a fixed batch through the graph. A copy is smaller than its original along the batch's axis only.
class BatchCutter {
 public:
  BatchCutter(const Graph& original, std::int64_t batch)
      : original_(original), batch_(batch), copy_(original), outer_(original.value_count(), 1) {}

  Graph run() {
    for (const ValueId input : original_.inputs()) {
      Shape shape = original_.type(input).shape;
      if (!shape.empty() && shape[0] == Dim(batch_)) shape[0] = 1;
      copy_.add_input(input, std::move(shape));
    }
    for (const NodeId id : original_.order()) {
      const Node& node = original_.node(id);
      if (!std::ranges::all_of(node.inputs, [&](ValueId input) { return copy_.has(input); })) continue;
      try {
        add_node(node);
      } catch (const Error& error) {
        if (error.id() != "shape-mismatch") throw;
      }
    }
    return std::move(copy_.graph);
  }

 private:
  /// Where the batch lies in one of a node's inputs.
  struct BatchAxis {
    ValueId value;
    int axis, rank;
    Dim whole, cut;
  };

  std::optional<BatchAxis> batch_axis(ValueId value) {
    const Shape &whole = original_.type(value).shape, &cut = copy_.graph.type(copy_.of(value)).shape;
    const int rank = static_cast<int>(whole.size());
    for (int axis = 0; axis < rank; ++axis)
      if (whole[axis] != cut[axis]) return BatchAxis{value, axis, rank, whole[axis], cut[axis]};
    return std::nullopt;
  }

  void add_node(const Node& node) {
    std::optional<BatchAxis> batch;
    for (const ValueId input : node.inputs)
      if (!batch) batch = batch_axis(input);
    Node copy{node.op, copy_.of(node.inputs)};
    std::int64_t outer = batch ? outer_[static_cast<int>(batch->value)] : 1;
    if (batch && !adapt(copy, *batch, outer)) return;
    const NodeId id = copy_.graph.add_node(std::move(copy.op), std::move(copy.inputs), {node.origin.sources});
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      copy_.define(node.outputs[i], copy_.graph.node(id).outputs[i]);
      outer_[static_cast<int>(node.outputs[i])] = outer;
    }
  }

  /// False if the node cannot take one sample.
  bool adapt(Node& node, const BatchAxis& batch, std::int64_t& outer) {
    if (auto* reshape = std::get_if<Reshape>(&node.op)) return cut_reshape(*reshape, batch, outer);
    if (auto* slice = std::get_if<Slice>(&node.op)) {
      slice->starts[batch.axis] = 0;
      slice->steps[batch.axis] = 1;
      slice->sizes[batch.axis] = min(slice->sizes[batch.axis], batch.cut);
    } else if (auto* loops = std::get_if<Loops>(&node.op)) {
      cut_loops(*loops, batch);
    } else if (const auto* gather = node.as<Gather>()) {
      if (node.inputs[0] == copy_.of(batch.value) && gather->axis == batch.axis) wrap_indices(node, batch);
    } else if (node.as<Pointwise>() || node.as<Concat>() || node.as<Attention>() ||
               (node.as<MatMul>() && batch.axis < batch.rank - 2)) {
      for (ValueId& input : node.inputs) input = first_sample_of(input, batch);
    }
    return !node.as<If>() && !node.as<Loop>() && !node.as<Scatter>() && !node.as<Custom>();
  }

  bool cut_reshape(Reshape& reshape, const BatchAxis& batch, std::int64_t& outer) const {
    const auto size_of_dim = [&](const Dim& dim) { return dim.optimum(original_.symbols); };
    outer *= size_of_dim(product(std::span(original_.type(batch.value).shape).first(batch.axis)));
    for (Dim& size : reshape.shape) {
      if (size_of_dim(size) > outer) {
        const bool divides = size.is_multiple_of(batch_);
        size = floor_div(size, batch_);
        return divides;
      }
      outer /= std::max<std::int64_t>(size_of_dim(size), 1);
    }
    return false;
  }

  static void cut_loops(Loops& loops, const BatchAxis& batch) {
    Shape& shape = loops.shape;
    const bool keeps_axis = batch.axis < std::ssize(shape) && shape[batch.axis] == batch.whole;
    const auto size = keeps_axis ? shape.begin() + batch.axis : std::ranges::find(shape, batch.whole);
    if (size != shape.end()) *size = batch.cut;
    // An index may now name a sample that is gone, which then reads as zero.
    for (Term& term : loops.body.terms)
      if (term.op == ScalarOp::Checked) term = {ScalarOp::Cast, term.type, {term.args[0]}};
  }

  void wrap_indices(Node& gather, const BatchAxis& batch) {
    ExprBuilder e;
    const DataType type = copy_.graph.type(gather.inputs[1]).element;
    const Expr wrapped = e.finish(e.operand(0, type) % e.size(batch.cut, type));
    gather.inputs[1] = copy_.graph.add(Pointwise{wrapped}, {gather.inputs[1]});
  }

  /// Cuts down a tensor that has the whole batch without depending on an input, as a class token does.
  ValueId first_sample_of(ValueId copy, const BatchAxis& batch) {
    Shape sizes = copy_.graph.type(copy).shape;
    const std::size_t rank = sizes.size();
    const int axis = batch.axis - batch.rank + static_cast<int>(rank);
    if (axis < 0 || sizes[axis] != batch.whole) return copy;
    sizes[axis] = batch.cut;
    return copy_.graph.add(Slice{Shape(rank, 0), sizes, Ints(rank, 1)}, {copy});
  }

  const Graph& original_;
  std::int64_t batch_;
  GraphCopy copy_;
  /// For each value, how many times its batch axis runs through the batch: 197 where it merges [197, batch].
  Ints outer_;
};

}  // namespace

Graph for_one_sample(const Graph& graph) {
  for (const ValueId input : graph.inputs()) {
    const Shape& shape = graph.type(input).shape;
    if (shape.size() > 1 && shape[0].is_static()) return BatchCutter(graph, shape[0].value()).run();
  }
  return graph;
}

}  // namespace pumice
