// What the CPU target's tests share.
#pragma once

#include <algorithm>

#include "plan/compile.h"
#include "reference/interpreter.h"
#include "runtime/engine_state.h"
#include "support/graph_builder.h"
#include "support/tensors.h"

namespace pumice::test {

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
