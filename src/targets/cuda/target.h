// The GPU that an engine is built for, as far as choosing kernels needs to know it.
#pragma once

#include <string>

#include "targets/cuda/runtime/gpu.h"

namespace pumice::cuda {

/// FP16 multiply-adds in a cycle of one Hopper multiprocessor.
constexpr int kWgmmaRate = 2048;

struct Target {
  int sm = 0;
  /// The card that the figures below describe.
  std::string card;
  int multiprocessors = 0;
  double clock_ghz = 0, memory_gb_per_s = 0;
  int shared_bytes = 0;  ///< For one block.
  /// Multiply-adds in a cycle of one multiprocessor: FP16 with mma.sync, and true FP32.
  int tensor_rate = 0, fp32_rate = 0;
  /// What any kernel in a graph costs.
  double launch_us = 0;

  bool has_wgmma() const { return sm == 90; }
  bool has_ampere_instructions() const { return sm >= 80; }
  /// Cards that halve FP16 with FP32 sums do not halve INT8.
  int int8_rate() const { return tensor_rate < 512 ? 4 * tensor_rate : 2 * tensor_rate; }
  double microseconds(double cycles) const { return cycles / clock_ghz / 1000; }
  double memory_us(double bytes) const { return bytes / memory_gb_per_s / 1000; }
};

/// "sm_87" or "orin", with a typical card's figures.
Target named_target(const std::string& name);
Target target_of(const Gpu& gpu);
/// The instructions and shared memory of `target`, with the size and speed of `gpu`.
Target as_run_on(Target target, const Gpu& gpu);

}  // namespace pumice::cuda
