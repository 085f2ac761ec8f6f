// What NVDLA's firmware and host runtime are told to do. Fields keep the firmware's names, and each operation
// holds its surfaces. Numbers are wider than their registers, so that check_loadable sees what would not fit.
#pragma once

#include <array>
#include <cstdint>
#include <variant>
#include <vector>

#include "targets/nvdla/loadable/hardware.h"

namespace pumice::nvdla {

using Field = std::int64_t;

/// A place in one of Loadable::memory. The file's address lists are made from these, and resolved into them.
struct Address {
  Field memory = -1, offset = 0;

  auto operator<=>(const Address&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

/// A wire leads to or from the neighbouring engine, and has no address.
enum class Port : std::uint8_t { Dram, Sram, Wire };

struct Cube {
  Port port = Port::Dram;
  Address address;
  Field size = 0, width = 0, height = 0, channels = 0;
  Field line_stride = 0, surface_stride = 0, plane_stride = 0;
};

/// Feature data with no gaps. It is a wire if `address` names no memory.
Cube packed_cube(const Hardware& hardware, Precision precision, Field channels, Field height, Field width,
                 Address address = {});

/// (x - offset) * scale / 2^truncate, rounded half away from zero.
struct Convertor {
  Field scale = 1, truncate = 0;
  bool enable = false;
  Field offset = 0;
};

/// A convolution's data_format. Lower numbers are pixel formats.
constexpr Field kFeatureFormat = 36;

struct Conv {
  /// wmb and wgs are the mask and the group sizes of compressed weights.
  Cube weight, wmb, wgs, src, dst;
  Field offset_u = 0, in_line_uv_stride = 0;

  bool winograd = false, compressed = false;
  bool data_reuse = false, weight_reuse = false, skip_data_rls = false, skip_weight_rls = false;
  Field entry_per_slice = 0, data_bank = 0, weight_bank = 0;
  Field data_format = kFeatureFormat, pixel_mapping = 0, fetch_grain = 1, release = 0;
  Field batch = 1, batch_stride = 0, post_extension = 0;
  bool signed_pixels = false, subtract_mean = false;
  std::array<Field, 4> mean{};
  Field input_width_csc = 0, input_height_csc = 0, input_channel_csc = 0;
  Field kernel_width_csc = 0, kernel_height_csc = 0, kernel_channel_csc = 0;
  /// Despite their names, the output's.
  Field input_width_cmac = 0, input_height_cmac = 0;
  Field bytes_per_kernel = 0;
  Field stride_x = 1, stride_y = 1, dilation_x = 1, dilation_y = 1;
  Field pad_left = 0, pad_right = 0, pad_top = 0, pad_bottom = 0, pad_value = 0;
  Field pra_truncate = 0;
  Precision in_precision = Precision::Int8, out_precision = Precision::Int8;
  Convertor in_cvt, out_cvt;

  bool reads_image() const { return data_format < kFeatureFormat; }
};

enum class AluOp : std::uint8_t { Max, Min, Sum, Equal };
enum class StageOp : std::uint8_t { None, Multiply, Alu, Both };
enum class OperandMode : std::uint8_t { PerLayer, PerChannel, PerPoint };
enum class Activation : std::uint8_t { None, Relu, Lut, Prelu };

struct SdpStage {
  bool enable = false;
  AluOp alu_type = AluOp::Sum;
  StageOp type = StageOp::None;
  OperandMode mode = OperandMode::PerLayer;
  Activation act = Activation::None;
  Field shift_value = 0, truncate = 0;
  /// Of the operands in memory.
  Precision precision = Precision::Int8;
  /// Signed 32-bit. For FP16 they hold the bits of a half in X1 and X2, and of a float in Y.
  Field alu_operand = 0, mul_operand = 0;
  Convertor alu_cvt, mul_cvt;
  /// The operands, unless they are per layer.
  Cube data;

  bool uses_alu() const { return enable && (type == StageOp::Alu || type == StageOp::Both); }
  bool multiplies() const { return enable && (type == StageOp::Multiply || type == StageOp::Both); }
  bool reads_memory() const { return enable && type != StageOp::None && mode != OperandMode::PerLayer; }
};

struct Sdp {
  Cube src, dst;
  Precision src_precision = Precision::Int8, dst_precision = Precision::Int8;
  Field lut_index = -1;
  Convertor out_cvt;
  bool winograd = false;
  Field batch = 1, batch_stride = 0;
  SdpStage x1, x2, y;
};

enum class PoolMode : std::uint8_t { Average, Max, Min };

struct Pdp {
  Cube src, dst;
  /// Of the first, each middle and the last strip.
  std::array<Field, 3> partial_in_width{}, partial_width{};
  Field split_num = 1;
  PoolMode mode = PoolMode::Max;
  /// True sizes. The file holds them less one.
  Field pool_width = 1, pool_height = 1;
  Field stride_x = 1, stride_y = 1;
  Field pad_left = 0, pad_right = 0, pad_top = 0, pad_bottom = 0;
  Precision precision = Precision::Int8;
  /// Entry i is i + 1 times the value of a padded cell.
  std::array<Field, 7> padding_value{};
};

struct Cdp {
  Cube src, dst;
  Precision in_precision = Precision::Int8, out_precision = Precision::Int8;
  Field lut_index = -1;
  Convertor in_cvt, out_cvt;
  Field local_size = 3;
  bool bypass_sqsum = false, bypass_out_mul = false;
};

enum class RubikMode : std::uint8_t { Contract, Split, Merge };

struct Rubik {
  Cube src, dst;
  RubikMode mode = RubikMode::Contract;
  Precision precision = Precision::Int8;
  Field stride_x = 1, stride_y = 1;
};

struct Transfer {
  Address source, destination;
  Field line_size = 0, line_repeat = 1, source_line = 0, destination_line = 0;
  Field surface_repeat = 1, source_surface = 0, destination_surface = 0;
};

struct Bdma {
  Port source_port = Port::Dram, destination_port = Port::Dram;
  std::vector<Transfer> transfers;
};

/// For FP16, `scale` holds the bits of a half.
struct Slope {
  Field scale = 0, shifter = 0;
};

template <std::size_t Entries>
struct LutTable {
  std::array<std::int16_t, Entries> entries{};
  /// A linear table steps by 2^offset, and an exponential one starts there. -128 puts a table out of reach.
  Field offset = 0;
  /// For FP16, the bits of floats.
  Field start = 0, end = 0;
  Slope underflow, overflow;
};

enum class LutChoice : std::uint8_t { Le, Lo };

struct Lut {
  LutTable<65> le;
  LutTable<257> lo;
  LutChoice hybrid_priority = LutChoice::Le, underflow_priority = LutChoice::Le,
            overflow_priority = LutChoice::Le;
  /// Otherwise it is exponential. LO is always linear.
  bool le_is_linear = false;
};

enum class Engine : std::uint8_t { Bdma, Conv, Sdp, Pdp, Cdp, Rubik };
constexpr std::size_t kEngineCount = 6;
/// "CONV".
std::string_view name_of(Engine engine);

enum class Event : std::uint8_t { None, Completed, Programmed, Enabled, WeightsFetched, DataFetched };

/// When its owner raises `event`, the dependency count of operation `index` drops by one.
struct Link {
  Field index = -1;
  Event event = Event::None;
};

struct Operation {
  /// In the order of Engine.
  std::variant<Bdma, Conv, Sdp, Pdp, Cdp, Rubik> work;
  Field dependency_count = 0;
  /// By Engine.
  std::array<Link, kEngineCount> consumers;
  Link fused_parent;

  Engine engine() const { return static_cast<Engine>(work.index()); }
  Link& consumer(Engine on) { return consumers[static_cast<std::size_t>(on)]; }
};

enum class HostFormat : std::uint8_t { Int8, Int8SmallAtoms, Int16, Fp16, Uint8, Uint16 };

/// Work that NVIDIA's runtime does on the host's processor.
struct HostOperation {
  enum class Kind : std::uint8_t { Power, Softmax };

  Kind kind = Kind::Softmax;
  Cube src, dst;
  HostFormat src_format = HostFormat::Fp16, dst_format = HostFormat::Fp16;
  /// For INT8.
  float input_scale = 1, output_scale = 1;
  /// (shift + scale * x)^power.
  float power = 1, scale = 1, shift = 0;
  Field axis = 1;
};

}  // namespace pumice::nvdla
