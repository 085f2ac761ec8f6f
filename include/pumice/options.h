#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "pumice/tensor.h"

namespace pumice {

// Engines store these enumerations by number: add to their ends.
enum class Device : std::uint8_t { Auto, Cpu, Cuda, Dla };
enum class Precision : std::uint8_t { Fp32, Tf32, Fp16, Int8, Bf16, Fp8 };
enum class Sparsity : std::uint8_t { Auto, Off, Always, Force };
/// Whether a tensor's channels follow its batch, or come last.
enum class IoLayout : std::uint8_t { Nchw, Nhwc };

/// As the command line spells them.
std::string_view name_of(Device device);
std::string_view name_of(Precision precision);
std::string_view name_of(Sparsity sparsity);

/// By input name. The empty name stands for a model's only input.
using InputShapes = std::map<std::string, std::vector<std::int64_t>>;

/// Told that `done` of the `total` steps of `stage` are finished. It may throw, to cancel the work.
using Progress = std::function<void(std::string_view stage, std::int64_t done, std::int64_t total)>;
/// Told what the user should know although the work goes on.
using Notice = std::function<void(std::string_view message)>;

/// One number for each activation, by its name in the model.
using TensorNumbers = std::map<std::string, float>;

/// A range of shapes, and the shapes within it that kernels are tuned for.
struct ShapeProfile {
  InputShapes shapes, min_shapes, max_shapes;
};

struct LayerPrecision {
  /// A node's name, in which `*` stands for any text.
  std::string pattern;
  Precision precision = Precision::Fp32;
};

struct LayerDevice {
  /// A node's name, in which `*` stands for any text.
  std::string pattern;
  Device device = Device::Dla;
};

struct DlaOptions {
  int core = 0;
  /// Layers that the DLA cannot take run on the GPU. Otherwise they fail the build.
  bool gpu_fallback = true;
  /// The release whose rules place the layers of a Jetson: "4.4.1", "6". Empty is the target's default.
  std::string jetpack;
  /// The memory pools of each subgraph. 0 is the platform's default.
  std::int64_t sram_bytes = 0, local_dram_bytes = 0, global_dram_bytes = 0;
  /// Exceptions to the placement. Where several match a layer, the last holds.
  std::vector<LayerDevice> layer_devices;
};

struct BuildOptions {
  Device device = Device::Auto;
  /// "sm_87", "orin-nano" or "orin", say. It implies the device. Empty means this machine.
  std::string target;
  Precision precision = Precision::Fp32;
  Sparsity sparsity = Sparsity::Auto;
  /// The shapes to tune for. With no minimum or maximum they are the only ones that the engine takes.
  InputShapes shapes, min_shapes, max_shapes;
  /// Inputs that decide a shape, an axis or a count. The engine is specialised on them.
  std::map<std::string, Tensor> values;
  /// CPU threads. 0 is one for each core.
  int threads = 0;
  /// Time the best candidate kernels where the GPU is present. Otherwise the cost model chooses.
  bool tune = true;
  /// How many kernels to time for each layer. More take longer, and may find a faster one.
  int candidates = 10;
  /// Choose the GPU kernels, but do not compile them. The engine can be explained, and cannot run.
  bool plan_only = false;
  /// For compiled kernels and their timings. Empty means the user's cache folder.
  std::string cache_dir;
  /// Leave the model out of the engine, which then cannot be rebuilt for another device.
  bool strip = false;
  /// Give every buffer its own memory between guard bytes, and fail a run that writes to them.
  bool check_bounds = false;
  /// INT8 scales, as pumice/calibrate.h reads or measures them. A tensor's range is 127 times its scale.
  TensorNumbers calib;
  /// The largest magnitudes measured on real data. They keep what FP16 cannot hold in FP32.
  TensorNumbers ranges;
  /// Exceptions to `precision`. Where several match a layer, the last holds.
  std::vector<LayerPrecision> layer_precisions;

  Progress progress;
  Notice notice;

  DlaOptions dla;
  /// Reuse no activation's memory, so that each layer's output can be read after a run. The kernels are the
  /// same.
  bool keep_activations = false;
  /// `calib` does not come from real data, as with `pumice-trtexec --int8` alone. The engine can be timed,
  /// and refuses any other run.
  bool made_up_scales = false;
  /// The GPU to build for and to time kernels on. Where it is 0, that is the one of RunOptions.
  int gpu = 0;
  /// NVRTC's library, or the folder that holds it. Empty means that Pumice chooses among those it finds.
  std::string nvrtc;
  /// `shapes`, `min_shapes` and `max_shapes` are the engine's profile 0, and these are its profiles 1, 2 and
  /// so on. Each is compiled by itself.
  std::vector<ShapeProfile> extra_profiles;
  /// The types and layouts in which the engine takes and gives tensors, by their names, where those are not
  /// the model's. The empty name stands for all that hold floats, or have four axes. Shapes are the engine's.
  std::map<std::string, DataType> io_types;
  std::map<std::string, IoLayout> io_layouts;
  /// From outputs to the inputs that take them in the next run, as a decoder's cache is taken. A `*` in both
  /// names stands for the same text. See pumice/sequence.h.
  std::map<std::string, std::string> carry;
};

}  // namespace pumice
