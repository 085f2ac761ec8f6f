#include "passes/fuse_frame_preparation.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/as_loops.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kFramePreparation("fuse-frame-preparation",
                             "On a GPU, the steps from an 8-bit image to the first layer that sums its "
                             "pixels run as one kernel, which reads only the pixels that it needs and stores "
                             "nothing between them.");

/// A bicubic resize of an NV12 frame has about half as many.
constexpr int kMostPreparationTerms = 1500;

bool is_plain_view(const Node& node) {
  return node.as<Reshape>() || node.as<Transpose>() || node.as<Slice>();
}

/// By the value that each gives, the steps that read only 8-bit images, constants and other such steps.
std::map<ValueId, Loops> preparation_steps(const Graph& graph) {
  std::map<ValueId, Loops> steps;
  const auto is_image = [&](ValueId value) {
    const Type& type = graph.type(value);
    return steps.contains(value) ||
           (!graph.producer(value) && !graph.constant(value) && type.element == DataType::UInt8 &&
            !type.quantization && type.rank() >= 3);
  };
  const auto is_readable = [&](ValueId value) { return is_image(value) || graph.constant(value) != nullptr; };
  for (const NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    if (std::ranges::none_of(node.inputs, is_image) || !std::ranges::all_of(node.inputs, is_readable) ||
        graph.type(node.output()).quantization)
      continue;
    // A step is also computed where its reader would get a zero, so it may have no check that could fail
    // there.
    std::optional<Loops> loops = as_loops(graph, node);
    if (loops && loops->reduced.empty() && loops->epilogue.empty() &&
        std::ranges::count(loops->body.terms, ScalarOp::Checked, &Term::op) == 0)
      steps.emplace(node.output(), std::move(*loops));
  }
  return steps;
}

/// Writes a step's element as one expression of the images and the constants.
class StepInliner {
 public:
  StepInliner(const Graph& graph, const std::map<ValueId, Loops>& steps) : graph_(graph), steps_(steps) {}

  /// Nothing if it would be too long.
  std::optional<Expr> expression_of(ValueId value) {
    const Scalar result = compute(value, e_.coordinates(graph_.type(value).rank()));
    if (is_too_long_) return std::nullopt;
    return e_.finish(result);
  }

  std::vector<ValueId> inputs;
  std::set<NodeId> nodes;

 private:
  using Position = std::vector<Scalar>;

  Scalar compute(ValueId value, const Position& at) {
    const NodeId id = graph_.producer(value).value();
    const Node& node = graph_.node(id);
    nodes.insert(id);
    const bool may_read_outside = node.as<Loops>() || node.as<Pad>();
    return e_.splice(
        steps_.at(value).body, [&](const Term& term, std::span<const Scalar> args) -> std::optional<Scalar> {
          if (term.op == ScalarOp::Coordinate) return cast(at[term.index], DataType::Int32);
          if (term.op == ScalarOp::Operand)
            return read(node.inputs[term.index], broadcast_position(node.inputs[term.index], at));
          if (term.op != ScalarOp::Load) return std::nullopt;
          const ValueId input = node.inputs[term.index];
          const Position position(args.begin(), args.end());
          const Scalar element = read(input, position);
          return may_read_outside && steps_.contains(input)
                     ? zero_outside(element, input, position, value, at)
                     : element;
        });
  }

  Scalar read(ValueId value, const Position& at) {
    const Type& type = graph_.type(value);
    if (!steps_.contains(value)) {
      const auto index = std::ranges::find(inputs, value) - inputs.begin();
      if (index == std::ssize(inputs)) inputs.push_back(value);
      return e_.load(static_cast<int>(index), type.computed_as(), at);
    }
    if (is_too_long_) return e_.integer(0, type.computed_as());
    std::pair<ValueId, std::vector<int>> key{value, {}};
    for (const Scalar& index : at) key.second.push_back(index.term);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    const Scalar result = as_stored(compute(value, at), type);
    is_too_long_ |= std::max<std::int64_t>(result.term, std::ssize(known_)) > kMostPreparationTerms;
    return known_[key] = result;
  }

  Position broadcast_position(ValueId operand, const Position& at) {
    const Shape& shape = graph_.type(operand).shape;
    Position position(at.end() - std::ssize(shape), at.end());
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      if (shape[axis] == 1) position[axis] = e_.integer(0);
    return position;
  }

  /// A Load gives zero beyond its tensor. An axis that the reader leaves alone needs no test.
  Scalar zero_outside(Scalar element, ValueId input, const Position& position, ValueId reader,
                      const Position& at) {
    const Shape &shape = graph_.type(input).shape, &readers = graph_.type(reader).shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const bool is_kept =
          axis < at.size() && position[axis].term == at[axis].term && shape[axis] == readers[axis];
      if (!is_kept)
        element =
            select((position[axis] >= 0) & (position[axis] < e_.size(shape[axis], position[axis].type())),
                   element, 0);
    }
    return element;
  }

  const Graph& graph_;
  const std::map<ValueId, Loops>& steps_;
  ExprBuilder e_;
  std::map<std::pair<ValueId, std::vector<int>>, Scalar> known_;
  bool is_too_long_ = false;
};

void fuse_steps_into(Graph& graph, const std::map<ValueId, Loops>& steps, ValueId value) {
  const NodeId id = graph.producer(value).value();
  StepInliner inliner(graph, steps);
  std::optional<Expr> body = inliner.expression_of(value);
  const auto count = [&](auto&& holds) {
    return std::ranges::count_if(inliner.nodes, [&](NodeId each) { return holds(graph.node(each)); });
  };
  if (count([](const Node& node) { return !is_plain_view(node); }) < 2) return;
  if (!body)
    return graph.origin(id).record(
        kFramePreparation.declined("the steps before it would make too large a kernel"));
  Origin earlier;
  for (const NodeId each : graph.order())
    if (each != id && inliner.nodes.contains(each)) earlier.absorb(graph.origin(each));
  // Whatever kept these steps apart no longer costs anything.
  std::erase_if(earlier.decisions, [](const Decision& decision) { return !decision.applied; });
  graph.rewrite(id, Loops{.shape = graph.type(value).shape, .body = std::move(*body)}, inliner.inputs);
  inherit_origin(graph, id, std::move(earlier));
  graph.origin(id).record(kFramePreparation.applied("the image is prepared in one kernel"));
}

}  // namespace

void fuse_frame_preparation(Graph& graph) {
  std::map<ValueId, Loops> steps = preparation_steps(graph);
  if (steps.empty()) return;
  for (const NodeId id : graph.order()) {
    const ValueId value = graph.node(id).output();
    const auto is_step = [&](NodeId reader) { return steps.contains(graph.node(reader).output()); };
    if (!steps.contains(value) ||
        (!graph.is_output(value) && std::ranges::all_of(graph.users(value), is_step)))
      continue;
    fuse_steps_into(graph, steps, value);
    // It is stored anyway, so later steps read it.
    steps.erase(value);
  }
  remove_dead_code(graph);
}

}  // namespace pumice
