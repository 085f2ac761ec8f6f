#include "targets/nvdla/compiler/lowering.h"

#include <algorithm>

#include "base/errors.h"
#include "passes/rewriting.h"
#include "runtime/activation.h"
#include "targets/nvdla/compiler/convolution.h"
#include "targets/nvdla/compiler/moves.h"
#include "targets/nvdla/compiler/rules.h"

namespace pumice::nvdla {
namespace {

using Lower = View (*)(Lowering&, const Node&);

Lower lowering_for(const Node& node) {
  if (node.as<pumice::Conv>()) return lower_conv;
  if (node.as<ConvTranspose>()) return lower_conv_transpose;
  if (node.as<MatMul>()) return lower_matmul;
  if (node.as<Pointwise>()) return lower_pointwise;
  if (node.as<Loops>()) return lower_loops;
  if (node.as<Pool>()) return lower_pool;
  if (node.as<Reduce>()) return lower_reduce;
  if (node.as<Slice>()) return lower_slice;
  if (node.as<Gather>()) return lower_gather;
  if (node.as<Pad>()) return lower_pad;
  return node.as<Concat>() ? lower_concat : nullptr;
}

std::string tensor_name(const Graph& graph, ValueId value) {
  for (const Output& output : graph.outputs())
    if (output.value == value) return output.name;
  return activation_name(graph.value(value).name, static_cast<int>(value));
}

}  // namespace

void check_operator(const Graph& graph, const Node& node) {
  if (lowering_for(node) == nullptr && !node.as<Reshape>())
    refuse(kOperatorRule, fmt::format("the NVDLA has no engine for a {}", name_of(node.op)));
  for (const int input : {1, 2})
    if (is_product(node) && !graph.constant(node.inputs[input]))
      refuse(kOperatorRule,
             fmt::format("{} is not a constant, and a loadable holds its {}",
                         value_text(graph, node.inputs[input]), input == 1 ? "weights" : "biases"));
  if (is_product(node) && graph.constant(node.inputs[0]))
    refuse(kOperatorRule, fmt::format("its data, {}, is a constant", value_text(graph, node.inputs[0])));
}

Lowering::Lowering(const Analysis& analysis, const Piece& piece, Assembler& assembler)
    : graph(analysis.graph),
      assembler(assembler),
      analysis_(analysis),
      piece_(piece),
      members_(piece.nodes.begin(), piece.nodes.end()) {
  const auto facts_of = [&](int index) -> const NodeFacts& {
    ensure(producer_within(piece.outputs[index]).has_value(), "an output of a piece is not computed in it");
    return analysis.facts(graph.producer(piece.outputs[index]).value());
  };
  for (int index = 0; index < std::ssize(piece.outputs); ++index) {
    bind_output(index, facts_of(index).has_digits ? ".high" : "");
    if (const std::optional<NodeId> origin = origin_of(piece.outputs[index], facts_of(index).format))
      homes_.emplace(*origin, bound_outputs_.back());
  }
  for (int index = 0; index < std::ssize(piece.outputs); ++index) {
    const std::optional<NodeId> origin = origin_of(piece.outputs[index], facts_of(index).format);
    if (!facts_of(index).has_digits) continue;
    bind_output(index, ".low");
    digits_.emplace(origin.value(), Digits{bound_outputs_[index], bound_outputs_.back()});
  }
}

void Lowering::bind_output(int index, const std::string& suffix) {
  const ValueId output = piece_.outputs[index];
  const NodeFacts& facts = analysis_.facts(graph.producer(output).value());
  bound_outputs_.push_back(
      assembler.bind_output(tensor_name(graph, output) + suffix, facts.extent, facts.format));
  outputs_.push_back(
      {index, graph.type(output), facts.format.scale, facts.format.zero_point, batch_source(output)});
}

std::optional<NodeId> Lowering::origin_of(ValueId value, const Format& format) const {
  const std::optional<NodeId> producer = producer_within(value);
  if (!producer || analysis_.facts(*producer).format != format) return std::nullopt;
  return analysis_.facts(*producer).relabels ? origin_of(graph.node(*producer).inputs[0], format) : producer;
}

std::optional<NodeId> Lowering::producer_within(ValueId value) const {
  const std::optional<NodeId> producer = graph.producer(value);
  return producer && members_.contains(*producer) ? producer : std::nullopt;
}

int Lowering::batch_source(ValueId value) const {
  while (const std::optional<NodeId> producer = producer_within(value))
    value = computed_inputs(graph, graph.node(*producer)).front();
  const auto found = std::find(piece_.inputs.begin(), piece_.inputs.end(), value);
  ensure(found != piece_.inputs.end(), "a piece reads a value that is not among its inputs");
  return static_cast<int>(found - piece_.inputs.begin());
}

std::optional<View> Lowering::lower(NodeId id) {
  const NodeFacts& facts = analysis_.facts(id);
  if (facts.relabels) return std::nullopt;
  current_ = id;
  const Node& node = graph.node(id);
  View result = lowering_for(node)(*this, node);
  if (facts.has_digits) return std::nullopt;
  if (result.format != facts.format || result.is_scattered_pixel()) {
    copy(assembler, result, home_of(id));
    result = home_of(id);
  }
  return results_[id] = result;
}

Digits Lowering::digit_destinations(float high_scale) {
  Digits& digits = digits_.at(current_);
  digits.high.format.scale = high_scale;
  digits.low.format.scale = high_scale / kDigitBase;
  return digits;
}

void Lowering::deliver_digits(int output) {
  const Digits& digits = digits_.at(origin_of(piece_.outputs[output], {Precision::Int8}).value());
  for (std::size_t id = 0; id < outputs_.size(); ++id) {
    if (outputs_[id].tensor != output) continue;
    const bool is_high = id < piece_.outputs.size();
    const View& digit = is_high ? digits.high : digits.low;
    outputs_[id].scale = is_high ? -digit.format.scale : digit.format.scale;
    bound_outputs_[id].format = digit.format;
    if (digit != bound_outputs_[id]) copy(assembler, digit, bound_outputs_[id]);
  }
}

void Lowering::deliver(int output) {
  if (analysis_.facts(graph.producer(piece_.outputs[output]).value()).has_digits)
    return deliver_digits(output);
  const View& surface = bound_outputs_[output];
  const View computed = read_as(piece_.outputs[output], surface.format, surface.extent);
  if (computed != surface) copy(assembler, computed, surface);
}

View Lowering::read(ValueId value) {
  return read_as(value, analysis_.format_of(value, analysis_.facts(current_).precision),
                 analysis_.extent_of(value));
}

std::optional<View> Lowering::read_image(ValueId value) {
  const Format format = analysis_.format_of(value, analysis_.facts(current_).precision);
  const Extent extent = analysis_.extent_of(value);
  ValueId given = value;
  for (; graph.producer(value); value = graph.node(graph.producer(value).value()).inputs[0]) {
    const NodeFacts& facts = analysis_.facts(graph.producer(value).value());
    if (!facts.relabels || facts.extent != extent ||
        (graph.type(value).quantization && facts.format != format))
      return std::nullopt;
  }
  while (const std::optional<NodeId> producer = producer_within(given))
    given = graph.node(*producer).inputs[0];
  inputs_.push_back({batch_source(given), graph.type(given), format.scale, format.zero_point});
  return assembler.bind_image(tensor_name(graph, given), extent, format);
}

View Lowering::read_as(ValueId value, const Format& format, const Extent& extent) {
  const auto key = std::tuple(value, format, extent);
  if (const auto known = reads_.find(key); known != reads_.end()) return known->second;
  const std::optional<NodeId> producer = producer_within(value);
  if (!producer) {
    inputs_.push_back({batch_source(value), graph.type(value), format.scale, format.zero_point});
    return reads_[key] = assembler.bind_input(tensor_name(graph, value), extent, format);
  }
  const NodeFacts& facts = analysis_.facts(*producer);
  if (!facts.relabels) return reads_[key] = in_format(assembler, results_.at(*producer), format);
  // A model's own rounding holds, whatever the reader wants.
  const Format& through = graph.type(value).quantization ? facts.format : format;
  return reads_[key] =
             in_format(assembler, read_as(graph.node(*producer).inputs[0], through, extent), format);
}

Format Lowering::result_format() const {
  const NodeFacts& facts = analysis_.facts(current_);
  return facts.has_digits ? facts.format
                          : analysis_.format_of(graph.node(current_).output(), facts.precision);
}

View Lowering::destination() { return destination_of(current_); }

View Lowering::destination_of(NodeId node) {
  const NodeFacts& facts = analysis_.facts(node);
  return facts.precision == facts.format.precision ? home_of(node) : assembler.scratch(facts.extent, {});
}

View Lowering::home_of(NodeId producer) {
  if (const auto known = homes_.find(producer); known != homes_.end()) return known->second;
  const NodeFacts& facts = analysis_.facts(producer);
  const ValueId value = graph.node(producer).output();
  for (const NodeId id : graph.users(value)) {
    const Node& reader = graph.node(id);
    if (!members_.contains(id) || !reader.as<Concat>() || reader.as<Concat>()->axis != 1 ||
        analysis_.format_of(reader.output(), analysis_.facts(id).precision) != facts.format)
      continue;
    const auto part = std::find(reader.inputs.begin(), reader.inputs.end(), value) - reader.inputs.begin();
    return homes_[producer] = concat_slot(id, part);
  }
  return homes_[producer] = assembler.scratch(facts.extent, facts.format);
}

View Lowering::concat_buffer(NodeId concat) {
  if (const auto known = concat_buffers_.find(concat); known != concat_buffers_.end()) return known->second;
  const Node& node = graph.node(concat);
  const NodeFacts& facts = analysis_.facts(concat);
  Extent padded = facts.extent;
  padded.channels = 0;
  for (const ValueId part : node.inputs)
    padded.channels = round_up(padded.channels, assembler.hardware().atom_elements(facts.precision)) +
                      graph.type(part).shape[1].value();
  return concat_buffers_[concat] =
             padded == facts.extent
                 ? destination_of(concat)
                 : assembler.scratch(padded, analysis_.format_of(node.output(), facts.precision));
}

View Lowering::concat_slot(NodeId concat, std::size_t part) {
  const View whole = concat_buffer(concat);
  Interval slot;
  for (std::size_t i = 0; i <= part; ++i)
    slot = {round_up(slot.end(), whole.atom_channels),
            graph.type(graph.node(concat).inputs[i]).shape[1].value()};
  return whole.channels(slot);
}

Chain Lowering::chain() {
  const Extent extent = result_extent();
  Chain found = chain_of(graph, graph.node(current_), extent);
  for (Step& step : found.steps) {
    if (!step.operand) continue;
    View tensor = read(*step.operand);
    check_operand(graph, *step.operand, tensor.extent, extent);
    if (tensor.extent.channels != extent.channels) {
      const View repeated =
          assembler.scratch({extent.channels, tensor.extent.height, tensor.extent.width}, tensor.format);
      convolve(assembler, tensor, summing_filter(Ints(extent.channels, 0)), {}, repeated);
      tensor = repeated;
    }
    step.tensor = tensor;
  }
  return found;
}

std::pair<Sweep, Sweep> sweeps_of(const Window& window, std::span<const std::int64_t> taps) {
  const auto along = [&](std::size_t axis) {
    return Sweep{taps[axis], window.strides[axis], window.dilations[axis], window.pads_begin[axis].value()};
  };
  return {taps.size() == 2 ? along(0) : Sweep{}, along(taps.size() - 1)};
}

}  // namespace pumice::nvdla
