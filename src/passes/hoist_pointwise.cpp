// f(view(product(x)), y) -> view(f(product(x), view^-1(y))), so that f can be the product's epilogue.
#include <fmt/core.h>

#include <algorithm>

#include "passes/hoist_views.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kHoistPointwise(
    "hoist-pointwise",
    "Elementwise work that only Reshapes, Transposes or a narrow crop part from a convolution or a matrix "
    "product moves above them, so that it can be the product's epilogue.");

constexpr std::size_t kLongestWayUp = 6;

bool follows_product(const Graph& graph, ValueId value, std::size_t steps_left) {
  const std::optional<NodeId> id = graph.producer(value);
  if (!id || !graph.only_user(value) || steps_left == 0) return false;
  const Node& node = graph.node(*id);
  if (node.as<Conv>() || node.as<MatMul>()) return graph.constant(node.inputs[1]) != nullptr;
  return node.as<Pointwise>() && std::ranges::any_of(node.inputs, [&](ValueId input) {
           return graph.type(input).shape == graph.type(value).shape &&
                  follows_product(graph, input, steps_left - 1);
         });
}

bool is_view_of_most(const Graph& graph, const Node& node) {
  if (!node.as<Slice>()) return node.as<Reshape>() || node.as<Transpose>();
  return 2 * optimum_bytes(graph, node.output()) > optimum_bytes(graph, node.inputs[0]);
}

/// The views between a product and `value`, the last first. Nothing else reads any of them.
std::vector<const Node*> views_after_product(const Graph& graph, ValueId value) {
  std::vector<const Node*> views;
  while (views.size() < kLongestWayUp && graph.producer(value) && graph.only_user(value)) {
    const Node& node = graph.node(graph.producer(value).value());
    if (!is_view_of_most(graph, node) || !same_storage(graph.type(value), graph.type(node.inputs[0]))) break;
    views.push_back(&node);
    value = node.inputs[0];
  }
  return follows_product(graph, value, kLongestWayUp) ? views : std::vector<const Node*>();
}

/// Views that move no data, and take an operand from below `views` to above them.
struct WayUp {
  std::vector<Op> views;
  Shape shape;
};

std::optional<WayUp> way_up(const Graph& graph, ValueId operand, std::span<const Node* const> views) {
  if (graph.type(operand).count() == Dim(1)) return WayUp{{Reshape{}}};
  WayUp way{.shape = broadcast_shapes(graph.type(operand).shape,
                                      Shape(graph.type(views.front()->output()).rank(), 1))};
  way.views.emplace_back(Reshape{way.shape});
  for (const Node* view : views) {
    const Shape& above = graph.type(view->inputs[0]).shape;
    Shape shape(above.size(), 1);
    if (const auto* transpose = view->as<Transpose>()) {
      for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[transpose->order[axis]] = way.shape[axis];
      way.views.emplace_back(Transpose{inverse_order(transpose->order)});
    } else if (const auto borders = view->as<Reshape>()
                                        ? split_borders(graph.type(view->output()).shape, above)
                                        : std::nullopt) {
      for (std::size_t axis = 0; axis < way.shape.size(); ++axis)
        for (std::int64_t part = (*borders)[axis]; way.shape[axis] != Dim(1) && part < (*borders)[axis + 1];
             ++part)
          shape[part] = above[part];
      way.views.emplace_back(Reshape{shape});
    } else {
      return std::nullopt;
    }
    way.shape = shape;
  }
  // A constant lies row-major, so an epilogue would read it out of order unless it is a mere vector.
  const auto long_axes = std::ranges::count_if(way.shape, [](const Dim& size) { return size != Dim(1); });
  return graph.constant(operand) && (long_axes > 1 || has_channel_scales(graph.type(operand)))
             ? std::nullopt
             : std::optional(way);
}

ValueId take_up(Graph& graph, ValueId operand, const WayUp& way) {
  if (const Tensor* constant = graph.constant(operand))
    return add_constant_as(graph, constant->reshaped(static_sizes(way.shape)), graph.type(operand),
                           graph.value(operand).name);
  for (const Op& view : way.views) operand = graph.add(view, {operand});
  return operand;
}

bool hoist_above(Graph& graph, NodeId id, ValueId hoisted) {
  const Node& node = graph.node(id);
  const Type result = graph.type(node.output());
  const std::vector<const Node*> views = views_after_product(graph, hoisted);
  if (views.empty() || graph.type(hoisted).shape != result.shape) return false;
  std::map<ValueId, WayUp> ways;
  for (const ValueId input : node.inputs) {
    if (input == hoisted) continue;
    const std::optional<WayUp> way = way_up(graph, input, views);
    if (!way) return false;
    ways[input] = *way;
  }
  std::vector<ValueId> inputs;
  for (const ValueId input : node.inputs)
    inputs.push_back(input == hoisted ? views.back()->inputs[0] : take_up(graph, input, ways[input]));

  Origin origin = node.origin;
  origin.record(kHoistPointwise.applied(fmt::format("it runs before {}", node_text(*views.back()))));
  ValueId value = graph.add(node.op, inputs, std::move(origin));
  set_storage(graph, value, result);
  for (std::size_t i = views.size() - 1; i > 0; --i)
    value = graph.add(views[i]->op, {value}, views[i]->origin);
  graph.origin(id) = views.front()->origin;
  graph.rewrite(id, views.front()->op, {value});
  for (const Node* view : views) graph.remove(graph.producer(view->output()).value());
  return true;
}

}  // namespace

bool is_view_of_product(const Graph& graph, ValueId value) {
  return !views_after_product(graph, value).empty();
}

bool hoist_pointwise(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  // A check of what a crop leaves out could fail a run.
  if (!node.as<Pointwise>() ||
      std::ranges::count(node.as<Pointwise>()->expr.terms, ScalarOp::Checked, &Term::op) > 0)
    return false;
  const std::vector<ValueId> inputs = node.inputs;
  return std::ranges::any_of(inputs, [&](ValueId input) { return hoist_above(graph, id, input); });
}

}  // namespace pumice
