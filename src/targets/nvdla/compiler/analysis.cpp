#include "targets/nvdla/compiler/analysis.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "passes/precision/layer_precisions.h"
#include "passes/precision/precision.h"
#include "passes/precision/wide_values.h"
#include "passes/rewriting.h"
#include "targets/nvdla/compiler/lowering.h"
#include "targets/nvdla/compiler/rules.h"

namespace pumice::nvdla {
namespace {

std::string described(const Graph& graph, ValueId value) {
  return fmt::format("{} ({})", value_text(graph, value), shape_text(graph.type(value).shape, graph.symbols));
}

void check_samples(const Graph& graph, ValueId value) {
  const Type& type = graph.type(value);
  if (type.computed_as() != DataType::Float32 || (type.quantization && size_of(type.element) != 1))
    refuse(kPrecisionRule, fmt::format("{} is {}, and the NVDLA holds only real numbers, as FP16 or INT8",
                                       value_text(graph, value), name_of(type.element)));
  if (type.rank() < 2)
    refuse(kOperatorRule, fmt::format("{} has no axis of channels after its batch", described(graph, value)));
  const Shape sample(type.shape.begin() + 1, type.shape.end());
  if (!is_static(sample))
    refuse(kLimitRule,
           fmt::format("{} has an open size besides its batch, and a loadable's sizes are fixed",
                       described(graph, value)),
           "give the input one shape, with --shape and no --min-shape or --max-shape");
  if (type.count() == 0) refuse(kLimitRule, fmt::format("{} is empty", described(graph, value)));
}

bool is_only_multiplied(const Graph& graph, ValueId value) {
  const std::vector<NodeId>& readers = graph.users(value);
  return std::all_of(readers.begin(), readers.end(), [&](NodeId id) {
    const Node& reader = graph.node(id);
    if (is_conversion(graph, reader)) return is_only_multiplied(graph, reader.output());
    return reader.as<MatMul>() && reader.inputs[0] == value &&
           std::count(reader.inputs.begin(), reader.inputs.end(), value) == 1;
  });
}

/// A row that is too long for the channels of a cube is folded into its height.
Extent folded_extent(const Graph& graph, ValueId value) {
  const Type& type = graph.type(value);
  if (type.rank() != 2 || !type.shape[1].is_static() || !is_only_multiplied(graph, value))
    return checked_extent(graph, value);
  const Field count = type.shape[1].value();
  for (Field height = 1; height <= kMostTaps; ++height)
    if (count % height == 0 && count / height <= kLongestSide) return {count / height, height, 1};
  return checked_extent(graph, value);
}

bool comes_from_outside(const Graph& graph, ValueId value) {
  const std::optional<NodeId> producer = graph.producer(value);
  return !producer || (is_conversion(graph, graph.node(*producer)) &&
                       comes_from_outside(graph, graph.node(*producer).inputs[0]));
}

void check_tensors(const Graph& graph, const Node& node) {
  const std::vector<ValueId> inputs = computed_inputs(graph, node);
  if (inputs.empty()) refuse(kOperatorRule, "it reads no tensor that is computed");
  check_samples(graph, node.output());
  const Shape& result = graph.type(node.output()).shape;
  for (const ValueId input : inputs) {
    check_samples(graph, input);
    const Shape& shape = graph.type(input).shape;
    if (shape[0] != result[0] || (shape.size() != result.size() && !node.as<Reshape>()))
      refuse(kOperatorRule,
             fmt::format("it turns {} into {}, and a loadable sees one sample of the first axis at a time",
                         described(graph, input), shape_text(result, graph.symbols)));
  }
}

class PrecisionChooser {
 public:
  PrecisionChooser(const Analysis& analysis, const BuildOptions& options)
      : analysis_(analysis), options_(options) {}

