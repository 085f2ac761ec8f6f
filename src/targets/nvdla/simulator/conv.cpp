// What the convolution core fetches: its weights and its input.
#include "targets/nvdla/simulator/engines.h"
#include "targets/nvdla/simulator/numbers.h"

namespace pumice::nvdla::sim {
namespace {

std::int16_t load_element(const std::byte* from, Field bytes) {
  return bytes == 1 ? std::int16_t{load<std::int8_t>(from)} : load<std::int16_t>(from);
}

/// A mask with more bits set than there are weights finds zeros.
std::vector<std::byte> expand_weights(const Conv& conv, const Machine& machine, Field count) {
  const Field bytes = element_bytes(conv.out_precision);
  const std::byte *mask = machine.at(conv.wmb.address), *next = machine.at(conv.weight.address);
  const std::byte* end = next + conv.weight.size;
  std::vector<std::byte> expanded(count * bytes);
  for (Field i = 0; i < count && end - next >= bytes; ++i) {
    if ((mask[i / 8] >> i % 8 & std::byte{1}) == std::byte{0}) continue;
    std::copy_n(next, bytes, &expanded[i * bytes]);
    next += bytes;
  }
  return expanded;
}

std::int16_t convert_input(const Conv& conv, Field value, Field offset) {
  const Field scaled = round_shift((value - wrap(offset, 16)) * conv.in_cvt.scale, conv.in_cvt.truncate);
  return static_cast<std::int16_t>(conv.out_precision == Precision::Fp16
                                       ? to_half(static_cast<float>(saturate(scaled, 17)))
                                       : saturate(scaled, 8 * element_bytes(conv.out_precision)));
}

void read_feature_row(const Conv& conv, const Machine& machine, Field y, Field width, std::int16_t* row) {
  const Feature src = machine.feature(conv.src);
  const Field channels = conv.src.channels, lanes = machine.hardware.atom_elements(conv.in_precision);
  for (Field first = 0; first < channels; first += lanes) {
    const Field count = std::min(lanes, channels - first);
    for (Field x = 0; x < width; ++x) {
      const std::byte* atom = src.at(first / lanes, y, x);
      std::int16_t* to = row + x * channels + first;
      if (conv.in_precision == Precision::Int8) {
        std::copy_n(reinterpret_cast<const std::int8_t*>(atom), count, to);
      } else {
        std::memcpy(to, atom, count * 2);
      }
    }
  }
  for (Field i = 0; conv.in_cvt.enable && i < width * channels; ++i)
    row[i] = convert_input(conv, row[i], conv.in_cvt.offset);
}

void read_image_row(const Conv& conv, const Machine& machine, Field y, Field width, std::int16_t* row) {
  const PixelLayout layout = pixel_layout(conv.data_format).value_or(PixelLayout{});
  const Field bytes = element_bytes(layout.precision);
  const std::byte* pixels = machine.at(conv.src.address) + y * conv.src.line_stride;
  for (Field i = 0; i < width * layout.components; ++i) {
    const Field component = i % layout.components;
    row[i] = load_element(pixels + (i - component + layout.places[component]) * bytes, bytes);
    if (!conv.in_cvt.enable || layout.precision == Precision::Fp16) continue;
    row[i] = convert_input(conv, conv.signed_pixels ? row[i] : row[i] & 0xff,
                           conv.subtract_mean ? conv.mean[component] : conv.in_cvt.offset);
  }
}

/// Only as far as the last window reaches.
PaddedInput read_input(const Conv& conv, const KernelShape& shape, const Machine& machine) {
  const Field width = (conv.dst.width - 1) * conv.stride_x + (shape.width - 1) * conv.dilation_x + 1;
  const Field height = (conv.dst.height - 1) * conv.stride_y + (shape.height - 1) * conv.dilation_y + 1;
  const auto padding = static_cast<std::int16_t>(wrap(conv.pad_value, 8 * element_bytes(conv.out_precision)));
  PaddedInput input{width, shape.channels,
                    std::vector<std::int16_t>(height * width * shape.channels, padding)};
  const Field columns = std::min(conv.src.width, width - conv.pad_left);
  for (Field y = 0; columns > 0 && y < std::min(conv.src.height, height - conv.pad_top); ++y) {
    std::int16_t* row = &input.values[((y + conv.pad_top) * width + conv.pad_left) * shape.channels];
    (conv.reads_image() ? read_image_row : read_feature_row)(conv, machine, y, columns, row);
  }
  return input;
}

}  // namespace

Kernels unpack_kernels(const Conv& conv, const Machine& machine) {
  const KernelShape shape = kernel_shape(conv);
  const Field bytes = element_bytes(conv.out_precision),
              group = machine.hardware.group_kernels(conv.out_precision);
  const std::vector<std::byte> expanded = conv.compressed
                                              ? expand_weights(conv, machine, shape.count * shape.elements())
                                              : std::vector<std::byte>();
  const std::byte* next = conv.compressed ? expanded.data() : machine.at(conv.weight.address);
  Kernels kernels{.stride = round_up(shape.elements(), Kernels::kElementStep)};
  kernels.values.resize(round_up(shape.count, Kernels::kTile) * kernels.stride);
  const std::vector<MacStep> steps = mac_steps(conv, machine.hardware);
  for (Field first = 0; first < shape.count; first += group) {
    for (const MacStep& step : steps) {
      for (Field k = first; k < std::min(first + group, shape.count); ++k, next += step.count * bytes) {
        std::int16_t* to = &kernels.values[k * kernels.stride + step.start];
        for (Field i = 0; i < step.count; ++i) to[i] = load_element(next + i * bytes, bytes);
      }
    }
  }
  if (conv.out_precision == Precision::Fp16) {
    kernels.recoded.resize(kernels.values.size());
    std::ranges::transform(kernels.values, kernels.recoded.begin(), recode_weight);
    kernels.has_nan = std::ranges::any_of(kernels.values, is_half_nan);
  }
  return kernels;
}

void ConvJob::gather(Field pixel, std::int16_t* patch) const {
  const Field top = pixel / conv.dst.width * conv.stride_y, left = pixel % conv.dst.width * conv.stride_x;
  const Field columns = conv.dilation_x == 1 ? shape.width : 1, stretch = columns * shape.channels;
  for (Field r = 0; r < shape.height; ++r) {
    for (Field s = 0; s < shape.width; s += columns, patch += stretch) {
      const Field at = (top + r * conv.dilation_y) * input.width + left + s * conv.dilation_x;
      std::copy_n(&input.values[at * shape.channels], stretch, patch);
    }
  }
}

void run(const Conv& conv, const Kernels& kernels, const Feature& sums, const Machine& machine) {
  const KernelShape shape = kernel_shape(conv);
  const PaddedInput input = read_input(conv, shape, machine);
  const ConvJob job{conv,
                    shape,
                    kernels,
                    input,
                    mac_steps(conv, machine.hardware),
                    sums,
                    machine.hardware.atom_elements(conv.out_precision)};
  (conv.out_precision == Precision::Fp16 ? multiply_halves : multiply_integers)(job, machine);
}

}  // namespace pumice::nvdla::sim
