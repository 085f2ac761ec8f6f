// No two draws share an expression, since compilers order the operands of one as they like.
#include <algorithm>
#include <bit>
#include <cmath>

#include "nvdla/hand_built.h"
#include "targets/nvdla/loadable/geometry.h"

namespace pumice::nvdla::samples {
namespace {

class RandomLayers {
 public:
  RandomLayers(const Hardware& hardware, unsigned seed) : random_(seed), b_(hardware) {
    if (hardware.has_16_bit)
      b_.precision =
          std::array{Precision::Int8, Precision::Int16, Precision::Fp16, Precision::Fp16}[pick(0, 3)];
    is_wild_ = one_in(4);
  }

  Sample make() {
    const Field channels = pick(1, 70), height = pick(1, 7), width = pick(1, 9);
    Cube cube = b_.input(channels, height, width);
    const Bytes input = elements(cube.size / element_bytes(b_.precision), b_.precision);
    for (Field layers = pick(1, 2); layers > 0; --layers) cube = layer(cube);
    b_.output(cube);
    return {b_.finish(), input};
  }

  Sample make_from_image() {
    if (b_.precision == Precision::Int16) b_.precision = Precision::Int8;
    const Field format = one_in(4) ? (is_float() ? 5 : 0) : is_float() ? 8 : pick(12, 15);
    const Field components = pixel_layout(format).value_or(PixelLayout{}).components, height = pick(3, 9),
                width = pick(3, 14);
    Cube image = b_.input(components, height, round_up(width, 4));
    image.width = width;
    const Bytes input = elements(image.size / element_bytes(b_.precision), b_.precision);

    Conv conv{.data_format = format};
    const Field kernels = pick(1, 40), rows = pick(1, 3), columns = pick(1, 3);
    place_windows(height, rows, conv.stride_y, conv.pad_top, conv.pad_bottom);
    place_windows(width, columns, conv.stride_x, conv.pad_left, conv.pad_right);
    if (!is_float()) {
      conv.signed_pixels = one_in(2), conv.subtract_mean = one_in(2);
      conv.mean = {pick(0, 99), pick(0, 99), pick(0, 99), pick(0, 99)};
      conv.in_cvt = convertor();
      conv.out_cvt.truncate = 7;
    }
    conv = b_.conv(image, kernels, rows, columns,
                   elements(kernels * rows * columns * components, b_.precision), conv);
    conv.kernel_width_csc = 1, conv.kernel_channel_csc = columns * components;
    conv.entry_per_slice =
        ceil_div((conv.pad_left + width + conv.pad_right) * components * element_bytes(b_.precision),
                 b_.hardware.entry_bytes);
    b_.output(sdp_layer(b_.add(conv).dst));
    return {b_.finish(), input};
  }

 private:
  Field pick(Field least, Field most) { return least + static_cast<Field>(random_() % (most - least + 1)); }
  bool one_in(Field count) { return pick(1, count) == 1; }
  bool is_float() const { return b_.precision == Precision::Fp16; }

  /// Wild halves take any exponent, and are now and then infinite or NaN.
  std::int16_t half(bool may_be_special = false) {
    const Field sign = pick(0, 1) << 15, fraction = pick(0, 1023),
                exponent = is_wild_ ? pick(0, 22) : pick(10, 16);
    if (may_be_special && is_wild_ && one_in(300))
      return static_cast<std::int16_t>(sign | 0x7c00 | (fraction & 0x201));
    return static_cast<std::int16_t>(one_in(8) ? sign : sign | exponent << 10 | fraction);
  }

  Bytes elements(Field count, Precision precision) {
    std::vector<std::int16_t> values(count);
    for (std::int16_t& value : values)
      value = precision == Precision::Fp16 ? half(true) : static_cast<std::int16_t>(pick(-300, 300));
    return precision == Precision::Int8 ? bytes_of(std::vector<std::int8_t>(values.begin(), values.end()))
                                        : bytes_of(values);
  }

  Convertor convertor() { return {pick(-90, 200), pick(6, 9), one_in(2), pick(-20, 20)}; }

