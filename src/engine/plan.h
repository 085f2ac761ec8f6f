// What an engine holds.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/record.h"
#include "ir/type.h"
#include "pumice/layer.h"

namespace pumice {

/// An input or an output.
struct Port {
  std::string name;
  Type type;

  void fields(auto&& visit) {
    visit("name", name);
    visit("type", type);
  }
};

/// The most that a device can do, for saying what bounds a layer. A figure that is not known is 0.
struct Roofline {
  /// "H100".
  std::string device;
  double memory_gb_per_s = 0;
  /// What any kernel costs.
  double launch_us = 0;
  /// Dense tera-operations a second, by Layer::precision. A multiply-add is two.
  std::map<std::string, double> tera_operations;

  void fields(auto&& visit) {
    visit("device", device);
    visit("memory_gb_per_s", memory_gb_per_s);
    visit("launch_us", launch_us);
    visit("tera_operations", tera_operations);
  }
};

/// Consecutive layers on one device.
struct Segment {
  Device device = Device::Cpu;
  /// "sm_90", "cpu".
  std::string target;
  /// In the device's own form: see runtime/program.h.
  Record program;
  std::vector<Layer> layers;
  /// About the segment as a whole, and about nodes that cost no layer.
  std::vector<Decision> decisions;
  /// The activations' memory at the largest shapes, and the most of them that are live at once.
  std::int64_t arena_bytes = 0, live_bytes = 0;
  Roofline roofline;
  /// Its inputs, by slot: see Plan::segments.
  std::vector<int> reads;
  /// The carried outputs that lie in their inputs' memory. A run leaves the rest of those inputs as it is.
  std::vector<int> updated_in_place;

  void fields(auto&& visit) {
    visit("device", device);
    visit("target", target);
    visit("program", program);
    visit("layers", layers);
    visit("decisions", decisions);
    visit("arena_bytes", arena_bytes);
    visit("live_bytes", live_bytes);
    visit("roofline", roofline);
    visit("reads", reads);
    visit("updated_in_place", updated_in_place);
  }
};

/// Two sizes that a node needs to be equal, though they are not for every shape in the engine's range.
struct ShapeCondition {
  Dim a, b;
  std::string node;
  /// Instead, `a` is a padded input's size, and must be at least the window's, `b`.
  bool is_window = false;

  void fields(auto&& visit) {
    visit("a", a);
    visit("b", b);
    visit("node", node);
    visit("is_window", is_window);
  }
};

struct Plan {
  std::vector<Symbol> symbols;
  std::vector<Port> inputs, outputs;
  /// They run in order. The plan's inputs fill the first slots, and each segment's outputs the next. Where
  /// `results` is empty, each segment instead takes the outputs of the one before.
  std::vector<Segment> segments;
  /// Inputs whose shapes break one are refused.
  std::vector<ShapeCondition> conditions;
  /// The slot of each output.
  std::vector<int> results;
  /// What a plan of several segments was built for. Auto leaves it to the first segment.
  Device device = Device::Auto;
  std::string target;

  void fields(auto&& visit) {
    visit("symbols", symbols);
    visit("inputs", inputs);
    visit("outputs", outputs);
    visit("segments", segments);
    visit("conditions", conditions);
    visit("results", results);
    visit("device", device);
    visit("target", target);
  }
};

}  // namespace pumice
