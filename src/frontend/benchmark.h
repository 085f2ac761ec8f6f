// Timing an engine.
#pragma once

#include "report/benchmark.h"

namespace pumice {

struct BenchmarkOptions {
  /// Runs to time. 0 is as many as fit in `duration_s`, and at least ten.
  int iterations = 0;
  double duration_s = 1;
  /// Untimed runs go on for this long first, so that clocks and caches settle.
  double warmup_ms = 200;
  bool layers = false;
};

/// At the shapes that the engine is tuned for.
std::vector<Tensor> seeded_inputs(const Engine& engine);

/// The same elements in input_buffers().
std::vector<Tensor> in_input_buffers(const Engine& engine, const std::vector<Tensor>& inputs);

report::Benchmark run_benchmark(const Engine& engine, const std::vector<Tensor>& inputs,
                                const BenchmarkOptions& options);

}  // namespace pumice
