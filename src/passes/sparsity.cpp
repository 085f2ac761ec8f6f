#include "passes/sparsity.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/text.h"
#include "passes/passes.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kSparsePattern(
    "sparse-pattern",
    "Sparse tensor cores need at most 2 non-zero weights in each aligned group of 4 input channels.");
const Rule kSparseForce(
    "sparse-force",
    "--sparsity force keeps the 2 largest weights of each 4 input channels, and sets the others to zero.");

/// Which input of a node holds its weights, and which of their axes the product sums over.
struct WeightsPlace {
  int input, axis;
};

std::optional<WeightsPlace> weights_place(const Graph& graph, const Node& node) {
  if (!node.as<Conv>() && !node.as<MatMul>()) return std::nullopt;
  if (graph.constant(node.inputs[1]))
    return WeightsPlace{1, node.as<Conv>() ? 1 : graph.type(node.inputs[1]).rank() - 2};
  if (node.as<MatMul>() && graph.constant(node.inputs[0]))
    return WeightsPlace{0, graph.type(node.inputs[0]).rank() - 1};
  return std::nullopt;
}

/// Calls `visit(first, stride)` for each aligned group of four along `axis`, whose length must allow that.
template <class Visit>
void for_each_group_of_four(const Tensor& weights, int axis, Visit visit) {
  const std::int64_t stride = element_count(std::span(weights.shape()).subspan(axis + 1)),
                     total = weights.count();
  for (std::int64_t start = 0; start < total; start += 4 * stride)
    for (std::int64_t first = start; first < start + stride; ++first) visit(first, stride);
}

struct BrokenRuns {
  std::int64_t count = 0, first = 0;
  int first_nonzeros = 0;
};

BrokenRuns find_broken_runs(const Tensor& weights, int axis) {
  const std::span<const float> values = weights.elements<float>();
  BrokenRuns broken;
  for_each_group_of_four(weights, axis, [&](std::int64_t first, std::int64_t stride) {
    int nonzeros = 0;
    for (int i = 0; i < 4; ++i) nonzeros += values[first + i * stride] != 0 ? 1 : 0;
    if (nonzeros > 2 && broken.count++ == 0) broken = {1, first, nonzeros};
  });
  return broken;
}

/// "[77, 40:44, 1, 2]"
std::string group_text(const Ints& shape, int axis, std::int64_t position) {
  std::vector<std::string> parts(shape.size());
  for (int i = static_cast<int>(shape.size()) - 1; i >= 0; position /= shape[i--]) {
    const std::int64_t index = position % shape[i];
    parts[i] = i == axis ? fmt::format("{}:{}", index, index + 4) : std::to_string(index);
  }
  return fmt::format("[{}]", join(parts, ", "));
}

/// Where a tool that pruned along the wrong axis left the pattern.
std::optional<std::string> other_sparse_axis(const Tensor& weights, int reduced_axis, int output_axis) {
  for (int axis = 0; axis < weights.rank(); ++axis)
    if (axis != reduced_axis && weights.shape()[axis] % 4 == 0 && find_broken_runs(weights, axis).count == 0)
      return fmt::format("axis {}{}", axis, axis == output_axis ? ", the output channels" : "");
  if (reduced_axis + 1 < weights.rank() &&
      find_broken_runs(weights.reshaped({weights.count()}), 0).count == 0)
    return "the weights' order in memory";
  return std::nullopt;
}

Tensor real_weights(const Graph& graph, ValueId weights) {
  return decoded_constant(graph, weights).cast(DataType::Float32);
}

class WeightPruner {
 public:
  void prune_graph(Graph& graph) {
    std::map<std::pair<ValueId, int>, std::pair<ValueId, Decision>> pruned;
    for (const NodeId id : graph.order()) {
      const Node& node = graph.node(id);
      const std::optional<WeightsPlace> place = weights_place(graph, node);
      if (!place) continue;
      const ValueId weights = node.inputs[place->input];
      const Type& type = graph.type(weights);
      // Plain integers are exact arithmetic, not a trained layer.
      if (type.computed_as() != DataType::Float32 || !type.shape[place->axis].is_multiple_of(4) ||
          find_broken_runs(real_weights(graph, weights), place->axis).count == 0)
        continue;
      auto known = pruned.find({weights, place->axis});
      if (known == pruned.end())
        known = pruned.emplace(std::pair(weights, place->axis), prune(graph, weights, place->axis)).first;
      set_input(graph, id, place->input, known->second.first);
      graph.origin(id).record(known->second.second);
      ++layers_;
    }
    rewrite_subgraphs(graph, [&](Graph& inner) { prune_graph(inner); });
  }

  std::optional<std::string> warning() const {
    if (layers_ == 0) return std::nullopt;
    return fmt::format(
        "--sparsity force changed {} layer{}: {}; the model's answers change too, so fine-tune it with 2:4 "
        "weights for real use",
        layers_, layers_ == 1 ? "" : "s", total_.text());
  }

