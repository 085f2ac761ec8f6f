// Slices, gathers, padding and concatenation. What cannot be a view is a convolution with weights of 0 and 1,
// since only CONV moves a channel to another place in its atom.
#include <fmt/core.h>

#include <algorithm>

#include "passes/constant_gather.h"
#include "passes/rewriting.h"
#include "targets/nvdla/compiler/convolution.h"
#include "targets/nvdla/compiler/lowering.h"
#include "targets/nvdla/compiler/moves.h"
#include "targets/nvdla/compiler/rules.h"

namespace pumice::nvdla {
namespace {

void pick_channels(Assembler& assembler, const View& input, Filter filter, const View& output) {
  assembler.note(
      kMoveRule.applied(fmt::format("CONV picks its elements with weights of 0 and 1, since they are not "
                                    "whole stretches of {}-channel atoms",
                                    input.atom_channels)));
  convolve(assembler, input, std::move(filter), {}, output);
}

/// A list with an entry for each axis, as channels, rows and columns.
Extent by_side(const Shape& list, Field for_missing) {
  return {list[1].value(), list.size() == 4 ? list[2].value() : for_missing,
          list.size() > 2 ? list.back().value() : for_missing};
}

/// A part of a Concat, which may be a constant.
View read_part(Lowering& lowering, ValueId part) {
  const Graph& graph = lowering.graph;
  if (!graph.constant(part)) return lowering.read(part);
  if (graph.type(part).shape[0] != 1)
    refuse(kOperatorRule, fmt::format("{} differs from sample to sample, and a loadable sees one at a time",
                                      value_text(graph, part)));
  const std::vector<float> numbers = to_floats(decoded_constant(graph, part));
  const Format format = lowering.result_format();
  return lowering.assembler.constant(std::vector<double>(numbers.begin(), numbers.end()),
                                     checked_extent(graph, part), format, format.precision);
}

View concat_pixels(Lowering& lowering, const Node& node) {
  const bool is_by_rows = node.as<Concat>()->axis + 1 < lowering.graph.type(node.output()).rank();
  const View output = lowering.destination();
  Interval rows, columns;
  for (const ValueId part : node.inputs) {
    const View input = read_part(lowering, part);
    rows = {is_by_rows ? rows.end() : 0, input.extent.height};
    columns = {is_by_rows ? 0 : columns.end(), input.extent.width};
    copy(lowering.assembler, input, output.crop(rows, columns));
  }
  return output;
}

}  // namespace

View lower_slice(Lowering& lowering, const Node& node) {
  const Slice& slice = *node.as<Slice>();
  if (slice.starts[0] != 0 || slice.steps[0] != 1 || !is_static(slice.starts))
    refuse(kOperatorRule, "it depends on the batch, and a loadable sees one sample at a time");
  const View input = lowering.read(node.inputs[0]);
  const Extent size = lowering.result_extent(), start = by_side(slice.starts, 0);
  Extent step = by_side(to_shape(slice.steps), 1);
  if (size.height == 1) step.height = 1;
  if (size.width == 1) step.width = 1;
  if (step.height < 0 || step.width < 0)
    refuse(kMoveRule, "it reverses rows or columns, and the NVDLA's strides are never negative");
  if (step == Extent{} && start.channels % input.atom_channels == 0)
    return input.channels({start.channels, size.channels})
        .crop({start.height, size.height}, {start.width, size.width});

  Ints sources;
  for (Field channel = 0; channel < size.channels; ++channel)
    sources.push_back(start.channels + channel * step.channels);
  const View output = lowering.destination();
  pick_channels(lowering.assembler, input,
                summing_filter(sources, {.stride = step.height, .pad = -start.height},
                               {.stride = step.width, .pad = -start.width}),
                output);
  return output;
}

View lower_gather(Lowering& lowering, const Node& node) {
  const std::optional<Ints> sources = constant_indices(lowering.graph, node);
  if (!sources || node.as<Gather>()->axis != 1)
    refuse(kOperatorRule, "the NVDLA gathers only channels, and only by constant indices");
  const View input = lowering.read(node.inputs[0]), output = lowering.destination();
  pick_channels(lowering.assembler, input, summing_filter(*sources), output);
  return output;
}

View lower_pad(Lowering& lowering, const Node& node) {
  const Pad& pad = *node.as<Pad>();
  Assembler& assembler = lowering.assembler;
  View input = lowering.read(node.inputs[0]);
  const Extent size = lowering.result_extent(), before = by_side(pad.begin, 0), after = by_side(pad.end, 0);
  if (size.channels != input.extent.channels) {
    if (pad.mode != Pad::Mode::Constant)
      refuse(kMoveRule, "it pads the channels with the tensor's own values");
    const Extent widened{size.channels, input.extent.height, input.extent.width};
    const View output =
        widened == size ? lowering.destination() : assembler.scratch(widened, lowering.result_format());
    Ints sources;
    for (Field channel = -before.channels; channel < input.extent.channels + after.channels; ++channel)
      sources.push_back(channel < input.extent.channels ? channel : -1);
    Filter filter = summing_filter(sources);
    for (Field channel = 0; channel < size.channels; ++channel)
      filter.bias[channel] = sources[channel] < 0 ? pad.fill : 0;
    pick_channels(assembler, input, std::move(filter), output);
    if (widened == size) return output;
    input = output;
  }
  const View output = lowering.destination();
  pad_pixels(assembler, input, {before.height, after.height}, {before.width, after.width}, pad.mode, pad.fill,
             output);
  return output;
}

View lower_concat(Lowering& lowering, const Node& node) {
  if (node.as<Concat>()->axis != 1) return concat_pixels(lowering, node);
  const View whole = lowering.concat_buffer(lowering.current());
  Ints places;
  for (std::size_t part = 0; part < node.inputs.size(); ++part) {
    const View input = read_part(lowering, node.inputs[part]),
               slot = lowering.concat_slot(lowering.current(), part);
    if (input != slot) {
      copy(lowering.assembler, input, slot);
      lowering.assembler.note(kMoveRule.declined(fmt::format(
          "{} is copied, since it {}", value_text(lowering.graph, node.inputs[part]),
          input.format == slot.format ? "already lies elsewhere" : "has a scale or a precision of its own")));
    }
    const Field first = round_up(places.empty() ? 0 : places.back() + 1, whole.atom_channels);
    for (Field channel = 0; channel < input.extent.channels; ++channel) places.push_back(first + channel);
  }
  if (whole.extent == lowering.result_extent()) return whole;
  const View output = lowering.destination();
  pick_channels(lowering.assembler, whole, summing_filter(places), output);
  return output;
}

}  // namespace pumice::nvdla
