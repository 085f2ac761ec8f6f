// A GPU segment as an engine stores it: kernels, constants, buffers, and the steps that run them. Whatever
// depends on a run's shapes is a Dim. Enumerations are stored by number: add to their ends.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/type.h"

namespace pumice::cuda {

/// The name of every kernel's entry point.
constexpr const char* kEntryPoint = "pumice_kernel";

/// How many launches may run side by side.
constexpr int kMostLanes = 4;

/// An execution's state starts as zeros: a word for the layer whose check failed, then each lane's arrival
/// counters.
constexpr int kStateCounterOffset = 256, kStateCounters = 4096, kLaneCounterBytes = 4 * kStateCounters;
/// That word is the layer's number from 1, plus this many times the RunCheck.
constexpr int kLayersPerCheck = 1 << 24;
/// The state has a word here for each OverflowSign, which holds the number from 1 of a layer that met it. An
/// execution keeps those in host memory instead, where it reads them for nothing.
constexpr int kStateOverflowOffset = 16;
enum class OverflowSign : std::uint8_t {
  NotFinite,  ///< It read or wrote an infinity or a NaN.
  Rounded,    ///< It rounded a finite number to an FP16 infinity.
  SpreadNan,  ///< A launch that has an exact one made a sum that is NaN.
  TinyInput,  ///< An input is all below FP16's normal numbers. Its word holds that input's number from 1.
};
constexpr int kOverflowSigns = 4;
constexpr int kStateBytes = kStateCounterOffset + kMostLanes * kLaneCounterBytes;
/// Kernels read whole vectors, so this much past the end of any buffer or constant must be readable.
constexpr int kReadSlackBytes = 256;
constexpr int kBufferAlignment = 256;

struct Place {
  enum class Space : std::uint8_t { Buffer, Constant, State };
  Space space = Space::Buffer;
  int index = 0;
  Dim offset;  ///< In bytes.

  bool operator==(const Place&) const = default;
  void fields(auto&& visit) {
    visit("space", space);
    visit("index", index);
    visit("offset", offset);
  }
};

/// A tensor as Hopper's copy engine sees it. The innermost axis comes first.
struct TensorMap {
  int element_bytes = 2;
  Shape sizes;
  Shape pitches;  ///< In bytes, of all axes but the first.
  /// What one copy moves. For im2col it is {channels, pixels}.
  Ints box;
  Ints steps;
  /// For im2col only: they bound where a filter window may start.
  Shape lower_corner, upper_corner;

  void fields(auto&& visit) {
    visit("element_bytes", element_bytes);
    visit("sizes", sizes);
    visit("pitches", pitches);
    visit("box", box);
    visit("steps", steps);
    visit("lower_corner", lower_corner);
    visit("upper_corner", upper_corner);
  }
};

/// A member of the one structure that a kernel takes.
struct Argument {
  enum class Kind : std::uint8_t {
    Int32,
    Int64,
    Float,
    Divisor,
    Pointer,
    TensorMap,
    LayerNumber,
    ShowingZero
  };
  Kind kind = Kind::Int32;
  Dim integer;
  float real = 0;
  std::optional<Place> place;
  std::optional<TensorMap> map;

  void fields(auto&& visit) {
    visit("kind", kind);
    visit("integer", integer);
    visit("real", real);
    visit("place", place);
    visit("map", map);
  }
};

struct Launch {
  int kernel = 0, layer = 0;
  Dim blocks;
  int threads = 0, shared_bytes = 0, cluster = 1;
  std::vector<Argument> arguments;
  /// In a CUDA graph it follows only the earlier launches of its lane, and the steps that it awaits in other
  /// lanes.
  int lane = 0;
  std::vector<int> awaits;
  /// If its kernel may spread a NaN or an infinity to results that do not depend on it, this has one launch
  /// that does not.
  std::vector<Launch> exact;

