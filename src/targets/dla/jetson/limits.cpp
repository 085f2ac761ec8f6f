#include "targets/dla/jetson/limits.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "ir/node_symbols.h"
#include "passes/precision/layer_precisions.h"
#include "passes/precision/precision.h"
#include "passes/rewriting.h"
#include "targets/dla/jetson/layer_limits.h"
#include "targets/dla/profiles/operators.h"

namespace pumice::dla {
namespace {

const Rule kDynamicShapeRule("dla-dynamic-shape", "A Jetson's DLA takes only tensors of one fixed shape.");
const Rule kTensorTypeRule(
    "dla-type", "A Jetson's DLA holds FP16 and INT8 tensors, and no FP32, integers or truth values.");
const Rule kBufferRule("dla-buffer",
                       "One filter, and a strip of the input as high as the filter, must fit the 16 banks of "
                       "32 KiB of a Jetson DLA's convolution buffer.");
const Rule kExplicitQuantizationRule("dla-explicit-quantization",
                                     "Before JetPack 7.2.2 a Jetson's DLA takes its scales only from a "
                                     "calibration cache, so a model with Q/DQ "
                                     "nodes runs on the GPU.");

constexpr std::int64_t kLongestAxis = 8192, kLargestBatch = 4096;

Source source_of_node(const Node& node) {
  if (!node.origin.sources.empty()) return node.origin.sources.front();
  return {"", std::string(name_of(node.op))};
}

bool is_comparison(const Node& node) {
  const std::string op_type = source_of_node(node).op_type;
  return op_type == "Equal" || op_type == "Greater" || op_type == "Less";
}

std::optional<Decision> explicit_quantization(const Graph& graph, const Profile& profile) {
  if (profile.jetpack->release >= Release::Trt11) return std::nullopt;
  for (const NodeId id : graph.order()) {
    for (const auto* values : {&graph.node(id).inputs, &graph.node(id).outputs}) {
      const auto found = std::find_if(values->begin(), values->end(),
                                      [&](ValueId value) { return graph.type(value).quantization; });
      if (found == values->end()) continue;
      return kExplicitQuantizationRule.declined(
          fmt::format(
              "the model has scales of its own, as for {}, and in JetPack {} the DLA takes no Q/DQ model",
              value_text(graph, *found), profile.jetpack->name),
          "turn it into a plain model and a cache with `pumice strip-qdq`, and build that with --calib");
    }
  }
  return std::nullopt;
}

class UnitJudge {
 public:
  UnitJudge(const Graph& graph, const Job& job) : graph_(graph), job_(job), takes_(graph.node_count()) {}

  void judge(Unit& unit) {
    const Node& first = graph_.node(unit.nodes.front());
    const Cut cut = cut_of(graph_, unit.nodes);
    const Source source = source_of_node(first);
    name_ = source_text(source);
    const std::optional<NodeId> before =
        first.inputs.empty() ? std::nullopt : graph_.producer(first.inputs[0]);
    // Their truth values never leave the DLA.
    if (source.op_type == "Cast" && before && is_comparison(graph_.node(*before)) &&
        takes_[static_cast<int>(*before)])
      return;

    std::optional<Decision> cause = why_not_operator(source, job_.profile);
    if (!cause) cause = why_not_tensors(cut, is_comparison(first));
    if (!cause && is_comparison(first)) cause = why_not_comparison(cut);
    if (cause) return unit.causes.push_back(std::move(*cause));

    unit.causes = layer_limits(graph_, cut, source, job_.profile);
    check_sizes(cut, unit);
    check_precision(first, unit);
    if (first.as<Conv>() && graph_.type(first.output()).rank() == 4) {
      Decision fit = check_buffer(buffer_need(graph_, first, will_be_int8(first)));
      fit.why = fmt::format("{}: {}", name_, fit.why);
      if (!fit.applied) unit.causes.push_back(std::move(fit));
    }
    takes_[static_cast<int>(unit.nodes.back())] = unit.causes.empty();
  }

 private:
  std::optional<Decision> why_not_tensors(const Cut& cut, bool gives_truth) const {
    for (const auto* values : {&cut.inputs, &cut.outputs}) {
      for (const ValueId value : *values) {
        const Type& type = graph_.type(value);
        if (!is_static(type.shape))
          return kDynamicShapeRule.declined(
              fmt::format("{}: {} is {}, which has a range", name_, value_text(graph_, value),
                          printable(shape_text(type.shape, graph_.symbols))),
              "build for one shape: give --shape, and leave out --min-shape and --max-shape");
        if (type.computed_as() != DataType::Float32 && !(gives_truth && values == &cut.outputs))
          return kTensorTypeRule.declined(fmt::format("{}: {} is {}, and the DLA holds only FP16 and INT8",
                                                      name_, value_text(graph_, value),
                                                      name_of(type.element)));
      }
    }
    const bool reads_sizes = std::any_of(cut.nodes.begin(), cut.nodes.end(), [&](NodeId id) {
      return !graph_.symbols.empty() && !symbols_used_by(graph_, graph_.node(id)).empty();
    });
    if (!reads_sizes) return std::nullopt;
    return kDynamicShapeRule.declined(
        name_ + ": it depends on a size that has a range",
        "build for one shape: give --shape, and leave out --min-shape and --max-shape");
  }