  Field lut() {
    Lut lut{.hybrid_priority = static_cast<LutChoice>(pick(0, 1)),
            .underflow_priority = static_cast<LutChoice>(pick(0, 1)),
            .overflow_priority = static_cast<LutChoice>(pick(0, 1)),
            .le_is_linear = one_in(2)};
    const auto fill = [&](auto& table, bool is_linear) {
      for (std::int16_t& entry : table.entries)
        entry = is_float() ? half() : static_cast<std::int16_t>(pick(-200, 200));
      table.offset = is_float() ? pick(-7, -2) : pick(-1, 3);
      const Field start = is_float() ? pick(-3, 1) : pick(-100, 20);
      const double span = is_linear ? std::ldexp(table.entries.size() - 1, table.offset) : 1e9;
      const auto stored = [&](double x) {
        return is_float() ? std::bit_cast<std::uint32_t>(static_cast<float>(x)) : static_cast<Field>(x);
      };
      table.start = stored(start), table.end = stored(start + span);
      for (Slope* slope : {&table.underflow, &table.overflow})
        *slope = is_float() ? Slope{half()} : Slope{pick(-9, 9), pick(-1, 5)};
    };
    fill(lut.le, lut.le_is_linear);
    fill(lut.lo, true);
    b_.task.luts.push_back(lut);
    return std::ssize(b_.task.luts) - 1;
  }

  void fill_stage(Sdp& sdp, SdpStage& stage) {
    const bool is_y = &stage == &sdp.y;
    stage = {true, static_cast<AluOp>(std::min<Field>(pick(0, 7), 2)), static_cast<StageOp>(pick(0, 3)),
             static_cast<OperandMode>(pick(0, 2))};
    if (stage.type == StageOp::None) stage.mode = OperandMode::PerLayer;
    if (one_in(3)) stage.act = is_y ? Activation::Lut : Activation::Relu;
    if (stage.multiplies() && one_in(4)) stage.act = Activation::Prelu;
    if (stage.act == Activation::Lut) sdp.lut_index = lut();
    stage.precision = b_.precision == Precision::Int8 && one_in(2) ? Precision::Int16 : b_.precision;
    stage.shift_value = pick(0, 1);
    stage.truncate = stage.multiplies() ? pick(6, 8) : pick(0, 1);
    for (Field* operand : {&stage.alu_operand, &stage.mul_operand}) {
      *operand = is_float() ? half() : pick(-200, 200);
      if (is_float() && is_y) *operand = std::bit_cast<std::int32_t>(half_to_float(*operand));
    }
    for (Convertor* cvt : {&stage.alu_cvt, &stage.mul_cvt}) *cvt = convertor();
    if (!stage.reads_memory()) return;
    const Field lanes = b_.hardware.atom_elements(working_precision(sdp)),
                atom = lanes * operand_bytes(stage);
    const bool is_per_point = stage.mode == OperandMode::PerPoint;
    const Field line = is_per_point ? sdp.src.width * atom : atom,
                surface = is_per_point ? sdp.src.height * line : atom;
    stage.data = b_.constant(elements(
        ceil_div(sdp.src.channels, lanes) * surface / element_bytes(stage.precision), stage.precision));
    stage.data.line_stride = line, stage.data.surface_stride = surface;
  }

  Cube sdp_layer(const Cube& src) {
    Sdp sdp = b_.sdp(src);
    if (b_.hardware.has_16_bit && src.port != Port::Wire && one_in(4)) {
      sdp.dst_precision = b_.precision != Precision::Int16 ? Precision::Int16
                          : one_in(2)                      ? Precision::Int8
                                                           : Precision::Fp16;
    }
    for (SdpStage* stage : {&sdp.x1, &sdp.x2, &sdp.y}) {
      if ((stage != &sdp.y || b_.hardware.has_y_stage) && !one_in(3)) fill_stage(sdp, *stage);
    }
    sdp.out_cvt = convertor();
    b_.precision = sdp.dst_precision;
    const bool feeds_pool = sdp.src_precision == sdp.dst_precision && one_in(4);
    sdp.dst = feeds_pool ? packed_cube(b_.hardware, b_.precision, src.channels, src.height, src.width)
                         : b_.scratch(src.channels, src.height, src.width);
    b_.add(sdp);
    return feeds_pool ? pool_layer(sdp.dst) : sdp.dst;
  }