  void fields(auto&& visit) {
    visit("kernel", kernel);
    visit("layer", layer);
    visit("blocks", blocks);
    visit("threads", threads);
    visit("shared_bytes", shared_bytes);
    visit("cluster", cluster);
    visit("arguments", arguments);
    visit("lane", lane);
    visit("awaits", awaits);
    visit("exact", exact);
  }
};

/// Code that only launches is replayed as one CUDA graph. Any other step makes the host wait and decide.
struct Step {
  enum class Kind : std::uint8_t {
    Launch,
    ReadSymbol,  ///< `symbol` = the Int64 at `number`.
    SetSymbol,   ///< `symbol` = `value`.
    If,          ///< `body` if the Bool at `condition` is true, or else `otherwise`.
    Loop,        ///< `body` for `symbol` = 0, 1, ... while it is below `number` and `condition` is true.
  };
  Kind kind = Kind::Launch;
  Launch launch;
  int symbol = 0;
  Dim value;
  std::optional<Place> number, condition;
  std::vector<Step> body, otherwise;
  /// The launch before a ReadSymbol counts the number, so it is within the symbol's bounds. This is not
  /// stored.
  bool is_counted = false;

  void fields(auto&& visit) {
    visit("kind", kind);
    visit("launch", launch);
    visit("symbol", symbol);
    visit("value", value);
    visit("number", number);
    visit("condition", condition);
    visit("body", body);
    visit("otherwise", otherwise);
  }
};

struct Cubin {
  int sm = 0;
  Bytes image;

  void fields(auto&& visit) {
    visit("sm", sm);
    visit("image", image);
  }
};

struct Kernel {
  std::vector<Cubin> cubins;
  /// For the target, with its closing zero. The driver compiles it for a later GPU.
  Bytes ptx;

  void fields(auto&& visit) {
    visit("cubins", cubins);
    visit("ptx", ptx);
  }
};

struct Buffer {
  std::string name;
  std::int64_t offset = 0, bytes = 0;

  void fields(auto&& visit) {
    visit("name", name);
    visit("offset", offset);
    visit("bytes", bytes);
  }
};

/// An input or an output, which is dense.
struct Binding {
  int buffer = 0;
  Type type;

  void fields(auto&& visit) {
    visit("buffer", buffer);
    visit("type", type);
  }
};

/// A size from data that kernels read for themselves. Its buffer holds it as an Int64 until the next run.
struct DeviceCount {
  int symbol = 0, buffer = 0;

  void fields(auto&& visit) {
    visit("symbol", symbol);
    visit("buffer", buffer);
  }
};

struct Code {
  int sm = 0;
  /// The plan's symbols, then the trip counters of loops.
  std::vector<Symbol> symbols;
  std::vector<Kernel> kernels;
  std::vector<Bytes> constants;
  std::vector<Buffer> buffers;
  std::int64_t buffer_bytes = 0;
  bool guarded = false;
  std::vector<Binding> inputs, outputs;
  std::vector<Step> steps;
  std::vector<DeviceCount> counts;

  bool has_lanes() const;
  /// Whether an input and an output both lie in the binding's buffer.
  bool updates_in_place(const Binding& binding) const;

  Record to_record() const;
  static Code from_record(const Record& record);
};

/// Visits the steps in order, and those inside them.
template <class Steps, class Visit>
void for_each_step(Steps& steps, const Visit& visit) {
  for (auto& step : steps) {
    visit(step);
    for_each_step(step.body, visit);
    for_each_step(step.otherwise, visit);
  }
}

template <class Visit>
void for_each_place(Step& step, const Visit& visit) {
  for (Argument& argument : step.launch.arguments)
    if (argument.place) visit(*argument.place);
  for (Launch& exact : step.launch.exact)
    for (Argument& argument : exact.arguments)
      if (argument.place) visit(*argument.place);
  if (step.number) visit(*step.number);
  if (step.condition) visit(*step.condition);
}

}  // namespace pumice::cuda
