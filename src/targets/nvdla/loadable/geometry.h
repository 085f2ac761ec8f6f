// What follows from an operation's fields: its shapes, and the bytes that it touches. The checker, the
// estimate and the simulator share these, so that what is checked is what is run.
#pragma once

#include <optional>
#include <vector>

#include "targets/nvdla/loadable/loadable.h"

namespace pumice::nvdla {

struct PixelLayout {
  Field components = 0;
  Precision precision = Precision::Int8;
  /// Where R, G, B and A lie in a pixel.
  std::array<std::uint8_t, 4> places{};
};
/// Nothing for the formats that are not simulated.
std::optional<PixelLayout> pixel_layout(Field format);

/// A convolution's kernels, with an image's rows unfolded.
struct KernelShape {
  Field count = 0, height = 0, width = 0, channels = 0;

  Field elements() const { return height * width * channels; }
  auto operator<=>(const KernelShape&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};
KernelShape kernel_shape(const Conv& conv);

/// The elements of a kernel, counted by row, column and channel, that the MAC array takes at once.
struct MacStep {
  Field start = 0, count = 0;
};
/// In the order in which they are stored and summed.
std::vector<MacStep> mac_steps(const Conv& conv, const Hardware& hardware);

/// The precision whose atoms SDP works through.
constexpr Precision working_precision(const Sdp& sdp) {
  return sdp.dst_precision == Precision::Int8 ? Precision::Int8 : sdp.src_precision;
}
/// Of an ALU operand, a multiplier, or the pair.
constexpr Field operand_bytes(const SdpStage& stage) {
  return element_bytes(stage.precision) * (stage.type == StageOp::Both ? 2 : 1);
}

constexpr Field host_element_bytes(HostFormat format) { return format == HostFormat::Fp16 ? 2 : 1; }
constexpr Field host_atom_bytes(HostFormat format) { return format == HostFormat::Int8SmallAtoms ? 8 : 32; }

/// It touches `lines` lines in each of `surfaces` surfaces.
struct Access {
  const char* name = "";
  bool writes = false;
  Port port = Port::Dram;
  Address address;
  Field line_bytes = 0, lines = 1, line_stride = 0, surfaces = 1, surface_stride = 0;

  Field bytes() const { return line_bytes * lines * surfaces; }
  Field end() const {
    return address.offset + (surfaces - 1) * surface_stride + (lines - 1) * line_stride + line_bytes;
  }
};
/// Wires are left out. The operation's fields must be within their ranges.
std::vector<Access> accesses(const Operation& operation, const Hardware& hardware);
std::vector<Access> accesses(const HostOperation& operation);

/// For each operation, the one that its output wire leads to, or -1. Operations are paired by their order on
/// the two engines, as the hardware pairs them. `chains` has each engine's operations.
using Chains = std::array<std::vector<Field>, kEngineCount>;
std::vector<Field> wire_ends(const DlaTask& task, const Chains& chains);
bool reads_wire(const Operation& operation);
bool writes_wire(const Operation& operation);

}  // namespace pumice::nvdla
