// The fields of every engine but the convolution core.
#include <algorithm>

#include "targets/nvdla/loadable/faults.h"

namespace pumice::nvdla::checks {
namespace {

void check_lut(Faults& faults, Field index, const DlaTask& task, Precision precision) {
  if (index < 0 || index >= std::ssize(task.luts))
    return faults.fatal(FaultKind::Address, "lut_index is {}, but the task has {} LUTs", index,
                        task.luts.size());
  const auto check_table = [&](const auto& table) {
    faults.range("a table's offset", table.offset, INT8_MIN, INT8_MAX);
    for (const Slope& slope : {table.underflow, table.overflow}) {
      faults.range("a slope's scale", slope.scale, INT16_MIN,
                   precision == Precision::Fp16 ? UINT16_MAX : INT16_MAX);
      if (precision != Precision::Fp16) faults.range("a slope's shifter", slope.shifter, -16, 15);
    }
  };
  check_table(task.luts[index].le);
  check_table(task.luts[index].lo);
}

void check_same_sides(Faults& faults, const Cube& src, const Cube& dst) {
  faults.equal("the output's width", dst.width, src.width, "the input's");
  faults.equal("the output's height", dst.height, src.height, "the input's");
  faults.equal("the output's channel count", dst.channels, src.channels, "the input's");
}

void check_stage(Faults& faults, const Sdp& sdp, const SdpStage& stage, const std::string& name) {
  if (!stage.enable) return;
  const bool is_y = &stage == &sdp.y, is_float = sdp.src_precision == Precision::Fp16;
  if (is_y && !faults.hardware.has_y_stage)
    return faults.fatal(FaultKind::Feature, "{} has no Y stage", faults.hardware.name);
  if (stage.act == (is_y ? Activation::Relu : Activation::Lut))
    faults.fatal(FaultKind::Feature, "{} has no {}", name, is_y ? "ReLU" : "LUT");
  if (stage.uses_alu() && stage.alu_type == AluOp::Equal) {
    faults.fatal(is_y ? FaultKind::Unsimulated : FaultKind::Feature,
                 "{} compares for equality, which only Y does, into a status register", name);
  }
  faults.range(name + ".truncate", stage.truncate, 0, 63);
  if (stage.uses_alu() && !is_y) faults.range(name + ".shift_value", stage.shift_value, 0, 63);
  if (stage.mode == OperandMode::PerLayer) {
    const Field least = is_y ? INT32_MIN : INT16_MIN, most = is_y       ? INT32_MAX
                                                             : is_float ? UINT16_MAX
                                                                        : INT16_MAX;
    if (stage.uses_alu()) faults.range(name + ".alu_operand", stage.alu_operand, least, most);
    if (stage.multiplies()) faults.range(name + ".mul_operand", stage.mul_operand, least, most);
  }
  if (!stage.reads_memory()) return;
  faults.not_wire(name, stage.data.port);
  if (stage.precision == Precision::Int8 && working_precision(sdp) != Precision::Int8)
    faults.fatal(FaultKind::Feature, "{} has operands of one byte for 16-bit data", name);
  if (is_y && stage.alu_cvt.enable) faults.convertor("y.alu_cvt", stage.alu_cvt);
  if (is_y && stage.mul_cvt.enable) faults.convertor("y.mul_cvt", stage.mul_cvt);
}

/// SDP moves a 1x1 cube as one stretch, whatever its strides say.
void check_single_point(Faults& faults, const Sdp& sdp) {
  const Hardware& hardware = faults.hardware;
  const auto check = [&](std::string_view name, const Cube& cube, Field atom) {
    if (cube.port == Port::Wire || cube.surface_stride == atom) return;
    faults.fatal(FaultKind::Shape, "the surface stride of {} is {}, but for a 1x1 cube it must be {}", name,
                 cube.surface_stride, atom);
  };
  check("src", sdp.src, hardware.atom_bytes);
  check("dst", sdp.dst, hardware.atom_bytes);
  for (const auto& [name, stage] : {std::pair("x1", &sdp.x1), {"x2", &sdp.x2}, {"y", &sdp.y}}) {
    if (stage->reads_memory())
      check(name, stage->data, hardware.atom_elements(working_precision(sdp)) * operand_bytes(*stage));
  }
}

void check_pool_side(Faults& faults, std::string_view side, Field in, Field out, Field window, Field stride,
                     Field before, Field after) {
  if (std::max(before, after) >= window)
    faults.fatal(FaultKind::Shape, "it pads the {} by {}, a whole window", side, std::max(before, after));
  const Field padded = before + in + after, fits = padded < window ? 0 : (padded - window) / stride + 1;
  if (out != fits)
    faults.fatal(FaultKind::Shape, "the output's {} is {}, but {} padded to {} gives {}", side, out, in,
                 padded, fits);
}

void check_strips(Faults& faults, const Pdp& pdp) {
  const Field most = faults.hardware.pdp_pass_width(pdp.pool_height, pdp.stride_y);
  const auto check_width = [&](Field width) {
    if (width <= most) return;
    // NVIDIA's compiler and C-model take the buffer to hold the same bytes in every configuration.
    if (width <= most * 32 / faults.hardware.atom_bytes) {
      return faults.doubt(
          FaultKind::Banks,
          "a pass makes {} columns, which the C-model takes, but the RTL's line buffer holds {}", width,
          most);
    }
    faults.fatal(FaultKind::Banks, "a pass makes {} columns, but the line buffer holds {}: raise split_num",
                 width, most);
  };
  if (pdp.split_num == 1) return check_width(pdp.dst.width);
  if (pdp.src.port == Port::Wire) faults.fatal(FaultKind::Feature, "it is split, but reads a wire");
  const Field before = faults.fatal_count();
  const std::array<Field, 3> counts{1, pdp.split_num - 2, 1};
  for (std::size_t i = 0; i < 3; ++i) {
    faults.range("a partial_width", pdp.partial_width[i], counts[i] > 0, 1024);
    faults.range("a partial_in_width", pdp.partial_in_width[i], counts[i] > 0, 1024);
  }
  if (faults.fatal_count() != before) return;
  Field in = 0, out = 0;
  for (std::size_t i = 0; i < 3; ++i) {
    if (counts[i] > 0) check_width(pdp.partial_width[i]);
    in += counts[i] * pdp.partial_in_width[i];
    out += counts[i] * pdp.partial_width[i];
  }
  faults.equal("the sum of the strips' widths", out, pdp.dst.width, "the output's width");
  if (pdp.pool_width < pdp.stride_x) return;
  faults.equal("the first partial_in_width", pdp.partial_in_width[0],
               (pdp.partial_width[0] - 1) * pdp.stride_x + pdp.pool_width - pdp.pad_left,
               "what its windows cover");
  if (counts[1] > 0) {
    faults.equal("the middle partial_in_width", pdp.partial_in_width[1], pdp.partial_width[1] * pdp.stride_x,
                 "what its windows add");
  }
  if (in > pdp.src.width || in <= pdp.src.width - pdp.stride_x)
    faults.fatal(FaultKind::Shape, "its strips read {} columns, but the input has {}", in, pdp.src.width);
}

}  // namespace

void check_fields(Faults& faults, const Sdp& sdp, const DlaTask& task) {
  const Field before = faults.fatal_count();
  faults.precision(sdp.src_precision);
  if (sdp.dst_precision != sdp.src_precision) faults.precision(sdp.dst_precision);
  if (working_precision(sdp) == Precision::Int8 &&
      (sdp.src_precision == Precision::Fp16 || sdp.dst_precision == Precision::Fp16))
    faults.fatal(FaultKind::Feature, "SDP cannot convert between INT8 and FP16");
  if (sdp.winograd || sdp.batch > 1)
    faults.fatal(FaultKind::Unsimulated, "Winograd and batches are not simulated");
  if (sdp.src_precision != working_precision(sdp) && sdp.src.port == Port::Wire)
    faults.fatal(FaultKind::Unsimulated, "INT16 from a convolution to INT8 is not simulated");
  faults.range("batch_num", sdp.batch, 1, 32);
  faults.sides("src", sdp.src);
  if (sdp.src_precision != Precision::Fp16) faults.convertor("out_cvt", sdp.out_cvt);
  check_stage(faults, sdp, sdp.x1, "x1");
  check_stage(faults, sdp, sdp.x2, "x2");
  check_stage(faults, sdp, sdp.y, "y");
  if (sdp.y.enable && sdp.y.act == Activation::Lut) check_lut(faults, sdp.lut_index, task, sdp.src_precision);
  if (faults.fatal_count() == before && sdp.src.width == 1 && sdp.src.height == 1)
    check_single_point(faults, sdp);
}

void check_fields(Faults& faults, const Pdp& pdp) {
  const Field before = faults.fatal_count();
  faults.precision(pdp.precision);
  faults.not_wire("dst", pdp.dst.port);
  faults.sides("src", pdp.src);
  faults.sides("dst", pdp.dst);
  faults.range("pool_width", pdp.pool_width, 1, 8);
  faults.range("pool_height", pdp.pool_height, 1, 8);
  faults.range("stride_x", pdp.stride_x, 1, 8);
  faults.range("stride_y", pdp.stride_y, 1, 8);
  faults.range("split_num", pdp.split_num, 1, 64);
  for (const Field pad : {pdp.pad_left, pdp.pad_right, pdp.pad_top, pdp.pad_bottom})
    faults.range("a pad", pad, 0, 7);
  const bool adds_padding =
      pdp.mode == PoolMode::Average && (pdp.pad_left | pdp.pad_right | pdp.pad_top | pdp.pad_bottom) != 0;
  const Field most = pdp.precision == Precision::Int8 ? INT8_MAX : INT16_MAX;
  if (pdp.precision == Precision::Fp16) {
    for (const Field value : pdp.padding_value) faults.range("an FP16 padding_value", value, 0, 0);
  } else if (adds_padding) {
    faults.range("padding_value", pdp.padding_value[0], -most - 1, most);
  }
  if (faults.fatal_count() != before) return;
  for (Field i = 1; adds_padding && i < 7; ++i) {
    faults.equal(fmt::format("padding_value[{}]", i), pdp.padding_value[i], (i + 1) * pdp.padding_value[0],
                 "that multiple of the first");
  }
  faults.equal("the output's channel count", pdp.dst.channels, pdp.src.channels, "the input's");
  check_pool_side(faults, "width", pdp.src.width, pdp.dst.width, pdp.pool_width, pdp.stride_x, pdp.pad_left,
                  pdp.pad_right);
  check_pool_side(faults, "height", pdp.src.height, pdp.dst.height, pdp.pool_height, pdp.stride_y,
                  pdp.pad_top, pdp.pad_bottom);
  check_strips(faults, pdp);
}

void check_fields(Faults& faults, const Cdp& cdp, const DlaTask& task) {
  faults.precision(cdp.in_precision);
  if (cdp.in_precision != cdp.out_precision)
    faults.fatal(FaultKind::Feature, "CDP cannot change the precision");
  faults.not_wire("src", cdp.src.port);
  faults.not_wire("dst", cdp.dst.port);
  faults.sides("src", cdp.src);
  if (cdp.local_size < 3 || cdp.local_size > 9 || cdp.local_size % 2 == 0)
    faults.fatal(FaultKind::FieldWidth, "local_size is {}, not 3, 5, 7 or 9", cdp.local_size);
  if (cdp.in_precision != Precision::Fp16) {
    faults.convertor("in_cvt", cdp.in_cvt, 31);
    faults.convertor("out_cvt", cdp.out_cvt);
  }
  check_lut(faults, cdp.lut_index, task, cdp.in_precision);
}

void check_fields(Faults& faults, const Rubik& rubik) {
  if (!faults.hardware.has_extras)
    return faults.fatal(FaultKind::Feature, "{} has no RUBIK", faults.hardware.name);
  const Field before = faults.fatal_count();
  faults.not_wire("src", rubik.src.port);
  faults.not_wire("dst", rubik.dst.port);
  faults.sides("src", rubik.src);
  faults.sides("dst", rubik.dst);
  if (rubik.mode != RubikMode::Contract) return check_same_sides(faults, rubik.src, rubik.dst);
  faults.range("stride_x", rubik.stride_x, 1, 32);
  faults.range("stride_y", rubik.stride_y, 1, 32);
  if (faults.fatal_count() != before) return;
  const Field lanes = faults.hardware.atom_elements(rubik.precision);
  faults.equal("the output's width", rubik.dst.width, rubik.src.width * rubik.stride_x,
               "the input's times stride_x");
  faults.equal("the output's height", rubik.dst.height, rubik.src.height * rubik.stride_y,
               "the input's times stride_y");
  faults.equal("the input's surface count", ceil_div(rubik.src.channels, lanes),
               ceil_div(rubik.dst.channels, lanes) * rubik.stride_x * rubik.stride_y,
               "the output's times the strides");
}

void check_fields(Faults& faults, const Bdma& bdma) {
  if (!faults.hardware.has_extras)
    return faults.fatal(FaultKind::Feature, "{} has no BDMA", faults.hardware.name);
  faults.not_wire("the source", bdma.source_port);
  faults.not_wire("the destination", bdma.destination_port);
  faults.range("num_transfers", std::ssize(bdma.transfers), 0, 20);
  for (const Transfer& copy : bdma.transfers) {
    const Field before = faults.fatal_count();
    faults.range("line_size", copy.line_size, 32, 32 * kMaxCubeSide);
    faults.range("line_repeat", copy.line_repeat, 1, kMaxCubeSide);
    faults.range("surface_repeat", copy.surface_repeat, 1, kMaxCubeSide);
    faults.range("source_line", copy.source_line, copy.line_size, UINT32_MAX);
    faults.range("destination_line", copy.destination_line, copy.line_size, UINT32_MAX);
    if (faults.fatal_count() != before) continue;
    faults.range("source_surface", copy.source_surface, copy.source_line * copy.line_repeat, UINT32_MAX);
    faults.range("destination_surface", copy.destination_surface, copy.destination_line * copy.line_repeat,
                 UINT32_MAX);
    if (copy.line_size % 32 != 0)
      faults.fatal(FaultKind::Alignment, "line_size is {}, not a multiple of 32", copy.line_size);
  }
}

void check_fields(Faults& faults, const HostOperation& operation) {
  const HostFormat format = operation.src_format;
  if (format != operation.dst_format ||
      (format != HostFormat::Fp16 && format != HostFormat::Int8 && format != HostFormat::Int8SmallAtoms))
    faults.fatal(FaultKind::Feature, "the host runtime takes FP16 or INT8, and the same on both sides");
  for (const Field side : {operation.src.width, operation.src.height, operation.src.channels})
    faults.range("a side of src", side, 1, UINT16_MAX);
  check_same_sides(faults, operation.src, operation.dst);
  if (operation.kind == HostOperation::Kind::Softmax &&
      (operation.src.width != 1 || operation.src.height != 1))
    faults.doubt(FaultKind::Shape, "softmax reads one stretch of channels, but the input is not 1x1");
}

}  // namespace pumice::nvdla::checks
