#include "targets/nvdla/compiler/moves.h"

#include <fmt/core.h>

#include <algorithm>

#include "targets/nvdla/compiler/plan_sdp.h"
#include "targets/nvdla/compiler/rules.h"

namespace pumice::nvdla {
namespace {

/// INT16 is the only way between INT8 and FP16. Towards INT8 it holds codes with this many bits of fraction.
constexpr int kBridgeFraction = 7;

void convert_pass(Assembler& assembler, SdpProgram program, const View& input, const View& output) {
  program.sdp.src_precision = input.format.precision;
  program.sdp.dst_precision = output.format.precision;
  add_sdp_pass(assembler, program, input, output);
}

void change_precision(Assembler& assembler, const View& input, const View& output) {
  // Each atom of INT8 is two of INT16, the last one too.
  Extent padded = input.extent;
  padded.channels = round_up(padded.channels, assembler.hardware().atom_elements(Precision::Int8));
  const View bridge = assembler.scratch(padded, {Precision::Int16}).channels({0, input.extent.channels});
  const auto scaling = [&](double factor) {
    const View halves{.extent = input.extent};
    return plan_sdp(assembler, incoming_from(halves), {{Step::Kind::Multiply, {factor}}}, input.extent, {});
  };
  if (input.format.is_integer()) {
    const View codes = assembler.scratch(input.extent, {});
    convert_pass(assembler, {.sdp = {.out_cvt = {.enable = true, .offset = input.format.zero_point}}}, input,
                 bridge);
    convert_pass(assembler, {}, bridge, codes);
    convert_pass(assembler, scaling(input.format.scale), codes, output);
  } else {
    convert_pass(assembler, scaling((1 << kBridgeFraction) / double{output.format.scale}), input, bridge);
    const Convertor to_codes{1, kBridgeFraction, true, -output.format.zero_point * (1 << kBridgeFraction)};
    convert_pass(assembler, {.sdp = {.out_cvt = to_codes}}, bridge, output);
  }
  assembler.note(kPrecisionRule.applied(fmt::format(
      "{}x{}x{} values go from {} to {}, by way of INT16", input.extent.channels, input.extent.height,
      input.extent.width, name_of(input.format.precision), name_of(output.format.precision))));
}

/// Where position `at` of a padded axis takes its value from. Both count from the start of the unpadded one.
Field padding_source(Pad::Mode mode, Field at, Field size) {
  if (mode == Pad::Mode::Edge || size == 1) return std::clamp<Field>(at, 0, size - 1);
  const Field period = mode == Pad::Mode::Wrap ? size : 2 * size - 2, phase = (at % period + period) % period;
  return phase < size ? phase : period - phase;
}

}  // namespace

void copy(Assembler& assembler, const View& input, const View& output) {
  if (input.format == output.format) return convert_pass(assembler, {}, input, output);
  if (input.format.precision == output.format.precision)
    return add_sdp_pass(assembler, plan_sdp(assembler, incoming_from(input), {}, input.extent, output.format),
                        input, output);
  // The two differ in the channels of an atom, so neither can go an atom at a time.
  if (!input.is_scattered_pixel() && !output.is_scattered_pixel())
    return change_precision(assembler, input, output);
  const View packed = assembler.scratch(input.extent, input.format),
             converted = assembler.scratch(input.extent, output.format);
  copy(assembler, input, packed);
  change_precision(assembler, packed, converted);
  copy(assembler, converted, output);
}

View in_format(Assembler& assembler, const View& view, const Format& format) {
  if (view.format == format) return view;
  const View converted = assembler.scratch(view.extent, format);
  copy(assembler, view, converted);
  return converted;
}

void pad_pixels(Assembler& assembler, const View& input, Border rows, Border columns, Pad::Mode mode,
                double fill, const View& output) {
  const Extent &inner = input.extent, &outer = output.extent;
  require_at_most(std::max(outer.height, outer.width), kLongestSide, "its padded size", "an engine");
  const Interval inner_rows{rows.before, inner.height}, all_columns{0, outer.width};
  copy(assembler, input, output.crop(inner_rows, {columns.before, inner.width}));
  if (mode == Pad::Mode::Constant) {
    for (const View& side : {output.crop(inner_rows, {0, columns.before}),
                             output.crop(inner_rows, {columns.before + inner.width, columns.after}),
                             output.crop({0, rows.before}, all_columns),
                             output.crop({inner_rows.end(), rows.after}, all_columns)}) {
      if (side.extent.pixels() == 0) continue;
      const std::vector<double> values(side.extent.channels * side.extent.pixels(), fill);
      copy(assembler, assembler.constant(values, side.extent, side.format, side.format.precision), side);
    }
    return;
  }
  for (Field x = -columns.before; x < inner.width + columns.after; ++x)
    if (x < 0 || x >= inner.width)
      copy(assembler, input.crop({0, inner.height}, {padding_source(mode, x, inner.width), 1}),
           output.crop(inner_rows, {columns.before + x, 1}));
  for (Field y = -rows.before; y < inner.height + rows.after; ++y)
    if (y < 0 || y >= inner.height)
      copy(assembler, output.crop({rows.before + padding_source(mode, y, inner.height), 1}, all_columns),
           output.crop({rows.before + y, 1}, all_columns));
}

// The pixels of a row cannot have a stride, but rows and surfaces can. So each surface is copied as a cube
// one pixel wide, whose rows are the pixels and whose surfaces are the rows.
void interleave(Assembler& assembler, std::span<const View> phases, Field down, Field across,
                const View& output) {
  const Extent& extent = phases[0].extent;
  const auto turned = [&](const View& view, Field surface, Field row, Field column, Field row_step,
                          Field column_step) {
    View cube = view.channels({surface * view.atom_channels, 1}).crop({row, 1}, {column, 1});
    cube.extent = {extent.height * view.atom_channels, extent.width, 1};
    cube.line_stride = column_step * view.atom_bytes;
    cube.surface_stride = row_step * view.line_stride;
    return cube;
  };
  for (Field phase = 0; phase < down * across; ++phase)
    for (Field surface = 0; surface < output.surfaces(); ++surface)
      copy(assembler, turned(phases[phase], surface, 0, 0, 1, 1),
           turned(output, surface, phase / across, phase % across, down, across));
}

}  // namespace pumice::nvdla
