// The GPU that an engine is built for, and the time that it takes for a kernel's work.
#pragma once

#include <string>

#include "engine/plan.h"
#include "targets/cuda/arch/instructions.h"
#include "targets/cuda/runtime/gpu.h"

namespace pumice::cuda {

/// What a kernel asks of the GPU. Its family counts this, and Target::time_us() prices it.
struct Work {
  /// How far the shorter of its arithmetic and its traffic hides behind the longer.
  enum class Overlap : std::uint8_t { Some, Most, Full };

  /// Of the busiest multiprocessor.
  double cycles = 0;
  /// To and from the GPU's memory.
  double bytes = 0;
  Overlap overlap = Overlap::Full;
  /// Those that hide nothing, such as the wait for a first load.
  double serial_cycles = 0;
};

struct Target {
  int sm = 0;
  int features = 0;
  /// What one thread block may have, and the threads that a multiprocessor is given at once.
  int shared_bytes = 0, resident_threads = 0;
  /// What any kernel in a graph costs.
  double launch_us = 0;

  /// The card that the figures below describe.
  std::string card;
  int multiprocessors = 0;
  double clock_ghz = 0, memory_gb_per_s = 0, watts = 0;
  /// Multiply-adds in a cycle of one multiprocessor: in true FP32, with mma.sync in FP16 and in INT8, and
  /// with wgmma in FP16.
  int fp32_rate = 0, tensor_rate = 0, int8_rate = 0, wgmma_rate = 0;

  // The figures from here on were fitted on Hopper, and stand for every GPU that has not been measured.
  /// The bytes that a multiprocessor gets from L2 in a cycle: by the copy engine, by asynchronous copies, and
  /// by plain loads.
  double copy_engine_rate = 60, async_copy_rate = 48, load_rate = 40;
  /// The bytes that it gets from its shared memory in a cycle.
  double shared_rate = 128;
  /// From a load to its data.
  double load_cycles = 750;

  bool has(Feature feature) const { return (features & feature) != 0; }
  /// Null if this GPU lacks the instruction.
  const Instruction* find(Issuer issuer, Arithmetic arithmetic, bool sparse = false) const;
  /// Multiply-adds in a cycle of one multiprocessor.
  double rate(const Instruction& instruction) const;
  /// How many thread blocks, each with this much shared memory, fit a multiprocessor.
  int blocks_by_shared(std::int64_t bytes) const;

  double microseconds(double cycles) const { return cycles / clock_ghz / 1000; }
  double memory_us(double bytes) const { return bytes / memory_gb_per_s / 1000; }
  double time_us(const Work& work) const;
};

/// Whether it names a Jetson's GPU, as "orin-nano" does.
bool is_board(std::string_view name);
/// The name of the Jetson that `gpu` is, or nothing.
std::string_view board_of(const Gpu& gpu);

/// A Jetson's GPU, or an architecture such as "sm_87" with a typical card's figures.
Target named_target(const std::string& name);
Target target_of(const Gpu& gpu);
/// The instructions and shared memory of `target`, with the size and speed of `gpu`.
Target as_run_on(const Target& target, const Gpu& gpu);

Roofline roofline_of(const Target& target);

}  // namespace pumice::cuda
