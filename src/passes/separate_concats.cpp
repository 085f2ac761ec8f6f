// A detector's head joins the boxes and the scores of all its levels, only to split them again. Kept apart,
// each level's scores go from their convolution straight to the output.
#include <algorithm>

#include "passes/hoist_views.h"
#include "passes/passes.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kSeparateConcats(
    "separate-concats",
    "Tensors that are joined only to be split again stay apart, and elementwise work on the joined "
    "results of several products runs in each product's epilogue.");

constexpr int kDeepestJoin = 4;

struct Stretch {
  int axis = 0;
  Dim start, size;
};

/// Nothing unless the Slice cuts along one axis, in steps of one.
std::optional<Stretch> stretch_of(const Graph& graph, const Node& node) {
  const auto* slice = node.as<Slice>();
  if (slice == nullptr || !same_storage(graph.type(node.inputs[0]), graph.type(node.output())))
    return std::nullopt;
  std::vector<Stretch> cuts;
  for (int axis = 0; axis < std::ssize(slice->sizes); ++axis) {
    if (slice->steps[axis] != 1) return std::nullopt;
    if (slice->sizes[axis] != graph.type(node.inputs[0]).shape[axis])
      cuts.push_back({axis, slice->starts[axis], slice->sizes[axis]});
  }
  return cuts.size() == 1 ? std::optional(cuts[0]) : std::nullopt;
}

/// Adds the nodes that make a stretch of some value from whole tensors.
using PartMaker = std::function<ValueId(Graph&)>;

/// It is empty if that takes a Slice.
PartMaker part_of(const Graph& graph, ValueId value, const Stretch& stretch, int depth) {
  const std::optional<NodeId> id = graph.producer(value);
  if (!id || depth > kDeepestJoin || graph.is_output(value) || (depth > 0 && !graph.only_user(value)))
    return {};
  const Node& node = graph.node(*id);
  if (!std::ranges::all_of(node.inputs,
                           [&](ValueId input) { return same_storage(graph.type(input), graph.type(value)); }))
    return {};
  Op op = node.op;
  if (auto* reshape = std::get_if<Reshape>(&op)) {
    const Shape& before = graph.type(node.inputs[0]).shape;
    if (std::ssize(before) <= stretch.axis ||
        !std::equal(before.begin(), before.begin() + stretch.axis + 1, reshape->shape.begin()))
      return {};
    reshape->shape[stretch.axis] = stretch.size;
  } else if (node.as<Concat>() == nullptr) {
    return {};
  } else if (node.as<Concat>()->axis == stretch.axis) {
    Dim start = 0;
    for (const ValueId piece : node.inputs) {
      const Dim& size = graph.type(piece).shape[stretch.axis];
      if (start == stretch.start && size == stretch.size) return [piece](Graph&) { return piece; };
      start = start + size;
    }
    return {};
  }
  std::vector<PartMaker> makers;
  for (const ValueId input : node.inputs)
    if (!makers.emplace_back(part_of(graph, input, stretch, depth + 1))) return {};
  return [op, makers, origin = node.origin](Graph& into) {
    std::vector<ValueId> parts;
    for (const PartMaker& make : makers) parts.push_back(make(into));
    return into.add(op, parts, origin);
  };
}

bool separate_parts(Graph& graph, ValueId joined) {
  std::vector<std::pair<NodeId, PartMaker>> slices;
  for (const NodeId reader : graph.users(joined)) {
    const std::optional<Stretch> stretch = stretch_of(graph, graph.node(reader));
    if (!stretch || !slices.emplace_back(reader, part_of(graph, joined, *stretch, 0)).second) return false;
  }
  for (const auto& [slice, make] : slices) {
    const ValueId part = make(graph);
    graph.rewrite(slice, Reshape{graph.type(part).shape}, {part});
    graph.origin(slice).record(kSeparateConcats.applied("its part is never joined with the others"));
  }
  return !slices.empty();
}

/// f(concat(a, b)) -> concat(f(a), f(b))
bool distribute_pointwise(Graph& graph, NodeId id) {
  const Node node = graph.node(id);
  const Node* concat =
      node.as<Pointwise>() && node.inputs.size() == 1 ? producer_as<Concat>(graph, node.inputs[0]) : nullptr;
  const auto can_take_it = [&](ValueId piece) {
    return same_storage(graph.type(piece), graph.type(node.inputs[0])) && is_view_of_product(graph, piece);
  };
  if (concat == nullptr || !graph.only_user(node.inputs[0]) || graph.type(node.inputs[0]).quantization ||
      !std::ranges::all_of(concat->inputs, can_take_it))
    return false;
  Origin origin = node.origin;
  origin.record(kSeparateConcats.applied("it runs on each piece of " + node_text(*concat)));
  std::vector<ValueId> pieces;
  for (const ValueId piece : concat->inputs)
    set_storage(graph, pieces.emplace_back(graph.add(node.op, {piece}, origin)), graph.type(node.output()));
  graph.origin(id) = concat->origin;
  graph.rewrite(id, concat->op, pieces);
  graph.remove(graph.producer(node.inputs[0]).value());
  return true;
}

}  // namespace

void separate_concats(Graph& graph) {
  const auto separate = [&](NodeId id) {
    return graph.node(id).as<Concat>() && separate_parts(graph, graph.node(id).output());
  };
  if (rewrite_each_node(graph, separate)) {
    remove_identities(graph);
    remove_dead_code(graph);
  }
  rewrite_each_node(graph, [&](NodeId id) { return distribute_pointwise(graph, id); });
}

}  // namespace pumice