  std::optional<Decision> why_not_comparison(const Cut& cut) const {
    const Node& node = graph_.node(cut.nodes.back());
    const std::optional<NodeId> next = graph_.only_user(node.output());
    const bool is_cast = next && source_of_node(graph_.node(*next)).op_type == "Cast" &&
                         is_float(graph_.type(graph_.node(*next).output()).element);
    if (is_cast && std::all_of(cut.inputs.begin(), cut.inputs.end(),
                               [&](ValueId input) { return is_int8(node, input); }))
      return std::nullopt;
    return kTensorTypeRule.declined(
        name_ + ": the DLA compares only INT8 tensors, and only where the result is cast to a float at once");
  }

  void check_sizes(const Cut& cut, Unit& unit) const {
    for (const auto* values : {&cut.inputs, &cut.outputs}) {
      for (const ValueId value : *values) {
        const Ints shape = static_sizes(graph_.type(value).shape);
        const auto batch_axes =
            std::min(std::max<std::ptrdiff_t>(std::ssize(shape) - 3, 1), std::ssize(shape));
        const auto rest = std::span(shape).subspan(batch_axes);
        std::string limit;
        if (rest.empty() || element_count(shape) == 0) {
          limit = "a tensor needs a batch and channels, and cannot be empty";
        } else if (element_count(std::span(shape).first(batch_axes)) > kLargestBatch) {
          limit = fmt::format("the batch may be at most {}", kLargestBatch);
        } else if (*std::max_element(rest.begin(), rest.end()) > kLongestAxis) {
          limit = fmt::format("no axis after the batch may be longer than {}", kLongestAxis);
        } else {
          continue;
        }
        return unit.causes.push_back(kLimitRule.declined(fmt::format(
            "{}: {} is {}; on the DLA {}", name_, value_text(graph_, value), shape_text(shape), limit)));
      }
    }
  }

  void check_precision(const Node& node, Unit& unit) const {
    const LayerPrecision* pinned = pinned_precision(node, job_.options);
    if (pinned == nullptr || pinned->precision == Precision::Fp16 || pinned->precision == Precision::Int8)
      return;
    unit.causes.push_back(
        kTensorTypeRule.declined(fmt::format("{}: --layer-precision {} asks for {}, which the DLA lacks",
                                             name_, in_quotes(pinned->pattern), name_of(pinned->precision))));
  }

  bool is_int8(const Node& node, ValueId value) const {
    return graph_.type(value).quantization ||
           (precision_of(node, job_.options) == Precision::Int8 && scale_of(graph_, value, job_.options));
  }

  /// Its result may have no scale until the batch norm or the activation that is fused with it.
  bool will_be_int8(const Node& conv) const {
    constexpr int kMostFused = 8;
    if (!is_int8(conv, conv.inputs[0])) return false;
    ValueId result = conv.output();
    for (int fused = 0; fused < kMostFused && !is_int8(conv, result); ++fused) {
      const std::optional<NodeId> next = graph_.only_user(result);
      if (!next || !graph_.node(*next).as<Pointwise>()) break;
      result = graph_.node(*next).output();
    }
    return is_int8(conv, result);
  }

  const Graph& graph_;
  const Job& job_;
  /// By the last node of each unit that has been judged.
  std::vector<bool> takes_;
  std::string name_;
};

}  // namespace

void apply_jetson_limits(const Graph& graph, std::span<Unit> units, const Job& job) {
  const std::optional<Decision> of_all = explicit_quantization(graph, job.profile);
  UnitJudge judge(graph, job);
  for (Unit& unit : units) {
    if (of_all) {
      unit.causes.push_back(*of_all);
    } else {
      judge.judge(unit);
    }
  }
}

std::string BufferNeed::text() const {
  return fmt::format(
      "a filter of {}x{}x{} in {} is {} bytes, or {} bank{} of {}; {} row{} of {} pixels take {} x {} "
      "entries, or {} "
      "bank{} of {}; {} + {} = {} of the {} banks",
      channels, filter_height, filter_width, element_bytes == 1 ? "INT8" : "FP16", filter_bytes(),
      weight_banks(), weight_banks() == 1 ? "" : "s", kBankBytes, rows(), rows() == 1 ? "" : "s", width,
      rows(), row_entries(), data_banks(), data_banks() == 1 ? "" : "s", kBankEntries, weight_banks(),
      data_banks(), weight_banks() + data_banks(), kBufferBanks);
}

BufferNeed buffer_need(const Graph& graph, const Node& conv, bool is_int8) {
  const Ints data = static_sizes(graph.type(conv.inputs[0]).shape),
             weights = static_sizes(graph.type(conv.inputs[1]).shape);
  return {data[1], data[3], weights[2], weights[3], conv.as<Conv>()->window.dilations[0], is_int8 ? 1 : 2};
}

Decision check_buffer(const BufferNeed& need) {
  if (need.fits()) return kBufferRule.applied("it fits the convolution buffer: " + need.text());
  BufferNeed narrower = need, in_int8 = need;
  while (narrower.width > 0 && !narrower.fits()) narrower.width = std::min(narrower.width - 1, kLongestAxis);
  in_int8.element_bytes = 1;
  return kBufferRule.declined(
      "it is too big for the convolution buffer: " + need.text(),
      fmt::format("split it, as `pumice dla-prepare` does{}{}",
                  narrower.width > 0 ? fmt::format("; a width of {} would fit", narrower.width) : "",
                  in_int8.fits() ? "; in INT8 it would fit as it is" : ""));
}

std::optional<float> scale_of(const Graph& graph, ValueId value, const BuildOptions& options) {
  if (const auto& own = graph.type(value).quantization) return own->scales.front();
  const auto found = options.calib.find(graph.value(value).name);
  return found == options.calib.end() || found->first.empty() ? std::nullopt : std::optional(found->second);
}

}  // namespace pumice::dla
