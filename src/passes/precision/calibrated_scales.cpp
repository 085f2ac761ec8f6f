#include "passes/precision/calibrated_scales.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/errors.h"
#include "base/reversed.h"
#include "base/text.h"
#include "ir/subgraphs.h"
#include "passes/precision/precision.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

const Rule kMixedRange(
    "int8-mixed-range",
    "A tensor that joins parts of very different ranges stays in floating point, since one "
    "INT8 scale would round the smaller part to zero.");
const Rule kCalibration("calibration",
                        "The scales of a calibration cache apply to the tensors that it names, under INT8.");

/// The smaller part would be left with fewer than 4 of the 127 steps.
constexpr float kMixedRangeRatio = 32;

std::optional<float> scale_named(const TensorNumbers& scales, const Value& value) {
  const auto found = scales.find(value.name);
  return value.name.empty() || found == scales.end() ? std::nullopt : std::optional(found->second);
}

bool holds_same_elements(const Graph& graph, const Node& node) {
  return node.as<Reshape>() || node.as<Transpose>() ||
         (is_conversion(graph, node) && !graph.type(node.output()).quantization);
}

std::optional<Decision> find_mixed_range(const Graph& graph, const Node& concat,
                                         const TensorNumbers& scales) {
  float joined = scale_named(scales, graph.value(concat.output())).value_or(0);
  std::optional<std::pair<float, ValueId>> smallest;
  for (const ValueId part : concat.inputs) {
    const std::optional<float> scale = scale_named(scales, graph.value(part));
    if (!scale) continue;
    joined = std::max(joined, *scale);
    if (!smallest || *scale < smallest->first) smallest = {*scale, part};
  }
  if (!smallest || joined < smallest->first * kMixedRangeRatio) return std::nullopt;
  return kMixedRange.declined(
      fmt::format(
          "{} stays in floating point: it holds values up to {:.4g}, so an INT8 step is {:.4g}, but its "
          "part {} reaches only {:.4g} and would round to zero or nearly",
          value_text(graph, concat.output()), joined * 127, joined, value_text(graph, smallest->second),
          smallest->first * 127),
      "to run it in INT8, keep the parts as separate tensors, or bring them to like ranges first");
}

/// A cache may name a tensor only before or only after a node that the compiler will remove.
void share_between_views(const Graph& graph, TensorNumbers& scales) {
  const auto copy = [&](ValueId from, ValueId to) {
    const std::optional<float> scale = scale_named(scales, graph.value(from));
    if (scale && !graph.value(to).name.empty()) scales.emplace(graph.value(to).name, *scale);
  };
  std::vector<NodeId> views = graph.order();
  std::erase_if(views, [&](NodeId id) { return !holds_same_elements(graph, graph.node(id)); });
  for (const NodeId id : reversed(views)) copy(graph.node(id).output(), graph.node(id).inputs[0]);
  for (const NodeId id : views) copy(graph.node(id).inputs[0], graph.node(id).output());
}

struct NameMatches {
  std::int64_t names = 0, matched = 0, products = 0, covered = 0;
  std::string stranger;
};

NameMatches match_names(const Graph& graph, const TensorNumbers& scales) {
  NameMatches matches;
  std::set<std::string_view> known;
  for_each_graph(graph, [&](const Graph& inner) {
    for (int index = 0; index < inner.value_count(); ++index) known.insert(inner.value(ValueId{index}).name);
    for (const Output& output : inner.outputs()) known.insert(output.name);
    for (const NodeId id : inner.order()) {
      if (!is_product(inner.node(id))) continue;
      ++matches.products;
      if (scale_named(scales, inner.value(inner.node(id).inputs[0]))) ++matches.covered;
    }
  });
  for (const auto& [name, scale] : scales) {
    if (!(scale > 0) || !std::isfinite(scale))
      bad_input("calibration-scale", fmt::format("the scale of {} is {}", in_quotes(name), scale),
                "give each tensor a positive, finite scale, or leave it out");
    // TensorRT's parser makes tensors of its own, which no model has.
    if (name.starts_with("(Unnamed Layer*")) continue;
    ++matches.names;
    if (known.contains(name)) {
      ++matches.matched;
    } else if (matches.stranger.empty()) {
      matches.stranger = name;
    }
  }
  return matches;
}

void check_names(Graph& graph, const TensorNumbers& scales) {
  const NameMatches matches = match_names(graph, scales);
  // A cache may cover only a part of the model, and a model may be a part of the one that was calibrated.
  if (matches.matched == 0 ||
      (2 * matches.matched < matches.names && 2 * matches.covered <= matches.products))
    bad_input(
        "calibration-model",
        fmt::format(
            "the calibration cache is for another model: {} of its {} tensor names match this one{}",
            matches.matched, matches.names,
            matches.stranger.empty() ? "" : fmt::format(", which has no {}", in_quotes(matches.stranger))),
        "make a cache for this model with `pumice calibrate`; names change each time that a model is "
        "exported");
  graph.decisions.push_back(kCalibration.applied(
      fmt::format("{} of the cache's {} tensor names match the model", matches.matched, matches.names)));
}

bool has_own_scales(const Graph& graph) {
  for (int index = 0; index < graph.value_count(); ++index)
    if (graph.type(ValueId{index}).quantization) return true;
  return false;
}

}  // namespace

std::vector<Decision> drop_mixed_ranges(const Graph& graph, TensorNumbers& scales) {
  std::vector<Decision> decisions;
  std::set<ValueId> mixed;
  for (const NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    // A pool keeps the parts side by side, and as far apart in range as they were.
    const bool pools = node.as<Pool>() || (node.as<Reduce>() && node.as<Reduce>()->reducer <= Reducer::Mean);
    if (!node.as<Concat>() && !pools && !holds_same_elements(graph, node)) continue;
    if (std::none_of(node.inputs.begin(), node.inputs.end(),
                     [&](ValueId input) { return mixed.contains(input); })) {
      const std::optional<Decision> decision =
          node.as<Concat>() ? find_mixed_range(graph, node, scales) : std::nullopt;
      if (!decision) continue;
      decisions.push_back(*decision);
    }
    mixed.insert(node.output());
  }
  for (const ValueId value : mixed) scales.erase(graph.value(value).name);
  for (const Output& output : graph.outputs())
    if (mixed.contains(output.value)) scales.erase(output.name);
  return decisions;
}

TensorNumbers usable_scales(Graph& graph, const BuildOptions& options) {
  const auto warn = [&](Decision decision) {
    if (options.notice) options.notice(fmt::format("{}; {}", decision.why, decision.fix));
    graph.decisions.push_back(std::move(decision));
  };
  if (options.calib.empty()) {
    if (takes_scales(options) && !has_own_scales(graph))
      warn(kCalibration.declined(
          "nothing runs in INT8, because the model has no Q/DQ nodes and there is no calibration",
          "make a cache with `pumice calibrate`, and give it with --calib"));
    return {};
  }
  if (!takes_scales(options)) {
    warn(kCalibration.declined(
        fmt::format("the calibration is not used, because the precision is {}", name_of(options.precision)),
        "add --precision int8"));
    return {};
  }
  TensorNumbers scales = options.calib;
  check_names(graph, scales);
  // An output may have another name than the value that it gives.
  for (const Output& output : graph.outputs())
    if (scales.contains(output.name)) scales.emplace(graph.value(output.value).name, scales[output.name]);
  share_between_views(graph, scales);
  for (Decision& decision : drop_mixed_ranges(graph, scales)) warn(std::move(decision));
  return scales;
}

}  // namespace pumice
