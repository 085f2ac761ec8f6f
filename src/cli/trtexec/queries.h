// Timed runs, as trtexec counts them.
#pragma once

#include <vector>

#include "cli/trtexec/arguments.h"
#include "pumice/engine.h"

namespace pumice::trtexec {

/// In milliseconds. The copy to the device also bears what it costs to start and await the run.
struct Query {
  double start = 0, h2d = 0, compute = 0, d2h = 0, enqueue = 0;

  double latency() const { return h2d + compute + d2h; }
};

struct Trace {
  std::size_t warmup_queries = 0;
  /// Of all streams, by their starts.
  std::vector<Query> queries;
  bool is_estimated = false;
};

/// Refuses bad flags for timing before the build, which may be long.
void check_timing_flags(const Arguments& arguments);

Trace time_queries(const Engine& engine, const std::vector<Tensor>& inputs, const Arguments& arguments);
/// For a DLA, which is not here to be timed: --iterations queries that each take the estimated time.
Trace estimate_queries(const Engine& engine, const Arguments& arguments);

void log_performance(const Trace& trace, const Arguments& arguments);

}  // namespace pumice::trtexec