 private:
  struct Loss {
    std::int64_t removed = 0, weights = 0;
    double removed_magnitude = 0, magnitude = 0;

    std::string text() const {
      return fmt::format("{} of {} weights were removed, with {:.1f}% of their total magnitude", removed,
                         weights, 100 * removed_magnitude / magnitude);
    }
  };

  std::pair<ValueId, Decision> prune(Graph& graph, ValueId weights, int axis) {
    const Type& type = graph.type(weights);
    const Tensor reals = real_weights(graph, weights).clone();
    const std::span<float> values = reals.elements<float>();
    Loss loss{.weights = reals.count()};
    for_each_group_of_four(reals, axis, [&](std::int64_t first, std::int64_t stride) {
      std::array<float, 4> sizes{};
      for (int i = 0; i < 4; ++i) sizes[i] = std::fabs(values[first + i * stride]);
      for (int i = 0; i < 4; ++i) {
        int larger = 0;
        for (int j = 0; j < 4; ++j) larger += sizes[j] > sizes[i] || (sizes[j] == sizes[i] && j < i) ? 1 : 0;
        loss.magnitude += sizes[i];
        if (larger < 2 || sizes[i] == 0) continue;
        values[first + i * stride] = 0;
        ++loss.removed;
        loss.removed_magnitude += sizes[i];
      }
    });
    total_ = {total_.removed + loss.removed, total_.weights + loss.weights,
              total_.removed_magnitude + loss.removed_magnitude, total_.magnitude + loss.magnitude};
    return {add_constant_as(graph, encode(reals, type), type, graph.value(weights).name),
            kSparseForce.applied(loss.text())};
  }

  Loss total_;
  int layers_ = 0;
};

}  // namespace

std::optional<Decision> find_two_of_four(const Graph& graph, const Node& node) {
  const std::optional<WeightsPlace> place = weights_place(graph, node);
  if (!place) return std::nullopt;
  const ValueId id = node.inputs[place->input];
  const std::string name =
      graph.value(id).name.empty() ? "the weight tensor" : in_quotes(graph.value(id).name);
  const std::int64_t length = graph.constant(id)->shape()[place->axis];
  if (length % 4 != 0 || graph.constant(id)->count() == 0)
    return kSparsePattern.declined(
        fmt::format("each output sums over {} input channel{}, which is not a multiple of 4", length,
                    length == 1 ? "" : "s"));

  const Tensor weights = real_weights(graph, id);
  const BrokenRuns broken = find_broken_runs(weights, place->axis);
  if (broken.count == 0)
    return kSparsePattern.applied(fmt::format("{} is 2:4 along its {} input channels", name, length));
  const std::string found = fmt::format(
      "{} is not 2:4 along the input channels: {} of its {} groups of 4 break{} the pattern, first {} with "
      "{} non-zeros{}",
      name, broken.count, weights.count() / 4, broken.count == 1 ? "s" : "",
      group_text(weights.shape(), place->axis, broken.first), broken.first_nonzeros,
      node.as<MatMul>() && place->input == 1 ? " (as [input, output])" : "");
  const int output_axis = place->input == 0 ? weights.rank() - 2 : filter_axis(graph, node);
  // No other axis can hold the pattern unless half of the weights are zero.
  const std::span<const float> values = weights.elements<float>();
  if (2 * std::count(values.begin(), values.end(), 0.0f) >= weights.count())
    if (const std::optional<std::string> other = other_sparse_axis(weights, place->axis, output_axis))
      return kSparsePattern.declined(
          fmt::format("{}; the pattern holds along {}", found, *other),
          fmt::format("prune along the input channels, axis {}, instead: `pumice prune MODEL --pattern 2:4 "
                      "-o OUT.onnx`, best from the dense weights",
                      place->axis));
  // A layer that was never pruned needs no advice.
  const bool was_pruned = 2 * broken.count < weights.count() / 4;
  return kSparsePattern.declined(found, was_pruned ? "prune it again with `pumice prune MODEL --pattern 2:4 "
                                                     "-o OUT.onnx`, or build with --sparsity force"
                                                   : "");
}

std::optional<Decision> check_two_of_four(const Graph& graph, const Node& node) {
  return is_product(node) && graph.constant(node.inputs[1]) ? find_two_of_four(graph, node) : std::nullopt;
}

void force_two_of_four(Graph& graph, const Notice& notice) {
  WeightPruner pruner;
  pruner.prune_graph(graph);
  const std::optional<std::string> warning = pruner.warning();
  if (!warning) return;
  graph.decisions.push_back(kSparseForce.applied(*warning));
  if (notice) notice(*warning);
  remove_dead_code(graph);
}

}  // namespace pumice
