// The engines. Each takes an operation that check_loadable has passed, and touches only its accesses().
#pragma once

#include <functional>
#include <span>

#include "targets/nvdla/loadable/geometry.h"

namespace pumice::nvdla::sim {

/// Feature data, in memory or on a wire.
struct Feature {
  std::byte* base = nullptr;
  Field pixel_stride = 0, line_stride = 0, surface_stride = 0;

  std::byte* at(Field surface, Field y, Field x) const {
    return base + surface * surface_stride + y * line_stride + x * pixel_stride;
  }
};

/// One run's memory and threads.
struct Machine {
  const Hardware& hardware;
  std::span<std::byte* const> memory;
  int threads = 1;

  std::byte* at(Address address) const { return memory[address.memory] + address.offset; }
  Feature feature(const Cube& cube) const {
    return {at(cube.address), hardware.atom_bytes, cube.line_stride, cube.surface_stride};
  }
  /// Calls `work` on ranges that together make 0 to `count`, in threads if that pays. `nanoseconds` is a
  /// guess at the time of one item.
  void share(Field count, Field nanoseconds, const std::function<void(Field, Field)>& work) const;
};

/// Kernels in plain order: by kernel, row, column and channel.
struct Kernels {
  /// Each kernel is padded with zeros to `stride` elements, and there are whole tiles of kernels.
  static constexpr Field kElementStep = 16, kTile = 4;
  Field stride = 0;
  /// Integers, or the bits of halves.
  std::vector<std::int16_t> values;
  /// For FP16: each weight as the multiplier recodes it.
  std::vector<std::uint32_t> recoded;
  bool has_nan = false;
};
Kernels unpack_kernels(const Conv& conv, const Machine& machine);
std::uint32_t recode_weight(std::uint16_t half);

/// A convolution's input after its convertor and padding, by row, column and channel.
struct PaddedInput {
  Field width = 0, channels = 0;
  std::vector<std::int16_t> values;
};

/// What the multipliers work on, and the wire that their sums go down.
struct ConvJob {
  const Conv& conv;
  KernelShape shape;
  const Kernels& kernels;
  const PaddedInput& input;
  std::vector<MacStep> steps;
  Feature sums;
  /// Of an atom.
  Field lanes = 0;

  Field pixels() const { return conv.dst.height * conv.dst.width; }
  /// The input under one output pixel, in the order of a kernel.
  void gather(Field pixel, std::int16_t* patch) const;
  std::byte* sum_at(Field kernel, Field pixel) const {
    return sums.at(kernel / lanes, 0, pixel) + kernel % lanes * 4;
  }
};
void multiply_integers(const ConvJob& job, const Machine& machine);
void multiply_halves(const ConvJob& job, const Machine& machine);

/// `sums` is zeroed and has no gaps. Its elements are 32-bit integers or floats.
void run(const Conv& conv, const Kernels& kernels, const Feature& sums, const Machine& machine);
void run(const Sdp& sdp, const DlaTask& task, const Feature& src, const Feature& dst, const Machine& machine);
void run(const Pdp& pdp, const Feature& src, const Machine& machine);
void run(const Cdp& cdp, const Lut& lut, const Machine& machine);
void run(const Rubik& rubik, const Machine& machine);
void run(const Bdma& bdma, const Machine& machine);
void run(const HostOperation& operation, const Machine& machine);

}  // namespace pumice::nvdla::sim
