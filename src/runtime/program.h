// What a device provides to the runtime.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/plan.h"
#include "runtime/activation.h"

namespace pumice {

/// A sign that a tensor overflowed which the build made FP16.
struct Overflow {
  std::string layer;
  /// Otherwise the layer only met an infinity or a NaN, which may have another cause.
  bool is_certain = false;
};

/// The state of one caller: its activations and, on a GPU, its stream. One thread uses it at a time.
class Execution {
 public:
  virtual ~Execution() = default;

  /// The tensors have been checked against the plan. Symbols that come from data are at their maximum.
  virtual void set_inputs(std::span<const Tensor> inputs, const Ints& symbol_values) = 0;
  /// It may return before the device has finished. It leaves the inputs as they are, so it can be repeated.
  virtual void run() = 0;
  /// Waits for the run, and gives tensors that the caller may keep.
  virtual std::vector<Tensor> outputs() = 0;
  /// What the runs that have ended noticed since the last call. It does not wait.
  virtual std::optional<Overflow> take_overflow() { return std::nullopt; }
  /// While this is on, run() lets infinities through the layers that make NaNs of them to show an overflow.
  virtual void pass_infinities(bool /*passes*/) {}
  /// With ProgramOptions::keep_activations, what the last run left in memory between the layers, as far as
  /// the device can tell.
  virtual std::vector<Activation> activations() { return {}; }

  /// Milliseconds for each of `count` runs on the inputs last set, with the data on the device.
  virtual std::vector<double> time_runs(int count) = 0;
  /// As run(), but it waits, and gives the device's milliseconds. Unlike time_runs(), it adds no run to warm
  /// up.
  virtual double run_and_wait() { return time_runs(1).front(); }
  /// Typical milliseconds for each of the segment's layers, over `count` runs.
  virtual std::vector<double> time_layers(int count) = 0;
};

/// An execution that also takes buffers in its device's memory.
class StreamExecution : public Execution {
 public:
  /// Adds a run to `stream`. The buffers' types and shapes have been checked against the plan.
  virtual void enqueue(std::span<void* const> inputs, std::span<void* const> outputs,
                       const Ints& symbol_values, void* stream) = 0;
  /// Waits for those runs, and throws if one failed a check.
  virtual void wait() = 0;
  /// Whether the stream's work is being captured into a graph, so that nothing may wait.
  virtual bool is_captured(void* stream) const = 0;
  /// While this is on, each enqueued run reads a copy of its inputs, which enqueued_inputs() then gives.
  virtual void keep_enqueued_inputs(bool keeps) = 0;
  /// What the last enqueued run's input buffers hold now. Nothing if they have been freed.
  virtual std::optional<std::vector<Tensor>> enqueued_inputs() const = 0;
  /// An input that an enqueued run has found all too small for FP16, since the last call.
  virtual std::optional<std::size_t> take_tiny_input() = 0;
};

/// A segment that is ready on its device. Threads may share it, and it outlives its executions.
class Program {
 public:
  virtual ~Program() = default;
  virtual std::unique_ptr<Execution> create_execution() const = 0;
  /// With its activations in the caller's memory, which has Engine::arena_bytes(). Null if the device cannot
  /// use such memory.
  virtual std::unique_ptr<Execution> create_execution_in(void* /*arena*/) const { return nullptr; }
};

struct ProgramOptions {
  int threads = 0;  ///< 0 is as built.
  int gpu = 0;
  /// For Execution::activations(). It changes no kernel, and needs nothing of the build.
  bool keep_activations = false;
};

/// Whether a device can be used here: what it is, or why not and what to do.
struct DeviceStatus {
  bool available = false;
  std::string description, fix;
};

// A segment that this device cannot run, though a new build could, is the error "engine-incompatible".
namespace cpu {
DeviceStatus status();
std::unique_ptr<Program> load(const Segment& segment, const ProgramOptions& options);
}  // namespace cpu

namespace cuda {
/// One for each GPU, or one that says why there is none.
std::vector<DeviceStatus> status();
/// Of NVRTC, which building needs and running does not.
DeviceStatus compiler_status();
/// The memory that a caller's arena needs for activations of `planned_bytes`.
std::int64_t arena_bytes(std::int64_t planned_bytes);
/// Host memory that the GPU of this number copies at its bus's speed. Nothing if the driver refuses.
std::optional<Bytes> allocate_pinned(int gpu, std::size_t bytes);
std::unique_ptr<Program> load(const Segment& segment, const ProgramOptions& options);
}  // namespace cuda

namespace dla {
std::unique_ptr<Program> load(const Segment& segment, const ProgramOptions& options);
}  // namespace dla

/// For a segment that holds a program for this machine's CPU or GPU.
inline std::unique_ptr<Program> load_program(const Segment& segment, const ProgramOptions& options) {
  return (segment.device == Device::Cuda ? cuda::load : cpu::load)(segment, options);
}

}  // namespace pumice
