#include <algorithm>

#include "targets/nvdla/loadable/faults.h"

namespace pumice::nvdla::checks {
namespace {

void check_conv_modes(Faults& faults, const Conv& conv) {
  const Hardware& hardware = faults.hardware;
  faults.precision(conv.in_precision);
  if (conv.out_precision != conv.in_precision) faults.precision(conv.out_precision);
  if (conv.compressed && !hardware.has_extras)
    faults.fatal(FaultKind::Feature, "its weights are compressed, which {} cannot read", hardware.name);
  if (conv.winograd || conv.batch > 1) {
    faults.fatal(hardware.has_extras ? FaultKind::Unsimulated : FaultKind::Feature,
                 "Winograd and batches are not {}",
                 hardware.has_extras ? "simulated" : "in this configuration");
  }
  faults.not_wire("src", conv.src.port);
  faults.not_wire("weight", conv.weight.port);
  if (conv.compressed) {
    faults.not_wire("wmb", conv.wmb.port);
    faults.not_wire("wgs", conv.wgs.port);
  }
  if (conv.dst.port != Port::Wire)
    faults.fatal(FaultKind::Feature, "dst is in memory, but a convolution can only feed SDP");
  if (conv.out_cvt.scale != 1 || conv.out_cvt.offset != 0)
    faults.fatal(FaultKind::Feature, "the firmware refuses an out_cvt whose scale is not 1 or offset not 0");
  const bool converts = conv.in_cvt.enable && conv.in_precision != Precision::Fp16;
  if (conv.in_precision != conv.out_precision && !converts)
    faults.fatal(FaultKind::Feature, "its precision changes, but no input convertor acts");
  if (!conv.reads_image()) {
    if (conv.in_cvt.enable &&
        (conv.in_precision == Precision::Fp16 || conv.in_precision != conv.out_precision))
      faults.fatal(FaultKind::Feature, "in_cvt on feature data takes integers, and keeps their precision");
  } else if (!pixel_layout(conv.data_format)) {
    faults.fatal(FaultKind::Unsimulated, "pixel format {} is not simulated", conv.data_format);
  } else if (conv.dilation_x != 1 || conv.dilation_y != 1) {
    faults.fatal(FaultKind::Feature, "a convolution of an image has no dilation");
  } else if (hardware.name == nv_large().name) {
    faults.doubt(FaultKind::Hang, "it reads an image, on which NVIDIA's C-model of nv_large hangs");
  }
}

void check_conv_ranges(Faults& faults, const Conv& conv) {
  const Hardware& hardware = faults.hardware;
  faults.sides("src", conv.src);
  faults.sides("dst", conv.dst);
  faults.range("data_format", conv.data_format, 0, kFeatureFormat);
  faults.range("pixel_mapping", conv.pixel_mapping, 0, 0);
  faults.range("batch", conv.batch, 1, 32);
  faults.range("post_extension", conv.post_extension, 0, conv.reads_image() ? 2 : 0);
  faults.range("kernel_width_csc", conv.kernel_width_csc, 1, conv.reads_image() ? 1 : 32);
  faults.range("kernel_height_csc", conv.kernel_height_csc, 1, 32);
  faults.range("kernel_channel_csc", conv.kernel_channel_csc, 1, kMaxCubeSide);
  faults.range("bytes_per_kernel", conv.bytes_per_kernel, 1, 1 << 18);
  faults.range("stride_x", conv.stride_x, 1, 8);
  faults.range("stride_y", conv.stride_y, 1, 8);
  faults.range("dilation_x", conv.dilation_x, 1, 32);
  faults.range("dilation_y", conv.dilation_y, 1, 32);
  faults.range("pad_left", conv.pad_left, 0, 31);
  faults.range("pad_top", conv.pad_top, 0, 31);
  faults.range("pad_right", conv.pad_right, 0, 63);
  faults.range("pad_bottom", conv.pad_bottom, 0, 63);
  faults.range("pad_value", conv.pad_value, INT16_MIN, INT16_MAX);
  faults.range("entry_per_slice", conv.entry_per_slice, 1, hardware.has_extras ? 1 << 12 : 1 << 14);
  faults.range("fetch_grain", conv.fetch_grain, 1, 1 << 12);
  faults.range("release", conv.release, 1, 1 << 12);
  faults.range("data_bank", conv.data_bank, 1, hardware.banks);
  faults.range("weight_bank", conv.weight_bank, 1, hardware.banks);
  faults.range("the size of weight", conv.weight.size, 1, UINT32_MAX);
  if (conv.compressed) faults.range("the size of wmb", conv.wmb.size, 1, (1 << 28) - 1);
  if (conv.compressed) faults.range("the size of wgs", conv.wgs.size, 1, UINT32_MAX);
  // The register has five bits, but the accumulator has only 16 more than its result.
  faults.range("out_cvt.truncate", conv.out_cvt.truncate, 0, 16);
  if (conv.in_cvt.enable) faults.convertor("in_cvt", conv.in_cvt);
}

void check_conv_side(Faults& faults, std::string_view side, Field in, Field out, Field kernel, Field stride,
                     Field dilation, Field before, Field after) {
  const Field reach = (kernel - 1) * dilation + 1, padded = before + in + after;
  const Field fits = padded < reach ? 0 : (padded - reach) / stride + 1;
  if (out > fits) {
    faults.fatal(FaultKind::Shape, "the output's {} is {}, but {} padded to {} gives only {}", side, out, in,
                 padded, fits);
  }
  if (before >= reach && before > 0)
    faults.doubt(FaultKind::Shape, "it pads the {} by {}, and the kernel reaches only {}", side, before,
                 reach);
}

void check_conv_shapes(Faults& faults, const Conv& conv) {
  const Hardware& hardware = faults.hardware;
  faults.equal("input_width_csc", conv.input_width_csc, conv.src.width, "the input's width");
  faults.equal("input_height_csc", conv.input_height_csc, conv.src.height, "the input's height");
  faults.equal("input_channel_csc", conv.input_channel_csc, conv.src.channels, "the input's channel count");
  faults.equal("input_width_cmac", conv.input_width_cmac, conv.dst.width, "the output's width");
  faults.equal("input_height_cmac", conv.input_height_cmac, conv.dst.height, "the output's height");
  faults.range("the output's width times its height", conv.dst.width * conv.dst.height, 1, 1 << 21);
  if (conv.dst.width == 1 && conv.dst.height == 1)
    faults.equal("the line stride of a 1x1 output", conv.dst.line_stride, hardware.atom_bytes, "the atom");
  const KernelShape kernel = kernel_shape(conv);
  if (conv.reads_image()) {
    const PixelLayout pixel = pixel_layout(conv.data_format).value_or(PixelLayout{});
    faults.equal("the input's channel count", conv.src.channels, pixel.components, "the pixel format's");
    faults.equal("kernel_channel_csc", conv.kernel_channel_csc,
                 std::max<Field>(kernel.width, 1) * kernel.channels, "a row of whole pixels");
    if (pixel.precision != conv.in_precision)
      faults.fatal(FaultKind::Shape, "its pixels are {}, but in_precision is {}", name_of(pixel.precision),
                   name_of(conv.in_precision));
    if (conv.post_extension > 0 &&
        conv.kernel_channel_csc << conv.post_extension > hardware.atomic_channels) {
      faults.fatal(FaultKind::Shape, "post_extension joins rows of {} elements, past the {} of a MAC step",
                   conv.kernel_channel_csc, hardware.atomic_channels);
    }
  } else {
    faults.equal("kernel_channel_csc", conv.kernel_channel_csc, conv.src.channels,
                 "the input's channel count");
    const bool is_packed = conv.src.line_stride == conv.src.width * hardware.atom_bytes;
    faults.range("fetch_grain", conv.fetch_grain, 1, is_packed ? conv.src.height : 1);
  }
  faults.equal("bytes_per_kernel", conv.bytes_per_kernel,
               kernel.elements() * element_bytes(conv.out_precision), "the kernel's size");
  check_conv_side(faults, "width", conv.src.width, conv.dst.width, kernel.width, conv.stride_x,
                  conv.dilation_x, conv.pad_left, conv.pad_right);
  check_conv_side(faults, "height", conv.src.height, conv.dst.height, kernel.height, conv.stride_y,
                  conv.dilation_y, conv.pad_top, conv.pad_bottom);
  if (kernel.count * kernel.elements() > kMaxSimulatedBytes / 8)
    faults.fatal(FaultKind::Unsimulated, "its {} weights are too many to simulate",
                 kernel.count * kernel.elements());
  if (conv.compressed) {
    const Field mask = ceil_div(kernel.count * kernel.elements(), 8);
    const Field sizes = 4 * ceil_div(kernel.count, hardware.group_kernels(conv.out_precision));
    if (conv.wmb.size < mask || conv.wgs.size < sizes) {
      faults.fatal(FaultKind::Shape, "wmb and wgs have {} and {} bytes, but need {} and {}", conv.wmb.size,
                   conv.wgs.size, mask, sizes);
    }
  } else if (const Field bytes = kernel.count * conv.bytes_per_kernel;
             conv.weight.size < bytes || conv.weight.size > round_up(bytes, 128)) {
    faults.fatal(FaultKind::Shape, "weight has {} bytes, but {} kernels take {}", conv.weight.size,
                 kernel.count, bytes);
  }
  if (conv.weight.size % hardware.entry_bytes != 0) {
    faults.fatal(FaultKind::Alignment, "weight has {} bytes, which is not a multiple of the {} of an entry",
                 conv.weight.size, hardware.entry_bytes);
  }
}

void check_conv_banks(Faults& faults, const Conv& conv) {
  const Hardware& hardware = faults.hardware;
  const Field padded_row = (conv.pad_left + conv.src.width + conv.pad_right) * conv.src.channels;
  const Field entries = conv.reads_image()
                            ? ceil_div(padded_row * element_bytes(conv.out_precision), hardware.entry_bytes)
                            : hardware.entries_per_row(conv.src.width, conv.src.channels, conv.out_precision);
  if (conv.reads_image() ? conv.entry_per_slice < entries : conv.entry_per_slice != entries) {
    faults.fatal(FaultKind::Banks, "entry_per_slice is {}, but a row takes {} entries of {} bytes",
                 conv.entry_per_slice, entries, hardware.entry_bytes);
  }
  const Field data = hardware.banks_for_entries(conv.entry_per_slice * conv.src.height);
  if (conv.data_bank < data) {
    faults.fatal(FaultKind::Banks, "data_bank is {}, but {} rows of {} entries take {} banks of {}",
                 conv.data_bank, conv.src.height, conv.entry_per_slice, data, hardware.bank_entries);
  }
  const Field group = std::min(conv.dst.channels, hardware.group_kernels(conv.out_precision));
  const Field resident = conv.weight_reuse || conv.skip_weight_rls
                             ? conv.weight.size
                             : std::min(group * conv.bytes_per_kernel, conv.weight.size);
  if (conv.weight_bank < hardware.banks_for_bytes(resident)) {
    faults.fatal(FaultKind::Banks,
                 "weight_bank is {}, but the {} bytes that must be resident take {} banks of {}",
                 conv.weight_bank, resident, hardware.banks_for_bytes(resident), hardware.bank_bytes());
  }
  if (conv.data_bank + conv.weight_bank + (conv.compressed ? 1 : 0) > hardware.banks) {
    faults.fatal(FaultKind::Banks, "it takes {} banks for data and {} for weights{}, but {} has {}",
                 conv.data_bank, conv.weight_bank, conv.compressed ? ", and one for their mask" : "",
                 hardware.name, hardware.banks);
  }
}

bool is_same_cube(const Cube& a, const Cube& b) {
  return a.address == b.address && a.width == b.width && a.height == b.height && a.channels == b.channels &&
         a.line_stride == b.line_stride && a.surface_stride == b.surface_stride;
}

}  // namespace

void check_fields(Faults& faults, const Conv& conv) {
  const Field before = faults.fatal_count();
  check_conv_modes(faults, conv);
  check_conv_ranges(faults, conv);
  if (faults.fatal_count() != before) return;
  check_conv_shapes(faults, conv);
  check_conv_banks(faults, conv);
}

void check_reuse(Faults& faults, const Conv* before, const Conv& conv) {
  const bool has_same_banks = before && before->data_bank == conv.data_bank;
  if (conv.weight_reuse &&
      !(has_same_banks && before->skip_weight_rls && before->weight_bank == conv.weight_bank &&
        before->weight.address == conv.weight.address && before->weight.size == conv.weight.size &&
        before->compressed == conv.compressed)) {
    faults.fatal(FaultKind::Banks,
                 "weight_reuse is set, but the last convolution did not keep these weights in "
                 "these banks");
  }
  if (conv.data_reuse && !(has_same_banks && before->skip_data_rls && is_same_cube(before->src, conv.src))) {
    faults.fatal(FaultKind::Banks,
                 "data_reuse is set, but the last convolution did not keep this input in these banks");
  }
}

}  // namespace pumice::nvdla::checks
