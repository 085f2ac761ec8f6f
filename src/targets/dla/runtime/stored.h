// The program of a DLA segment, as an engine stores it.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "targets/nvdla/runtime/runner.h"

namespace pumice::dla {

/// A tensor that a step reads or writes.
struct StepTensor {
  /// The segment's inputs fill the first slots, and each step's results the next.
  int slot = 0;
  std::string name;
  /// As the step takes or gives it.
  Type type;
  /// How a Jetson's DLA would hold it, where `type` is wider. The values are rounded to that.
  std::optional<Type> held_as;

  void fields(auto&& visit) {
    visit("slot", slot);
    visit("name", name);
    visit("type", type);
    visit("held_as", held_as);
  }
};

/// A loadable for the simulator or, where there is none, a graph for the reference. An open NVDLA's segment
/// is one step, and a Jetson's has one for each layer.
struct Step {
  std::vector<StepTensor> inputs, outputs;
  std::optional<nvdla::Executable> executable;
  std::optional<Graph> graph;

  void fields(auto&& visit) {
    visit("inputs", inputs);
    visit("outputs", outputs);
    visit("executable", executable);
    visit("graph", graph);
  }
};

struct StoredSteps {
  int input_count = 0;
  std::vector<Step> steps;
  /// The slot of each of the segment's outputs.
  std::vector<int> results;
  int threads = 0;

  void fields(auto&& visit) {
    visit("input_count", input_count);
    visit("steps", steps);
    visit("results", results);
    visit("threads", threads);
  }
};

/// The reference is part of the compiler's library, which offers it to the runtime as it is loaded.
using ReferenceRunner = std::vector<Tensor> (*)(const Graph& graph, std::span<const Tensor> inputs);
ReferenceRunner& reference_runner();

}  // namespace pumice::dla
