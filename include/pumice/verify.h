// Checking an engine against its model, layer by layer. It needs pumice_compiler. See docs/verify.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pumice/engine.h"

namespace pumice {

struct VerifyOptions {
  /// Those that are left out get seeded values, at `shapes` or else at those that the engine is tuned for.
  NamedTensors inputs;
  InputShapes shapes;
  std::uint64_t seed = 0;
  /// What computes the right answers, in FP32. Auto is the reference interpreter.
  Device against = Device::Auto;
  /// The relative error allowed to each output. 0 suits the engine's precision.
  double tolerance = 0;
  /// The ONNX file that the engine should match. Empty is the model that the engine holds.
  std::string model;

  std::string cache_dir;
  Progress progress;
  Notice notice;
};

enum class Verdict : std::uint8_t {
  Right,       ///< Its own error is no more than rounding explains.
  Imprecise,   ///< It is right, but its rounding costs most, and an output is beyond its tolerance.
  Wrong,       ///< Its own error is more than rounding explains.
  NotFinite,   ///< It makes a NaN or an infinity.
  Tainted,     ///< It was given a NaN or an infinity from an earlier fault, and cannot be judged.
  NotChecked,  ///< Nothing that it computes could be read back.
};

/// "right", "imprecise", "wrong", "not-finite", "tainted", "not-checked".
std::string_view name_of(Verdict verdict);

/// An error is |actual - expected| / |expected| over a tensor or, for integers, the share that differs.
struct LayerCheck {
  Layer layer;
  Verdict verdict = Verdict::NotChecked;
  /// The model's tensor at which it was checked.
  std::string tensor;
  /// That tensor is a later layer's result, as this one's has no name in the model. They share their figures.
  bool is_shared = false;
  /// Against its ONNX nodes, given what the engine really gave the layer.
  double own_error = 0;
  /// Against the whole model, and so with all that it inherits.
  double total_error = 0;
};

struct OutputCheck {
  std::string name;
  double error = 0, tolerance = 0;
};

/// The first thing that goes wrong.
struct Fault {
  /// "wrong-layer", "overflow", "not-finite", "imprecise" or "memory-reuse".
  std::string id;
  /// Among Verification::layers, or -1.
  int layer = -1;
  std::string why, fix;
  /// Build flags that mend it or avoid it, as the words of a command line. There may be none.
  std::vector<std::string> flags;
};

struct Verification {
  Device device = Device::Cpu, against = Device::Auto;
  std::string target;
  Precision precision = Precision::Fp32;
  /// Some input had seeded values.
  bool is_seeded = false;
  /// One for each of Engine::layers().
  std::vector<LayerCheck> layers;
  std::vector<OutputCheck> outputs;
  std::optional<Fault> fault;
  std::vector<std::string> notes;

  bool passed() const { return !fault; }
};

/// Runs the engine's own kernels on its device. A failed check is a result, not an error.
Verification verify(const Engine& engine, const VerifyOptions& options = {});

}  // namespace pumice