  void choose(const Node& node, NodeFacts& facts) {
    const Graph& graph = analysis_.graph;
    const Hardware& hardware = analysis_.hardware;
    const LayerPrecision* pinned = pinned_precision(node, options_);
    if (pinned != nullptr && pinned->precision != pumice::Precision::Int8 &&
        !(pinned->precision == pumice::Precision::Fp16 && hardware.has_16_bit))
      refuse(kPrecisionRule,
             fmt::format("--layer-precision {} asks for {}, which {} lacks", in_quotes(pinned->pattern),
                         name_of(pinned->precision), hardware.name));
    std::vector<ValueId> tensors = computed_inputs(graph, node);
    tensors.push_back(node.output());
    if (wants_int8(graph, node, hardware, options_)) {
      const auto unscaled = std::find_if(tensors.begin(), tensors.end(),
                                         [&](ValueId value) { return !analysis_.scales.of(value); });
      facts.precision = Precision::Int8;
      if (unscaled == tensors.end()) return;
      const std::string lack = fmt::format("{} has no scale", value_text(graph, *unscaled));
      const std::string fix =
          !options_.calib.empty()
              ? "add a line for that tensor to the calibration cache; `pumice calibrate` "
                "leaves out those that INT8 would drown in noise, unless its --target has only INT8"
              : "give that tensor a scale, with `pumice calibrate`, --calib and "
                "--precision int8, or with Q/DQ "
                "nodes";
      if (!hardware.has_16_bit) {
        facts.precision_note =
            kPrecisionRule.declined(fmt::format("{} has only INT8, and {}", hardware.name, lack), fix);
        facts.has_digits = *unscaled == node.output() && (node.as<pumice::Conv>() || node.as<MatMul>());
        if (facts.has_digits) return;
        throw Refusal{*facts.precision_note};
      }
      facts.precision_note = kPrecisionRule.declined(fmt::format("it runs in FP16, because {}", lack), fix);
    }
    facts.precision = Precision::Fp16;
    if (needs_.empty()) needs_ = find_wide_values(graph, options_.ranges);
    if (is_product(node)) tensors.push_back(node.inputs[1]);
    for (const ValueId value : tensors)
      if (const WidthNeed& need = needs_[static_cast<int>(value)]; need.kind != WidthNeed::Kind::None)
        refuse(kPrecisionRule, fmt::format("{} has nothing wider than FP16, and {} {}", hardware.name,
                                           value_text(graph, value), need.why));
  }

