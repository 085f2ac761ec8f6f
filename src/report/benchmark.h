// The times of an engine, and their reports.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/numbers.h"
#include "pumice/engine.h"

namespace pumice::report {

struct Statistics {
  double min = 0, median = 0, mean = 0, p99 = 0, max = 0;
};

/// There must be a sample. A percentile is the nearest rank.
Statistics statistics_of(std::vector<double> samples);
double percentile_of(std::vector<double> samples, double percent);

struct Benchmark {
  std::vector<Ints> input_shapes;
  /// With the data on the device.
  std::vector<double> compute_ms;
  /// From tensors on the host to tensors on the host.
  std::vector<double> latency_ms;
  /// For a GPU: the same from pinned inputs, and the runs a second of a Pipeline that is fed with those.
  std::vector<double> pinned_latency_ms;
  std::optional<double> pipelined_qps;
  /// With their measured times, if those were asked for.
  std::vector<Layer> layers;
  /// For a DLA: how long this machine took over one run. The other times are then estimates for the target.
  std::optional<double> simulation_ms;

  double throughput_qps() const { return 1000 / statistics_of(compute_ms).mean; }
};

std::string benchmark_text(const Engine& engine, const Benchmark& benchmark);
std::string benchmark_json(const Engine& engine, const Benchmark& benchmark);

}  // namespace pumice::report
