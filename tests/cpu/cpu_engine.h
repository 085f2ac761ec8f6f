// What the CPU target's tests share.
#pragma once

#include <algorithm>
#include <random>

#include "api/compile.h"
#include "reference/interpreter.h"
#include "runtime/engine_state.h"
#include "support/graph_builder.h"
#include "support/tensors.h"

namespace pumice::test {

class SeededChoices {
 public:
  explicit SeededChoices(int seed) : random_(seed) {}
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(random_() % (high - low + 1));
  }
  std::int64_t one_of(const Ints& values) { return values[between(0, std::ssize(values) - 1)]; }

 private:
  std::mt19937 random_;
};

inline Engine cpu_engine(const Graph& graph, BuildOptions options = {.threads = 1}) {
  options.device = Device::Cpu;
  return make_engine(compile(graph, options));
}

/// Null if the layer has no decision under that rule.
inline const Decision* decision_in(const Layer& layer, std::string_view rule) {
  const auto found = std::find_if(layer.decisions.begin(), layer.decisions.end(),
                                  [&](const Decision& d) { return d.rule == rule; });
  return found != layer.decisions.end() ? &*found : nullptr;
}

inline testing::AssertionResult agrees_with_reference(const Graph& graph, const Engine& engine,
                                                      Tolerance tolerance = {3e-6, 2e-5}) {
  const std::vector<Tensor> inputs = random_inputs(graph);
  return all_close(engine.create_context().run(inputs), reference::run(graph, inputs), tolerance)
         << "\n"
         << graph.text();
}

}  // namespace pumice::test