  /// Pads after the input by just what the last window uses.
  void place_windows(Field size, Field reach, Field& stride, Field& before, Field& after) {
    stride = pick(1, 3), before = pick(0, reach - 1);
    after = pick(0, reach - 1);
    after = std::max<Field>(0, after - (before + size + after - reach) % stride);
  }

  Cube conv_layer(const Cube& src) {
    Conv conv;
    const Field kernels = pick(1, 40), height = pick(1, std::min<Field>(src.height, 3)),
                width = pick(1, std::min<Field>(src.width, 3));
    if (src.height > 4) conv.dilation_y = pick(1, 2);
    if (src.width > 4) conv.dilation_x = pick(1, 2);
    place_windows(src.height, height, conv.stride_y, conv.pad_top, conv.pad_bottom);
    place_windows(src.width, width, conv.stride_x, conv.pad_left, conv.pad_right);
    if (!is_float()) {
      conv.pad_value = pick(-9, 9);
      conv.out_cvt.truncate = pick(8, 11);
      conv.in_cvt = convertor();
    }
    const Bytes weights = elements(kernels * height * width * src.channels, b_.precision);
    return sdp_layer(b_.add(b_.conv(src, kernels, height, width, weights, conv)).dst);
  }

  Cube pool_layer(const Cube& src) {
    Pdp pdp{.mode = static_cast<PoolMode>(pick(0, 3) % 3),
            .pool_width = pick(1, std::min<Field>(src.width, 8)),
            .pool_height = pick(1, src.height > 8 ? 8 : src.height)};
    place_windows(src.height, pdp.pool_height, pdp.stride_y, pdp.pad_top, pdp.pad_bottom);
    place_windows(src.width, pdp.pool_width, pdp.stride_x, pdp.pad_left, pdp.pad_right);
    const Field padding = is_float() ? 0 : pick(-9, 9);
    for (Field i = 0; i < 7; ++i) pdp.padding_value[i] = (i + 1) * padding;
    return b_.add(b_.pdp(src, pdp)).dst;
  }

  Cube norm_layer(const Cube& src) {
    return b_
        .add(Cdp{src, b_.scratch(src.channels, src.height, src.width), b_.precision, b_.precision, lut(),
                 convertor(), convertor(), 3 + 2 * pick(0, 3), one_in(2), one_in(2)})
        .dst;
  }

  /// To planes and back, and then a copy.
  Cube copy_layers(const Cube& src) {
    Cube planes = b_.scratch(32 * src.channels, src.height, 1);
    planes.channels = src.channels, planes.width = src.width, planes.plane_stride = planes.surface_stride;
    b_.add(Rubik{src, planes, RubikMode::Split, b_.precision});
    const Cube merged =
        b_.add(Rubik{planes, b_.scratch(src.channels, src.height, src.width), RubikMode::Merge, b_.precision})
            .dst;
    const Cube copy = b_.scratch(src.channels, src.height, src.width);
    b_.add(Bdma{.transfers = {{merged.address, copy.address, copy.line_stride, copy.height, copy.line_stride,
                               copy.line_stride, copy.size / copy.surface_stride, copy.surface_stride,
                               copy.surface_stride}}});
    return copy;
  }

  Cube layer(const Cube& src) {
    const Field kind = pick(0, 10);
    if (kind == 10 && b_.hardware.has_extras && src.width <= 16) return copy_layers(src);
    return kind < 3   ? sdp_layer(src)
           : kind < 5 ? pool_layer(src)
           : kind < 7 ? norm_layer(src)
                      : conv_layer(src);
  }

  std::mt19937 random_;
  Builder b_;
  bool is_wild_ = false;
};

}  // namespace

Sample random_sample(const Hardware& hardware, unsigned seed) { return RandomLayers(hardware, seed).make(); }

Sample random_image_sample(const Hardware& hardware, unsigned seed) {
  return RandomLayers(hardware, seed).make_from_image();
}

}  // namespace pumice::nvdla::samples
