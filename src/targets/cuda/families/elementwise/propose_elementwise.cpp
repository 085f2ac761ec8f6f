// A tree of moves, elementwise steps and at most one reduction -> one generated kernel that reads its leaves.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "ir/as_loops.h"
#include "passes/rewriting.h"
#include "targets/cuda/codegen/loops_kernel.h"
#include "targets/cuda/lowering/lowering.h"

namespace pumice::cuda {
namespace {

const Rule kElementwise(
    "gpu-elementwise",
    "Copies, and the elementwise steps between them, run as one kernel where that is faster, as in a "
    "rotary embedding, a shifted window or a channel shuffle. So does one reduction or pool with the steps "
    "around it.");

constexpr std::size_t kMostTreeNodes = 16, kMostTreeLeaves = 8;
/// A node under a Concat is computed once for each way to it.
constexpr int kMostTreeVisits = 48;

/// Each result that it keeps comes from within its inputs, so they can be computed in place of being read.
bool reads_in_range(const Node& node) {
  return node.as<Reshape>() || node.as<Transpose>() || node.as<Slice>() || node.as<Concat>() ||
         node.as<Pointwise>();
}

/// A check could fail for an element that a Concat would not have taken from it.
bool is_elementwise(const Node& node) {
  const auto checks = [](const Expr& expr) {
    return std::ranges::count(expr.terms, ScalarOp::Checked, &Term::op) > 0;
  };
  if (const auto* loops = node.as<Loops>())
    return loops->reduced.empty() && !checks(loops->body) && !checks(loops->epilogue);
  return node.as<Pointwise>() ? !checks(node.as<Pointwise>()->expr) : reads_in_range(node) || node.as<Pad>();
}

/// Max pools have kernels of their own.
bool is_reduction(const Node& node) {
  return node.as<Reduce>() || (node.as<Pool>() && node.as<Pool>()->reducer == Reducer::Mean);
}

class ElementwiseTree {
 public:
  /// With `may_reduce`, one of its nodes may be a reduction.
  ElementwiseTree(Lowering& lowering, NodeId root, bool may_reduce)
      : lowering_(lowering),
        graph_(lowering.graph()),
        nodes_{root},
        may_reduce_(may_reduce && !is_reduction(graph_.node(root))) {
    for (std::size_t next = 0; next < nodes_.size(); ++next) {
      for (const ValueId input : graph_.node(nodes_[next]).inputs) {
        if (!can_compute(input)) continue;
        nodes_.push_back(graph_.producer(input).value());
        may_reduce_ &= !is_reduction(graph_.node(nodes_.back()));
      }
    }
    // A view that costs nothing is best read as it is.
    for (std::size_t i = nodes_.size() - 1; i > 0; --i) {
      const Node& node = graph_.node(nodes_[i]);
      if (!lowering.has_jobs(node) &&
          std::ranges::none_of(node.inputs, [&](ValueId input) { return holds(input); }))
        nodes_.erase(nodes_.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }

  /// The root comes first, and each other after all that read it.
  const std::vector<NodeId>& nodes() const { return nodes_; }

  Obstacle lower() {
    const Node& root = graph_.node(nodes_.front());
    const View output = lowering_.view(root.output());
    const Scalar result = compute(root, e_.coordinates(output.rank()));
    if (visits_ > kMostTreeVisits || leaves_.size() > kMostTreeLeaves)
      return "it would be too large a kernel";
    if (reductions_ > 1) return "it would compute a reduction more than once";
    std::vector<View> inputs;
    for (const ValueId leaf : leaves_) {
      inputs.push_back(lowering_.view(leaf));
      if (inputs.back().place.space == output.place.space && inputs.back().place.index == output.place.index)
        return fmt::format("{} already lies in the buffer that it would write", value_text(graph_, leaf));
    }
    Layer layer = lowering_.layer_of(root);
    lowering_.absorb_views(layer, nodes_.front(), nodes_);
    loops_.shape = output.type.shape;
    (reductions_ > 0 ? loops_.epilogue : loops_.body) = e_.finish(result);
    lowering_.add_job(std::move(layer), {loops_kernel(loops_, std::move(inputs), output, lowering_.storage(),
                                                      lowering_.target())});
    return std::nullopt;
  }

 private:
  int rank() const { return graph_.type(graph_.node(nodes_.front()).output()).rank(); }

  bool holds(ValueId value) const {
    const std::optional<NodeId> producer = graph_.producer(value);
    return producer && std::ranges::count(nodes_, *producer) > 0;
  }

  bool can_compute(ValueId value) const {
    const std::optional<NodeId> producer = graph_.producer(value);
    if (!producer || nodes_.size() == kMostTreeNodes || holds(value) ||
        !(is_elementwise(graph_.node(*producer)) || (may_reduce_ && is_reduction(graph_.node(*producer)))) ||
        graph_.is_output(value) || graph_.value(value).watch != OverflowWatch::None ||
        graph_.type(value).count() == Dim(0))
      return false;
    return std::ranges::all_of(graph_.users(value), [&](NodeId id) {
      const Node& user = graph_.node(id);
      const bool repeats_it =
          user.as<Pointwise>() && graph_.type(user.output()).count() != graph_.type(value).count();
      return std::ranges::count(nodes_, id) > 0 && (reads_in_range(user) || user.as<Reduce>()) && !repeats_it;
    });
  }

  Scalar element_of(ValueId value, std::span<const Scalar> at) {
    const Type& type = graph_.type(value);
    if (holds(value) && visits_ <= kMostTreeVisits) {
      const Scalar computed = compute(graph_.node(graph_.producer(value).value()), at);
      // Only the rounding that the model asks for is kept.
      return graph_.value(value).is_narrowed ? computed : as_stored(computed, type);
    }
    const auto leaf = static_cast<int>(std::ranges::find(leaves_, value) - leaves_.begin());
    if (leaf == std::ssize(leaves_)) leaves_.push_back(value);
    return e_.load(leaf, type.computed_as(), at);
  }

  Scalar compute(const Node& node, std::span<const Scalar> at) {
    ++visits_;
    const Loops loops = as_loops(graph_, node).value();
    const std::vector<Scalar> all = e_.coordinates(rank() + static_cast<int>(loops.reduced.size()));
    Scalar body;
    const auto substitute = [&](const Term& term, std::span<const Scalar> args) -> std::optional<Scalar> {
      if (term.op == ScalarOp::Accumulator) return body;
      if (term.op == ScalarOp::Coordinate)
        return term.index < std::ssize(at) ? at[term.index] : all[rank() + term.index - at.size()];
      if (term.op == ScalarOp::Load) return element_of(node.inputs[term.index], args);
      if (term.op != ScalarOp::Operand) return std::nullopt;
      const Shape& shape = graph_.type(node.inputs[term.index]).shape;
      std::vector<Scalar> own(at.end() - std::ssize(shape), at.end());
      for (std::size_t axis = 0; axis < shape.size(); ++axis)
        if (shape[axis] == Dim(1)) own[axis] = e_.integer(0);
      return element_of(node.inputs[term.index], own);
    };
    body = e_.splice(loops.body, substitute);
    if (!loops.reduced.empty()) {
      ++reductions_;
      loops_ = {.reduced = loops.reduced, .reducer = loops.reducer, .body = e_.finish(body)};
      body = e_.accumulator(graph_.type(node.output()).computed_as());
    }
    return loops.epilogue.empty() ? body : e_.splice(loops.epilogue, substitute);
  }

  Lowering& lowering_;
  const Graph& graph_;
  std::vector<NodeId> nodes_;
  bool may_reduce_;
  std::vector<ValueId> leaves_;
  ExprBuilder e_;
  Loops loops_;
  int visits_ = 0, reductions_ = 0;
};

}  // namespace

void propose_elementwise(Lowering& lowering) {
  for (const NodeId id : lowering.order()) {
    const Node& node = lowering.graph().node(id);
    const bool can_be_root = node.as<Reduce>() || (reads_in_range(node) && is_elementwise(node));
    if (!can_be_root || !lowering.has_jobs(node)) continue;
    std::vector<NodeId> proposed{id};
    for (const bool may_reduce : {false, true}) {
      ElementwiseTree tree(lowering, id, may_reduce);
      if (std::exchange(proposed, tree.nodes()) != tree.nodes() && tree.nodes().size() > 1)
        lowering.propose(kElementwise, id, tree.nodes(), [&] { return tree.lower(); });
    }
  }
}

}  // namespace pumice::cuda
