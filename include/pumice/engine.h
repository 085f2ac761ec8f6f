#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pumice/layer.h"
#include "pumice/options.h"
#include "pumice/tensor.h"

namespace pumice {

/// An input or an output of an engine.
struct TensorInfo {
  std::string name;
  DataType type = DataType::Float32;
  /// The shape that the engine is tuned for, and the range about it. All three are equal where it is fixed.
  std::vector<std::int64_t> shape, min_shape, max_shape;
};

/// Where an engine runs on this machine.
struct RunOptions {
  int threads = 0;  ///< CPU threads. 0 is as built.
  int gpu = 0;      ///< As numbered by list_devices().
  /// For the model's random operators. The n-th runs of engines with one seed draw the same numbers. Without
  /// it, each run picks a seed of its own.
  std::optional<std::uint32_t> seed;
};

using NamedTensors = std::map<std::string, Tensor>;
/// An ONNX model's `metadata_props`.
using Metadata = std::map<std::string, std::string>;
/// Told how long a layer of a run took.
using Profiler = std::function<void(const Layer& layer, double milliseconds)>;

/// A dense, row-major array that the caller owns: in a GPU engine's GPU memory, or else in host memory.
struct Buffer {
  void* data = nullptr;
  DataType type = DataType::Float32;
  std::vector<std::int64_t> shape;
};

class EngineState;

/// One caller's activations and, on a GPU, stream. One thread uses it at a time. It keeps its engine alive.
class Context {
 public:
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Inputs and outputs are in the engine's order. The outputs are the caller's to keep.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);
  NamedTensors run_named(const NamedTensors& inputs);

  /// Runs on the caller's buffers. On a GPU it only adds the work to `stream`, a cudaStream_t or CUstream,
  /// and the buffers must stay until that is done; elsewhere it returns when the outputs are written.
  /// Successive calls run in order even on different streams, and `stream` may be under capture.
  void enqueue(const std::vector<Buffer>& inputs, const std::vector<Buffer>& outputs, void* stream = nullptr);
  /// Waits for all that was enqueued. A check that failed on the GPU, such as of an index, is thrown here, or
  /// else by the first call after that run has ended.
  void wait();

  /// What each layer wrote in the last run, by LayerTensor::name. Quantized and 16-bit values come as the
  /// Float32 numbers that they stand for. It needs BuildOptions::keep_activations.
  NamedTensors activations();

  /// Milliseconds for each of `count` repeats of the last run, with the data already on the device.
  std::vector<double> time_runs(int count);
  /// Typical milliseconds for each layer of the last run's profile, over `count` repeats of that run.
  std::vector<double> time_layers(int count);
  /// From now on each run waits for its end, repeats its layers to time them, and tells `profiler` of each. A
  /// run that is being captured is not timed. An empty `profiler` ends this.
  void set_profiler(Profiler profiler);

 private:
  friend class Engine;
  struct State;
  explicit Context(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

/// A compiled model. It never changes, so copies are cheap and threads may share it. Only create_context()
/// needs its device to be present.
class Engine {
 public:
  /// This never compiles. open_engine() in pumice/build.h also rebuilds an engine that cannot run here.
  static Engine load(const std::string& path, const RunOptions& options = {});
  /// load(), from a file's contents. The engine shares them: see Bytes::copy_of().
  static Engine from_bytes(const Bytes& file, const RunOptions& options = {});
  /// Afterwards `path` is either the whole engine or as it was.
  void save(const std::string& path) const;
  /// What save() writes.
  Bytes to_bytes() const;

  /// An engine with several shape profiles describes itself by the first. Each of its runs takes the first
  /// profile that fits the inputs.
  int profile_count() const;
  /// An engine that has only that profile.
  Engine profile(int index) const;

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// The shapes of the buffers that Context::enqueue() writes, for inputs of these shapes.
  std::vector<std::vector<std::int64_t>> output_shapes(
      const std::vector<std::vector<std::int64_t>>& input_shapes) const;
  Device device() const;
  /// "sm_87", "cpu".
  const std::string& target() const;
  /// Those that it was built with, less any that concern only the machine that built it.
  const BuildOptions& build_options() const;
  const Metadata& metadata() const;

  /// In the order in which they run.
  const std::vector<Layer>& layers() const;
  /// About the model as a whole, and about nodes that cost no layer.
  const std::vector<Decision>& decisions() const;
  /// The memory for a context's activations, in the profile that needs most.
  std::int64_t arena_bytes() const;
  /// The most activations that are live at once. No arena could be smaller.
  std::int64_t live_bytes() const;

  /// The first call loads the engine on to its device.
  Context create_context() const;
  /// The same, with the activations in the caller's memory, which lies where the buffers of enqueue() do. It
  /// needs arena_bytes(), aligned to 256, and must outlive the context. It holds nothing between runs, so
  /// contexts whose runs never overlap may share it.
  Context create_context(void* arena, std::size_t bytes) const;
  /// create_context(), for runs whose outputs do not matter. An engine with made-up scales gives only this
  /// kind.
  Context create_timing_context() const;

  explicit Engine(std::shared_ptr<const EngineState> state);
  /// For Pumice's own use.
  const EngineState& state() const { return *state_; }

 private:
  std::shared_ptr<const EngineState> state_;
};

}  // namespace pumice