 private:
  const Analysis& analysis_;
  const BuildOptions& options_;
  std::vector<WidthNeed> needs_;
};

}  // namespace

std::vector<ValueId> computed_inputs(const Graph& graph, const Node& node) {
  std::vector<ValueId> inputs;
  for (const ValueId input : node.inputs)
    if (!graph.constant(input) && std::find(inputs.begin(), inputs.end(), input) == inputs.end())
      inputs.push_back(input);
  return inputs;
}

Extent checked_extent(const Graph& graph, ValueId value) {
  check_samples(graph, value);
  const Type& type = graph.type(value);
  if (type.rank() > 4)
    refuse(kLimitRule, fmt::format("{} has {} axes, and the NVDLA has a batch, channels, rows and columns",
                                   described(graph, value), type.rank()));
  const Extent extent = natural_extent(type.shape);
  require_at_most(std::max({extent.channels, extent.height, extent.width}), kLongestSide,
                  fmt::format("the longest side of {}", described(graph, value)), "an engine");
  return extent;
}

bool wants_int8(const Graph& graph, const Node& node, const Hardware& hardware, const BuildOptions& options) {
  if (precision_of(node, options) == pumice::Precision::Int8) return true;
  if (pinned_precision(node, options) != nullptr) return false;
  const auto is_quantized = [&](ValueId value) { return graph.type(value).quantization.has_value(); };
  if (!hardware.has_16_bit) return true;
  if (is_product(node)) return is_quantized(node.inputs[0]) && is_quantized(node.inputs[1]);
  return is_quantized(node.output()) || std::any_of(node.inputs.begin(), node.inputs.end(), is_quantized);
}

Analysis::Analysis(const Graph& graph, const Hardware& hardware, const BuildOptions& options,
                   const Compiler::Offered& offered)
    : graph(graph), hardware(hardware), scales(graph, options.calib, hardware), facts_(graph.node_count()) {
  PrecisionChooser precisions(*this, options);
  for (const NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    NodeFacts& facts = facts_[static_cast<int>(id)];
    try {
      if (offered && !offered(node)) refuse(kOperatorRule, "it was not offered to the DLA");
      check_operator(graph, node);
      check_tensors(graph, node);
      facts.relabels = node.as<Reshape>() || is_conversion(graph, node);
      if (facts.relabels) {
        settle_relabel(node, facts);
      } else {
        facts.extent = checked_extent(graph, node.output());
        precisions.choose(node, facts);
        const bool is_rounded = graph.type(node.output()).quantization.has_value();
        facts.format = facts.has_digits
                           ? Format{Precision::Int8}
                           : format_of(node.output(), is_rounded ? Precision::Int8 : facts.precision);
        Assembler trial(hardware, true);
        const Piece alone{{id}, computed_inputs(graph, node), node.outputs};
        Lowering(*this, alone, trial).lower(id);
      }
      facts.verdict = kOperatorRule.applied(
          facts.relabels ? fmt::format("it takes no work of its own on {}", hardware.name)
                         : fmt::format("{} runs it in {}", hardware.name, name_of(facts.precision)));
    } catch (Refusal& refusal) {
      // A second digit takes one more of SDP's stages, which a scale would not.
      const bool needs_scale = facts.has_digits && refusal.decision.rule == kElementwiseRule.id();
      facts = {.verdict = needs_scale ? facts.precision_note.value() : std::move(refusal.decision)};
    }
  }
}

const NodeFacts* Analysis::accepted_producer(ValueId value) const {
  const std::optional<NodeId> producer = graph.producer(value);
  return producer && facts(*producer).verdict.applied ? &facts(*producer) : nullptr;
}

Extent Analysis::extent_of(ValueId value) const {
  const NodeFacts* producer = accepted_producer(value);
  return producer != nullptr ? producer->extent : folded_extent(graph, value);
}

Format Analysis::format_of(ValueId value, Precision precision) const {
  if (precision == Precision::Fp16) return {};
  const std::optional<Format> format = scales.of(value);
  if (!format) refuse(kPrecisionRule, fmt::format("{} has no single INT8 scale", value_text(graph, value)));
  return *format;
}

void Analysis::settle_relabel(const Node& node, NodeFacts& facts) const {
  const ValueId input = node.inputs[0], output = node.output();
  facts.extent = node.as<Reshape>() ? reshaped_extent(node) : extent_of(input);
  const NodeFacts* producer = accepted_producer(input);
  if (graph.type(output).quantization) {
    if (producer != nullptr && producer->has_digits)
      refuse(kScaleRule,
             fmt::format("{} is needed beyond what this quantization holds, so it leaves {} unrounded",
                         value_text(graph, input), hardware.name),
             "let all of that tensor's readers take it from one Q/DQ pair");
    facts.format = format_of(output, Precision::Int8);
  } else if (producer != nullptr) {
    facts.format = producer->format;
    facts.has_digits = producer->has_digits;
  } else if (!hardware.has_16_bit || graph.type(input).quantization) {
    facts.format = format_of(scales.of(input) ? input : output, Precision::Int8);
  }
  facts.precision = facts.format.precision;
}

Extent Analysis::reshaped_extent(const Node& node) const {
  const ValueId input = node.inputs[0], output = node.output();
  // The host lays an input out in whatever cube is wanted, and reads an output from any.
  if (comes_from_outside(graph, input)) return folded_extent(graph, output);
  const Extent extent = extent_of(input);
  if (graph.users(output).empty()) return extent;
  const Type& type = graph.type(output);
  if (type.rank() <= 4 && natural_extent(type.shape) == extent) return extent;
  if (type.rank() != 2 || !is_only_multiplied(graph, output))
    refuse(kMoveRule,
           fmt::format("it turns {} into {}, which moves elements between channels, rows and columns. The "
                       "NVDLA does that only on the way into a fully connected layer",
                       described(graph, input), shape_text(type.shape, graph.symbols)));
  require_at_most(std::max(extent.height, extent.width), kMostTaps,
                  fmt::format("the side of {}, which the next layer's filter would have to cover,",
                              described(graph, input)),
                  "CONV");
  return extent;
}

}  // namespace pumice::nvdla
