#include "targets/cuda/lowering/carried.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"
#include "engine/carry.h"
#include "passes/passes.h"
#include "passes/rewrites.h"
#include "passes/rewriting.h"

namespace pumice::cuda {
namespace {

const Rule kCarryInPlace(
    "gpu-carry-in-place",
    "A carried output lies in its input's memory where it is that input with something appended or "
    "scattered into it. A run then writes only the new part.");

/// The way from an input to the output that it is carried from.
struct UpdatePath {
  InPlaceUpdate ports;
  /// The Concat or the Scatter.
  NodeId update{};
  /// All that are computed, from the output back.
  std::vector<ValueId> values;
};

/// Follows a value back through Transposes and conversions. `axes` has, for each of the output's, the
/// value's.
ValueId before_views(const Graph& graph, ValueId value, Ints& axes, std::vector<ValueId>& passed) {
  while (const std::optional<NodeId> id = graph.producer(value)) {
    const Node& node = graph.node(*id);
    passed.push_back(value);
    const auto* transpose = node.as<Transpose>();
    const bool converts = is_conversion(graph, node) && !graph.type(value).quantization &&
                          keeps_values(graph.type(passed.front()), graph.type(value));
    if (transpose == nullptr && !converts) break;
    if (transpose != nullptr)
      for (std::int64_t& axis : axes) axis = transpose->order[axis];
    value = node.inputs[0];
  }
  return value;
}

/// Or why there is none.
std::variant<UpdatePath, std::string> update_path(const Graph& graph, InPlaceUpdate ports) {
  const ValueId input = graph.inputs()[ports.input], output = graph.outputs()[ports.output].value;
  Ints own_axes(graph.type(output).rank());
  std::iota(own_axes.begin(), own_axes.end(), 0);
  UpdatePath path{ports};
  Ints axes = own_axes;
  const std::optional<NodeId> update = graph.producer(before_views(graph, output, axes, path.values));
  const auto* concat = update ? graph.node(*update).as<Concat>() : nullptr;
  const auto* scatter = update ? graph.node(*update).as<Scatter>() : nullptr;
  // A run that overflows is repeated, which must give the same.
  if (concat == nullptr && (scatter == nullptr || scatter->combine))
    return "it is neither a Concat nor a scatter that replaces elements";
  path.update = *update;
  if (concat != nullptr && concat->axis != axes.front())
    return "it grows along another axis than the last one that its input leaves open";
  const std::size_t first_earlier = path.values.size();
  if (before_views(graph, graph.node(*update).inputs[0], axes, path.values) != input || axes != own_axes)
    return "it does not start from that input as it lies";
  const auto has_other_readers = [&](ValueId value) { return !graph.only_user(value); };
  if (scatter != nullptr &&
      (has_other_readers(input) ||
       std::ranges::any_of(std::span(path.values).subspan(first_earlier), has_other_readers)))
    return "other layers need the elements that it would write over";
  const auto is_given_out = [&](ValueId value) {
    return std::ranges::count(graph.outputs(), value, &Output::value) > (value == output ? 1 : 0);
  };
  if (std::ranges::any_of(path.values, is_given_out)) return "another output holds the same elements";
  return path;
}

std::vector<InPlaceUpdate> carried_ports(const Graph& graph, const BuildOptions& options) {
  std::vector<InPlaceUpdate> pairs;
  for (int output = 0; output < std::ssize(graph.outputs()); ++output) {
    const std::optional<std::string> name = input_carried_from(options, graph.outputs()[output].name);
    for (int input = 0; name && input < std::ssize(graph.inputs()); ++input)
      if (graph.value(graph.inputs()[input]).name == *name) pairs.push_back({input, output});
  }
  return pairs;
}

void store_as(Graph& graph, ValueId value, const Type& port) {
  if (same_storage(graph.type(value), port)) return;
  set_storage(graph, value, port);
  graph.value(value).is_narrowed = false;
}

}  // namespace

void store_updates_as_ports(Graph& graph, const BuildOptions& options) {
  const std::vector<InPlaceUpdate> pairs = carried_ports(graph, options);
  for (const InPlaceUpdate& ports : pairs) {
    const Type port = graph.type(graph.inputs()[ports.input]);
    // With nothing in it yet there is nothing to copy.
    if (port.count() == Dim(0)) continue;
    const std::string name = in_quotes(graph.outputs()[ports.output].name);
    const auto found = update_path(graph, ports);
    const auto* path = std::get_if<UpdatePath>(&found);
    if (path == nullptr) {
      graph.decisions.push_back(kCarryInPlace.declined(
          fmt::format("all of {} is written in each run, because {}", name, std::get<std::string>(found))));
      continue;
    }
    for (const ValueId value : path->values) store_as(graph, value, port);
    const Node& update = graph.node(path->update);
    for (const ValueId piece : std::span(update.inputs).subspan(1))
      if (update.as<Concat>() && graph.producer(piece) && graph.only_user(piece) &&
          !graph.type(piece).quantization)
        store_as(graph, piece, port);
    graph.origin(path->update)
        .record(kCarryInPlace.applied(fmt::format("only the new part of {} is written", name)));
  }
  if (pairs.empty()) return;
  remove_identities(graph);
  remove_dead_code(graph);
}

std::vector<InPlaceUpdate> in_place_updates(const Graph& graph, const BuildOptions& options) {
  std::vector<InPlaceUpdate> pairs = carried_ports(graph, options);
  std::erase_if(pairs, [&](const InPlaceUpdate& ports) {
    return !std::holds_alternative<UpdatePath>(update_path(graph, ports));
  });
  return pairs;
}

}  // namespace pumice::cuda
