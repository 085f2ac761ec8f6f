// Where each field lies in the firmware's records. The reader and the writer both walk these descriptions, so
// they cannot disagree. A `Record` offers:
//   at<Stored>(offset, value, name)          a number, a flag or an enumeration
//   address(slot_at, offset_at, address)     offset_at is -1 where the record has no offset
//   is_old()
#pragma once

#include <cstdint>

#include "targets/nvdla/loadable/loadable.h"

namespace pumice::nvdla::format {

using I8 = std::int8_t;
using U8 = std::uint8_t;
using I16 = std::int16_t;
using U16 = std::uint16_t;
using I32 = std::int32_t;
using U32 = std::uint32_t;
using I64 = std::int64_t;

constexpr Field kNetworkBytes = 40, kLinksBytes = 36, kOpBytes = 116, kSurfaceBytes = 644, kLutBytes = 700;
constexpr Field kHostNetworkBytes = 256, kHostBuffersBytes = 512;
constexpr Field host_op_bytes(Layout layout) { return layout == Layout::Old ? 16 : 24; }
/// The runtime reads ids as signed 16-bit numbers.
constexpr Field kMaxIds = 32768, kMaxTaskAddresses = 6144, kMaxTransfers = 20;

constexpr U32 kDlaProcessor = 1, kHostProcessor = 2;
constexpr U16 kAllocated = 1, kFilled = 2, kInput = 4, kOutput = 8;
/// Tensors number their types otherwise than operations do. By Precision.
constexpr std::array<U8, 3> kTensorTypes{4, 3, 2};
/// The version of a network's blob is all that tells the layouts apart.
constexpr U8 kOldMinorVersion = 11, kCurrentMinorVersion = 12;

// The last value of each enumeration.
constexpr Precision last(Precision) { return Precision::Fp16; }
constexpr Port last(Port) { return Port::Wire; }
constexpr AluOp last(AluOp) { return AluOp::Equal; }
constexpr StageOp last(StageOp) { return StageOp::Both; }
constexpr OperandMode last(OperandMode) { return OperandMode::PerPoint; }
constexpr Activation last(Activation) { return Activation::Prelu; }
constexpr PoolMode last(PoolMode) { return PoolMode::Min; }
constexpr RubikMode last(RubikMode) { return RubikMode::Merge; }
constexpr LutChoice last(LutChoice) { return LutChoice::Lo; }
constexpr Engine last(Engine) { return Engine::Rubik; }
constexpr Event last(Event) { return Event::DataFetched; }
constexpr HostFormat last(HostFormat) { return HostFormat::Uint16; }
constexpr HostOperation::Kind last(HostOperation::Kind) { return HostOperation::Kind::Softmax; }
constexpr bool last(bool) { return true; }

template <class Stored, class Record, class Value>
void field(Record& record, Field offset, Value& value, const char* name) {
  record.template at<Stored>(offset, value, name);
}

/// The lists are slots of the task's addresses.
struct Network {
  Field ops = -1, surfaces = -1, links = -1, luts = -1;
  std::array<Field, kEngineCount> heads{};
  Field rois = 1, operation_count = 0, lut_count = 0, address_count = 0;
  bool dynamic_roi = false;
};

void describe(auto& record, Network& network) {
  field<I16>(record, 0, network.ops, "operation_desc_index");
  field<I16>(record, 2, network.surfaces, "surface_desc_index");
  field<I16>(record, 4, network.links, "dependency_graph_index");
  field<I16>(record, 6, network.luts, "lut_data_index");
  for (const Field unused_list : {8, 10, 12, 36}) {
    Field none = -1;
    field<I16>(record, unused_list, none, "index");
  }
  for (std::size_t i = 0; i < kEngineCount; ++i) field<I16>(record, 16 + 2 * i, network.heads[i], "op_head");
  field<U16>(record, 28, network.rois, "num_rois");
  field<U16>(record, 30, network.operation_count, "num_operations");
  field<U16>(record, 32, network.lut_count, "num_luts");
  field<U16>(record, 34, network.address_count, "num_addresses");
  field<U8>(record, 38, network.dynamic_roi, "dynamic_roi");
}

struct HostNetwork {
  Field ops = -1, buffers = -1, operation_count = 0;
};

void describe(auto& record, HostNetwork& network) {
  field<I16>(record, 0, network.ops, "operation_desc_index");
  field<I16>(record, 2, network.buffers, "operation_buffer_desc_index");
  field<U16>(record, 4, network.operation_count, "num_operations");
}

void describe_link(auto& record, Field at, Link& link) {
  field<I16>(record, at, link.index, "a link's index");
  if (link.index != -1) field<U8>(record, at + 2, link.event, "a link's event");
}

/// The record's index and engine, at 0 and 3, are the caller's.
void describe_links(auto& record, Operation& operation) {
  field<U8>(record, 4, operation.dependency_count, "dependency_count");
  for (std::size_t i = 0; i < kEngineCount; ++i) describe_link(record, 8 + 4 * i, operation.consumers[i]);
  describe_link(record, 32, operation.fused_parent);
}

void describe_convertor(auto& record, Field at, Convertor& convertor) {
  field<I16>(record, at, convertor.scale, "a convertor's scale");
  field<U8>(record, at + 2, convertor.truncate, "a convertor's truncate");
  field<U8>(record, at + 3, convertor.enable, "a convertor's enable");
  field<I32>(record, at + 4, convertor.offset, "a convertor's offset");
}

Field cube_bytes(const auto& record) { return record.is_old() ? 28 : 32; }

/// What a cube that is not read holds is arbitrary in real files, so it is left out.
void describe_cube(auto& record, Field index, Cube& cube, bool is_used = true) {
  const Field at = index * cube_bytes(record), rest = at + cube_bytes(record) - 24;
  if (is_used) field<U16>(record, at, cube.port, "a cube's type");
  if (is_used && cube.port != Port::Wire) {
    record.address(at + 2, record.is_old() ? -1 : at + 4, cube.address);
  } else {
    Field none = -1;
    field<I16>(record, at + 2, none, "address");
  }
  if (!is_used) return;
  field<U32>(record, rest, cube.size, "a cube's size");
  field<U16>(record, rest + 4, cube.width, "a cube's width");
  field<U16>(record, rest + 6, cube.height, "a cube's height");
  field<U16>(record, rest + 8, cube.channels, "a cube's channels");
  field<U32>(record, rest + 12, cube.line_stride, "line_stride");
  field<U32>(record, rest + 16, cube.surface_stride, "surface_stride");
  field<U32>(record, rest + 20, cube.plane_stride, "plane_stride");
}

void describe(auto& op, auto& surface, Conv& conv) {
  field<U8>(op, 0, conv.winograd, "conv_mode");
  field<U8>(op, 1, conv.data_reuse, "data_reuse");
  field<U8>(op, 2, conv.weight_reuse, "weight_reuse");
  field<U8>(op, 3, conv.skip_data_rls, "skip_data_rls");
  field<U8>(op, 4, conv.skip_weight_rls, "skip_weight_rls");
  field<U16>(op, 6, conv.entry_per_slice, "entry_per_slice");
  field<U8>(op, 8, conv.data_format, "data_format");
  field<U8>(op, 9, conv.pixel_mapping, "pixel_mapping");
  field<U16>(op, 10, conv.fetch_grain, "fetch_grain");
  field<U8>(op, 20, conv.batch, "batch");
  field<U8>(op, 21, conv.compressed, "weight_format");
  field<U8>(op, 22, conv.data_bank, "data_bank");
  field<U8>(op, 23, conv.weight_bank, "weight_bank");
  field<U32>(op, 24, conv.batch_stride, "batch_stride");
  field<U8>(op, 28, conv.post_extension, "post_extension");
  field<U8>(op, 29, conv.signed_pixels, "pixel_override");
  field<U16>(op, 30, conv.release, "release");
  field<U16>(op, 32, conv.input_width_csc, "input_width_csc");
  field<U16>(op, 34, conv.input_height_csc, "input_height_csc");
  field<U16>(op, 36, conv.input_channel_csc, "input_channel_csc");
  field<U16>(op, 38, conv.kernel_width_csc, "kernel_width_csc");
  field<U16>(op, 40, conv.kernel_height_csc, "kernel_height_csc");
  field<U16>(op, 42, conv.kernel_channel_csc, "kernel_channel_csc");
  field<U16>(op, 44, conv.input_width_cmac, "input_width_cmac");
  field<U16>(op, 46, conv.input_height_cmac, "input_height_cmac");
  field<U32>(op, 48, conv.bytes_per_kernel, "bytes_per_kernel");
  for (Field i = 0; i < 4; ++i) field<I16>(op, 52 + 2 * i, conv.mean[i], "mean");
  field<U8>(op, 60, conv.subtract_mean, "mean_format");
  field<U8>(op, 61, conv.stride_x, "stride_x");
  field<U8>(op, 62, conv.stride_y, "stride_y");
  field<U8>(op, 63, conv.pad_left, "pad_left");
  field<U8>(op, 64, conv.pad_right, "pad_right");
  field<U8>(op, 65, conv.pad_top, "pad_top");
  field<U8>(op, 66, conv.pad_bottom, "pad_bottom");
  field<U8>(op, 67, conv.dilation_x, "dilation_x");
  field<U8>(op, 68, conv.dilation_y, "dilation_y");
  field<U8>(op, 71, conv.pra_truncate, "pra_truncate");
  field<U8>(op, 72, conv.in_precision, "in_precision");
  field<U8>(op, 73, conv.out_precision, "out_precision");
  field<I16>(op, 74, conv.pad_value, "pad_value");
  describe_convertor(op, 76, conv.in_cvt);
  describe_convertor(op, 84, conv.out_cvt);

  describe_cube(surface, 0, conv.weight);
  describe_cube(surface, 1, conv.wmb, conv.compressed);
  describe_cube(surface, 2, conv.wgs, conv.compressed);
  describe_cube(surface, 3, conv.src);
  describe_cube(surface, 4, conv.dst);
  field<I64>(surface, 5 * cube_bytes(surface), conv.offset_u, "offset_u");
  field<U32>(surface, 5 * cube_bytes(surface) + 8, conv.in_line_uv_stride, "in_line_uv_stride");
}

void describe_stage(auto& op, Field at, SdpStage& stage) {
  field<U8>(op, at, stage.enable, "a stage's enable");
  if (!stage.enable) return;
  field<U8>(op, at + 1, stage.alu_type, "alu_type");
  field<U8>(op, at + 2, stage.type, "a stage's type");
  field<U8>(op, at + 3, stage.mode, "a stage's mode");
  field<U8>(op, at + 4, stage.act, "act");
  field<U8>(op, at + 5, stage.shift_value, "shift_value");
  field<U8>(op, at + 6, stage.truncate, "a stage's truncate");
  field<U8>(op, at + 7, stage.precision, "a stage's precision");
  field<I32>(op, at + 8, stage.alu_operand, "alu_operand");
  field<I32>(op, at + 12, stage.mul_operand, "mul_operand");
  describe_convertor(op, at + 16, stage.alu_cvt);
  describe_convertor(op, at + 24, stage.mul_cvt);
}

void describe(auto& op, auto& surface, Sdp& sdp) {
  field<U8>(op, 0, sdp.src_precision, "src_precision");
  field<U8>(op, 1, sdp.dst_precision, "dst_precision");
  field<I16>(op, 2, sdp.lut_index, "lut_index");
  describe_convertor(op, 4, sdp.out_cvt);
  field<U8>(op, 12, sdp.winograd, "conv_mode");
  field<U8>(op, 13, sdp.batch, "batch_num");
  field<U32>(op, 16, sdp.batch_stride, "batch_stride");
  describe_cube(surface, 0, sdp.src);
  Field i = 0;
  for (SdpStage* stage : {&sdp.x1, &sdp.x2, &sdp.y}) {
    describe_stage(op, 20 + 32 * i, *stage);
    describe_cube(surface, ++i, stage->data, stage->reads_memory());
  }
  describe_cube(surface, 4, sdp.dst);
}

void describe(auto& op, auto& surface, Pdp& pdp) {
  for (Field i = 0; i < 3; ++i) {
    field<U16>(op, 2 * i, pdp.partial_in_width[i], "partial_in_width");
    field<U16>(op, 6 + 2 * i, pdp.partial_width[i], "partial_width");
  }
  field<U8>(op, 12, pdp.split_num, "split_num");
  field<U8>(op, 13, pdp.mode, "pool_mode");
  field<U8>(op, 14, --pdp.pool_width, "pool_width less one");
  field<U8>(op, 15, --pdp.pool_height, "pool_height less one");
  ++pdp.pool_width;
  ++pdp.pool_height;
  field<U8>(op, 16, pdp.stride_x, "stride_x");
  field<U8>(op, 17, pdp.stride_y, "stride_y");
  field<U8>(op, 18, pdp.pad_left, "pad_left");
  field<U8>(op, 19, pdp.pad_right, "pad_right");
  field<U8>(op, 20, pdp.pad_top, "pad_top");
  field<U8>(op, 21, pdp.pad_bottom, "pad_bottom");
  field<U8>(op, 22, pdp.precision, "precision");
  for (Field i = 0; i < 7; ++i) field<I32>(op, 24 + 4 * i, pdp.padding_value[i], "padding_value");
  describe_cube(surface, 0, pdp.src);
  describe_cube(surface, 1, pdp.dst);
}

void describe(auto& op, auto& surface, Cdp& cdp) {
  field<U8>(op, 0, cdp.in_precision, "in_precision");
  field<U8>(op, 1, cdp.out_precision, "out_precision");
  field<I16>(op, 2, cdp.lut_index, "lut_index");
  describe_convertor(op, 4, cdp.in_cvt);
  describe_convertor(op, 12, cdp.out_cvt);
  field<U8>(op, 20, cdp.local_size, "local_size");
  field<U8>(op, 21, cdp.bypass_sqsum, "bypass_sqsum");
  field<U8>(op, 22, cdp.bypass_out_mul, "bypass_out_mul");
  describe_cube(surface, 0, cdp.src);
  describe_cube(surface, 1, cdp.dst);
}

void describe(auto& op, auto& surface, Rubik& rubik) {
  field<U8>(op, 0, rubik.mode, "mode");
  field<U8>(op, 1, rubik.precision, "precision");
  field<U8>(op, 2, rubik.stride_x, "stride_x");
  field<U8>(op, 3, rubik.stride_y, "stride_y");
  describe_cube(surface, 0, rubik.src);
  describe_cube(surface, 1, rubik.dst);
}

void describe(auto& op, auto& surface, Bdma& bdma) {
  Field count = std::ssize(bdma.transfers);
  field<U16>(op, 0, count, "num_transfers");
  field<U16>(surface, 2, count, "num_transfers");
  if (count > kMaxTransfers) surface.refuse("num_transfers", count, 0, kMaxTransfers);
  bdma.transfers.resize(count);
  field<U8>(surface, 0, bdma.source_port, "source_type");
  field<U8>(surface, 1, bdma.destination_port, "destination_type");
  for (Field at = 4; Transfer & transfer : bdma.transfers) {
    surface.address(at, -1, transfer.source);
    surface.address(at + 2, -1, transfer.destination);
    field<U32>(surface, at + 4, transfer.line_size, "line_size");
    field<U32>(surface, at + 8, transfer.line_repeat, "line_repeat");
    field<U32>(surface, at + 12, transfer.source_line, "source_line");
    field<U32>(surface, at + 16, transfer.destination_line, "destination_line");
    field<U32>(surface, at + 20, transfer.surface_repeat, "surface_repeat");
    field<U32>(surface, at + 24, transfer.source_surface, "source_surface");
    field<U32>(surface, at + 28, transfer.destination_surface, "destination_surface");
    at += 32;
  }
}

void describe_table(auto& record, Field which, auto& table) {
  for (Field at = 130 * which; std::int16_t & entry : table.entries) {
    field<I16>(record, at, entry, "a table's entry");
    at += 2;
  }
  field<I8>(record, 644 + 2 * which, table.offset, "a table's offset");
  field<I64>(record, 648 + 16 * which, table.start, "a table's start");
  field<I64>(record, 656 + 16 * which, table.end, "a table's end");
  for (Field at = 680 + 8 * which; Slope * slope : {&table.underflow, &table.overflow}) {
    // The bits of a half may be given with a sign or without.
    if (slope->scale > INT16_MAX && slope->scale <= UINT16_MAX) slope->scale = static_cast<I16>(slope->scale);
    field<I16>(record, at, slope->scale, "a slope's scale");
    field<I8>(record, at + 2, slope->shifter, "a slope's shifter");
    at += 4;
  }
}

void describe(auto& record, Lut& lut) {
  describe_table(record, 0, lut.le);
  describe_table(record, 1, lut.lo);
  field<U8>(record, 696, lut.hybrid_priority, "hybrid_priority");
  field<U8>(record, 697, lut.underflow_priority, "underflow_priority");
  field<U8>(record, 698, lut.overflow_priority, "overflow_priority");
  field<U8>(record, 699, lut.le_is_linear, "method");
}

void describe_host_buffer(auto& record, Field at, Cube& cube, HostFormat& format) {
  const Field rest = at + (record.is_old() ? 2 : 6);
  record.address(at, record.is_old() ? -1 : at + 2, cube.address);
  field<U32>(record, rest, cube.size, "a buffer's size");
  if (record.is_old()) {
    // The old runtime has only FP16, under another number.
    Field number = format == HostFormat::Fp16 ? 2 : 0;
    field<U16>(record, rest + 4, number, "format");
    if (number != 2) record.refuse("format", number, 2, 2);
  } else {
    field<U16>(record, rest + 4, format, "format");
  }
  field<U16>(record, rest + 6, cube.width, "a buffer's width");
  field<U16>(record, rest + 8, cube.height, "a buffer's height");
  field<U16>(record, rest + 10, cube.channels, "a buffer's channels");
  field<U32>(record, rest + 12, cube.line_stride, "line_stride");
  field<U32>(record, rest + 16, cube.surface_stride, "surface_stride");
}

void describe(auto& op, auto& buffers, HostOperation& host) {
  field<U8>(op, 0, host.kind, "op_type");
  if (!op.is_old()) {
    field<float>(op, 4, host.input_scale, "input_scale");
    field<float>(op, 8, host.output_scale, "output_scale");
  }
  const Field at = op.is_old() ? 1 : 12;
  if (host.kind == HostOperation::Kind::Softmax) {
    field<U8>(op, at, host.axis, "axis");
  } else {
    field<float>(op, at, host.power, "power");
    field<float>(op, at + 4, host.scale, "scale");
    field<float>(op, at + 8, host.shift, "shift");
  }
  describe_host_buffer(buffers, 0, host.src, host.src_format);
  describe_host_buffer(buffers, 256, host.dst, host.dst_format);
}

}  // namespace pumice::nvdla::format
