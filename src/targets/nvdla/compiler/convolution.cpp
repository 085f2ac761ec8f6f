#include "targets/nvdla/compiler/convolution.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "targets/nvdla/compiler/conv_tiling.h"
#include "targets/nvdla/compiler/moves.h"
#include "targets/nvdla/compiler/rules.h"
#include "targets/nvdla/compiler/wide_sums.h"

namespace pumice::nvdla {
namespace {

void check_sweep(Sweep& sweep, Field outputs, std::string_view side) {
  if (outputs == 1) sweep.stride = 1;
  if (sweep.taps == 1) sweep.dilation = 1;
  require_at_most(sweep.taps, kMostTaps, fmt::format("its filter's {}", side), "CONV");
  require_at_most(sweep.stride, kMostStride, fmt::format("its stride along the {}", side), "CONV");
  require_at_most(sweep.dilation, kMostDilation, fmt::format("its dilation along the {}", side), "CONV");
}

/// CONV pads only so far, and each of its windows must touch the input. Beyond that, zeros are written out.
View with_wide_padding(Assembler& assembler, const View& input, Filter& filter, Extent output) {
  const auto excess = [](const Sweep& sweep, Field size, Field outputs) {
    const Field after = sweep.covered(outputs) - sweep.pad - size;
    return Border{std::max<Field>(sweep.pad - std::min(sweep.span() - 1, kMostPadBefore), 0),
                  std::max<Field>(after - std::min(sweep.span() - 1, kMostPadAfter), 0)};
  };
  const Border rows = excess(filter.y, input.extent.height, output.height),
               columns = excess(filter.x, input.extent.width, output.width);
  if (rows.total() + columns.total() == 0) return input;
  assembler.note(
      kLimitRule.declined(fmt::format("its input is copied, with {} rows and {} columns of zeros: CONV pads "
                                      "by less than the filter's span, and "
                                      "by at most {} before and {} after",
                                      rows.total(), columns.total(), kMostPadBefore, kMostPadAfter)));
  const View padded = assembler.scratch(
      {input.extent.channels, input.extent.height + rows.total(), input.extent.width + columns.total()},
      input.format);
  pad_pixels(assembler, input, rows, columns, Pad::Mode::Constant, 0, padded);
  filter.y.pad -= rows.before;
  filter.x.pad -= columns.before;
  return padded;
}

void note_tiling(Assembler& assembler, const ConvProblem& problem, const ConvTiling& tiling) {
  const Filter& filter = problem.filter;
  const Extent& out = problem.output.extent;
  const Field slices = ceil_div(filter.kernels(), tiling.kernels), down = ceil_div(out.height, tiling.rows),
              across = ceil_div(out.width, tiling.columns);
  const bool is_dense = filter.channels() == problem.input.extent.channels;
  if (!is_dense && slices > 1)
    assembler.note(kChannelSlicesRule.applied(fmt::format(
        "it runs in {} slices of up to {} output channels, the first of which reads {} of the {} input "
        "channels",
        slices, tiling.kernels, filter.band({0, tiling.kernels}, problem.input.atom_channels).count,
        problem.input.extent.channels)));
  std::vector<std::string> cuts;
  if (down > 1) cuts.push_back(fmt::format("{} by height ({} rows)", down, tiling.rows));
  if (across > 1) cuts.push_back(fmt::format("{} by width ({} columns)", across, tiling.columns));
  if (is_dense && slices > 1)
    cuts.push_back(fmt::format("{} by channel ({} kernels)", slices, tiling.kernels));
  const std::string banks = fmt::format("{} bank{} of input and {} of weights", tiling.data_banks,
                                        tiling.data_banks == 1 ? "" : "s", tiling.weight_banks);
  assembler.note(kBufferRule.applied(
      cuts.empty() ? fmt::format("it fits the buffer's {} banks, with {}", problem.hardware.banks, banks)
                   : fmt::format("it is split in {}, each piece with {}. Whole, {}", join(cuts, " and "),
                                 banks, whole_layer_text(problem))));
}

bool fills_atoms(const ConvProblem& problem, const ConvTiling& tiling) {
  return tiling.kernels % problem.output.atom_channels == 0;
}

void split_by_input_channels(Assembler& assembler, const ConvProblem& problem, const Steps& steps) {
  const Filter& filter = problem.filter;
  const Field atom = problem.input.atom_channels;
  for (Field channels = filter.channels(); channels > atom;) {
    channels = round_up(ceil_div(channels, 2), atom);
    const Filter part = part_of(filter, {0, channels});
    const std::optional<ConvTiling> tiling =
        choose_tiling({problem.hardware, part, problem.input, problem.output});
    if (!tiling || !fills_atoms(problem, *tiling)) continue;
    assembler.note(kBufferRule.applied(fmt::format(
        "it is split in {} by input channel ({} channels), and the parts' sums are stored {}. For one "
        "output, {}",
        ceil_div(filter.channels(), channels), channels,
        problem.input.format.is_integer() ? "in two INT8 digits, each computed on its own" : "in FP16",
        least_tile_text(problem))));
    return assembler.quietly(
        [&] { convolve_in_parts(assembler, problem.input, filter, channels, steps, problem.output); });
  }
  refuse(kBufferRule,
         fmt::format("its window does not fit the buffer, even for one atom of channels. For one output, {}",
                     least_tile_text(problem)));
}

}  // namespace

Conv conv_for_tile(const Hardware& hardware, const Filter& filter, const View& input, const Tile& tile) {
  const Precision precision = input.format.precision;
  const Reach y = reach_of(filter.y, input.extent.height, tile.rows),
              x = reach_of(filter.x, input.extent.width, tile.columns);
  const Field channels = input.extent.channels;
  View source = input.crop(y.input, x.input);
  // CONV's own reader follows the strides of a single pixel too.
  const Field surface_stride = source.surface_stride;
  if (source.is_scattered_pixel()) source.surface_stride = source.atom_bytes;
  Conv conv{
      .src = source.cube(),
      .dst = packed_cube(hardware, precision, tile.channels.count, tile.rows.count, tile.columns.count)};
  if (source.surface_stride != surface_stride) {
    conv.src.surface_stride = surface_stride;
    conv.src.size = (source.surfaces() - 1) * surface_stride + source.atom_bytes;
  }
  conv.entry_per_slice = hardware.entries_per_row(x.input.count, channels, precision);
  conv.release = conv.input_height_csc = y.input.count;
  conv.input_width_csc = x.input.count;
  conv.input_channel_csc = conv.kernel_channel_csc = channels;
  conv.kernel_width_csc = filter.x.taps;
  conv.kernel_height_csc = filter.y.taps;
  conv.input_width_cmac = tile.columns.count;
  conv.input_height_cmac = tile.rows.count;
  conv.bytes_per_kernel = channels * filter.taps() * element_bytes(precision);
  conv.stride_x = filter.x.stride;
  conv.stride_y = filter.y.stride;
  conv.dilation_x = filter.x.dilation;
  conv.dilation_y = filter.y.dilation;
  conv.pad_left = x.pad_before;
  conv.pad_right = x.pad_after;
  conv.pad_top = y.pad_before;
  conv.pad_bottom = y.pad_after;
  conv.pad_value = input.format.zero_point;
  conv.in_precision = conv.out_precision = precision;
  conv.out_cvt.enable = true;
  return conv;
}

void convolve(Assembler& assembler, View input, Filter filter, const Steps& steps, const View& output) {
  const Extent& extent = output.extent;
  check_sweep(filter.y, extent.height, "height");
  check_sweep(filter.x, extent.width, "width");
  input = with_wide_padding(assembler, input, filter, extent);
  if (!input.format.is_integer() && filter.channels() < input.extent.channels) assembler.note_spreading();
  const ConvProblem problem{assembler.hardware(), filter, input, output};
  const std::optional<ConvTiling> tiling = choose_tiling(problem);
  // Slices narrower than an atom do not line up with the channels of a tensor in the epilogue.
  const bool reads_tensors = std::any_of(steps.begin(), steps.end(),
                                         [](const Step& step) { return step.tensor || step.is_per_point; });
  if (!tiling || (reads_tensors && !fills_atoms(problem, *tiling)))
    return split_by_input_channels(assembler, problem, steps);
  note_tiling(assembler, problem, *tiling);

  const EncodedFilter encoded(filter, input.format, steps, output.format, assembler.is_trial());
  const SdpProgram program = plan_sdp(assembler, encoded.sums(), steps, extent, output.format);
  // Engines write whole atoms. So slices narrower than that take an atom each, and are closed up afterwards.
  const Field spacing = round_up(tiling->kernels, output.atom_channels);
  const std::vector<Interval> slices = pieces_of(extent.channels, tiling->kernels);
  const bool is_spread = !fills_atoms(problem, *tiling);
  const View written =
      is_spread
          ? assembler.scratch({std::ssize(slices) * spacing, extent.height, extent.width}, output.format)
          : output;

  Ints places;
  for (const Interval kernels : slices) {
    const Interval band = filter.band(kernels, input.atom_channels);
    const Interval place{kernels.first / tiling->kernels * spacing, kernels.count};
    const Cube weights = encoded.pack(assembler, kernels, band);
    for (const Interval columns : even_pieces(extent.width, tiling->columns)) {
      for (const Interval rows : even_pieces(extent.height, tiling->rows)) {
        const Tile tile{kernels, rows, columns};
        Conv conv = conv_for_tile(problem.hardware, filter, input.channels(band), tile);
        conv.data_bank = tiling->data_banks;
        conv.weight_bank = tiling->weight_banks;
        conv.weight = weights;
        conv.weight_reuse = tiling->keeps_weights && (rows.first > 0 || columns.first > 0);
        conv.skip_weight_rls =
            tiling->keeps_weights && (rows.end() < extent.height || columns.end() < extent.width);
        assembler.add(conv);
        add_sdp(assembler, program, conv.dst, written.channels(place).crop(rows, columns), tile);
      }
    }
    for (Field channel = place.first; channel < place.end(); ++channel) places.push_back(channel);
  }
  if (is_spread) assembler.quietly([&] { convolve(assembler, written, summing_filter(places), {}, output); });
}

}  // namespace pumice::nvdla
