#include "targets/nvdla/compiler/image_convolution.h"

#include <fmt/core.h>

#include <algorithm>

#include "targets/nvdla/compiler/convolution.h"
#include "targets/nvdla/compiler/rules.h"
#include "targets/nvdla/runtime/surfaces.h"

namespace pumice::nvdla {
namespace {

const Rule kImageRule(
    "nvdla-image",
    "A large first convolution of up to 4 channels reads the model's input as interleaved pixels, "
    "and takes a row of its filter in one step. It does not on nv_large.");

constexpr Field kWorthwhileCycles = 100'000;

/// Only by height. All the weights stay in the buffer.
struct ImageTiling {
  Field entries = 0, weight_banks = 0, rows = 0;
};

ImageTiling image_tiling(const Hardware& hardware, const Filter& filter, Precision precision, Extent output) {
  const Field pixel = kPixelComponents * element_bytes(precision);
  ImageTiling tiling{ceil_div(filter.x.covered(output.width) * pixel, hardware.entry_bytes),
                     hardware.banks_for_bytes(filter.kernels() * filter.taps() * pixel)};
  const Field room = std::min((hardware.banks - tiling.weight_banks) * hardware.bank_entries / tiling.entries,
                              kMostInputRows);
  if (room >= filter.y.span() && tiling.entries <= kMostEntriesPerRow)
    tiling.rows = std::min((room - filter.y.span()) / filter.y.stride + 1, kMostOutputPixels / output.width);
  return tiling;
}

Field saved_cycles(const Hardware& hardware, const Filter& filter, Precision precision, Extent output) {
  const Field steps = filter.x.taps - ceil_div(filter.x.taps * kPixelComponents, hardware.atomic_channels);
  return steps * filter.y.taps * output.pixels() *
         ceil_div(filter.kernels(), hardware.group_kernels(precision));
}

/// Each row of a kernel becomes one tap, whose channels are that row's pixels.
Filter with_rows_folded(const Filter& filter) {
  Filter folded = filter;
  folded.x = {};
  folded.weights =
      Tensor(DataType::Float32, {filter.kernels(), filter.x.taps * kPixelComponents, filter.y.taps, 1});
  const float* from = filter.weights.elements<float>().data();
  const std::span<float> to = folded.weights.elements<float>();
  for (Field kernel = 0; kernel < filter.kernels(); ++kernel)
    for (Field channel = 0; channel < filter.channels(); ++channel)
      for (Field y = 0; y < filter.y.taps; ++y)
        for (Field x = 0; x < filter.x.taps; ++x)
          to[(kernel * folded.channels() + x * kPixelComponents + channel) * filter.y.taps + y] = *from++;
  return folded;
}

}  // namespace

bool suits_image(const Hardware& hardware, const Filter& filter, Extent input, Precision precision,
                 Extent output) {
  // NVIDIA's C-model of nv_large hangs on an image.
  if (hardware.name == nv_large().name) return false;
  const auto is_plain = [](const Sweep& sweep, Field size, Field outputs) {
    return sweep.dilation == 1 && sweep.taps <= kMostTaps && sweep.stride <= kMostStride && sweep.pad >= 0 &&
           sweep.pad < sweep.taps && (outputs - 1) * sweep.stride - sweep.pad < size;
  };
  return input.channels <= kPixelComponents && filter.channels() == input.channels && output.width > 1 &&
         is_plain(filter.y, input.height, output.height) && is_plain(filter.x, input.width, output.width) &&
         saved_cycles(hardware, filter, precision, output) >= kWorthwhileCycles &&
         image_tiling(hardware, filter, precision, output).rows > 0;
}

void convolve_image(Assembler& assembler, const View& image, const Filter& filter, const Steps& steps,
                    const View& output) {
  const Hardware& hardware = assembler.hardware();
  const Precision precision = image.format.precision;
  const Extent& extent = output.extent;
  const ImageTiling tiling = image_tiling(hardware, filter, precision, extent);
  const std::vector<Interval> bands = even_pieces(extent.height, tiling.rows);
  assembler.note(
      kImageRule.applied(fmt::format("it reads its input as an image of {} components, in {} band{} of rows, "
                                     "which saves an estimated {} cycles",
                                     kPixelComponents, bands.size(), bands.size() == 1 ? "" : "s",
                                     saved_cycles(hardware, filter, precision, extent))));

  const Filter folded = with_rows_folded(filter);
  const EncodedFilter encoded(folded, image.format, steps, output.format, assembler.is_trial());
  const SdpProgram program = plan_sdp(assembler, encoded.sums(), steps, extent, output.format);
  const Cube weights = encoded.pack(assembler, {0, extent.channels}, {0, folded.channels()});
  for (const Interval rows : bands) {
    const Tile tile{{0, extent.channels}, rows, {0, extent.width}};
    Conv conv = conv_for_tile(hardware, filter, image, tile);
    conv.src.line_stride = image.line_stride;
    conv.data_format = image_format(precision);
    conv.signed_pixels = true;
    conv.kernel_width_csc = 1;
    conv.kernel_channel_csc = folded.channels();
    conv.entry_per_slice = tiling.entries;
    conv.data_bank = hardware.banks - tiling.weight_banks;
    conv.weight_bank = tiling.weight_banks;
    conv.weight = weights;
    conv.weight_reuse = rows.first > 0;
    conv.skip_weight_rls = rows.end() < extent.height;
    assembler.add(conv);
    add_sdp(assembler, program, conv.dst, output.crop(rows, tile.columns), tile);
  }
}

}  // namespace pumice::nvdla
