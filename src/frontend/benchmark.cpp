#include "frontend/benchmark.h"

#include <algorithm>
#include <deque>

#include "base/errors.h"
#include "base/interruption.h"
#include "base/stopwatch.h"
#include "io/seeded_input.h"
#include "pumice/pipeline.h"
#include "report/summary.h"

namespace pumice {
namespace {

using report::Benchmark;

constexpr int kFewestTimedRuns = 10, kMostTimedRuns = 100'000, kMostLayerRuns = 100;

int runs_that_fit(double ms, double ms_each, int fewest) {
  return static_cast<int>(std::clamp<double>(ms / std::max(ms_each, 1e-4), fewest, kMostTimedRuns));
}

/// Gives the time of one run.
double warm_up(Context& context, double warmup_ms) {
  const Stopwatch watch;
  double ms_each = context.time_runs(1).front();
  while (watch.ms() < warmup_ms)
    ms_each = report::statistics_of(context.time_runs(runs_that_fit(warmup_ms / 8, ms_each, 1))).median;
  return ms_each;
}

std::vector<double> time_whole_runs(Context& context, const std::vector<Tensor>& inputs, int most,
                                    double budget_ms) {
  std::vector<double> times;
  const Stopwatch all;
  while (std::ssize(times) < most && (std::ssize(times) < kFewestTimedRuns || all.ms() < budget_ms)) {
    const Stopwatch one;
    context.run(inputs);
    times.push_back(one.ms());
  }
  return times;
}

/// Nothing if the GPU has no room for the contexts.
std::optional<double> pipelined_qps(const Engine& engine, Context first, const std::vector<Tensor>& inputs,
                                    int runs) {
  std::vector<Context> contexts;
  contexts.push_back(std::move(first));
  try {
    while (std::ssize(contexts) < Pipeline::kDefaultDepth) contexts.push_back(engine.create_timing_context());
  } catch (const Error& error) {
    if (error.id() != "gpu-memory") throw;
    return std::nullopt;
  }
  Pipeline pipeline(std::move(contexts));
  const auto time_ms = [&](int count) {
    const Stopwatch watch;
    std::deque<std::future<std::vector<Tensor>>> results;
    for (int run = 0; run < count || !results.empty(); ++run) {
      if (run < count) results.push_back(pipeline.submit(inputs));
      if (run < count && std::ssize(results) <= Pipeline::kDefaultDepth) continue;
      results.front().get();
      results.pop_front();
    }
    return watch.ms();
  };
  // The first runs make each context's graph, and fill the pool of pinned memory.
  time_ms(4 * Pipeline::kDefaultDepth);
  return 1000 * runs / time_ms(runs);
}

Benchmark estimated_benchmark(const Engine& engine, const std::vector<Tensor>& inputs, bool with_layers) {
  Context context = engine.create_timing_context();
  const Stopwatch watch;
  context.run(inputs);
  const double ms = report::total_ms(engine.layers());
  Benchmark benchmark{.compute_ms = {ms}, .latency_ms = {ms}, .simulation_ms = watch.ms()};
  for (const Tensor& input : inputs) benchmark.input_shapes.push_back(input.shape());
  if (with_layers) benchmark.layers = engine.layers();
  return benchmark;
}

}  // namespace

std::vector<Tensor> seeded_inputs(const Engine& engine) {
  std::vector<Tensor> inputs;
  for (const TensorInfo& input : engine.inputs())
    inputs.push_back(io::seeded_input(input.type, input.shape, inputs.size()));
  return inputs;
}

std::vector<Tensor> in_input_buffers(const Engine& engine, const std::vector<Tensor>& inputs) {
  std::vector<Ints> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  std::vector<Tensor> buffers = input_buffers(engine, shapes);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    std::copy_n(inputs[i].bytes().data(), inputs[i].bytes().size(), buffers[i].bytes().data());
  return buffers;
}

Benchmark run_benchmark(const Engine& engine, const std::vector<Tensor>& inputs,
                        const BenchmarkOptions& options) {
  if (engine.device() == Device::Dla) return estimated_benchmark(engine, inputs, options.layers);
  Context context = engine.create_timing_context();
  context.run(inputs);
  const double ms_each = warm_up(context, options.warmup_ms), duration_ms = 1000 * options.duration_s;
  const int runs =
      options.iterations > 0 ? options.iterations : runs_that_fit(duration_ms, ms_each, kFewestTimedRuns);

  Benchmark benchmark;
  // In parts of a quarter of a second, between which it can be stopped.
  for (int left = runs, part = runs_that_fit(250, ms_each, 10); left > 0; left -= part) {
    interruption_point();
    const std::vector<double> times = context.time_runs(std::min(left, part));
    benchmark.compute_ms.insert(benchmark.compute_ms.end(), times.begin(), times.end());
  }
  for (const Tensor& input : inputs) benchmark.input_shapes.push_back(input.shape());
  if (options.layers) {
    benchmark.layers = engine.layers();
    const std::vector<double> times = context.time_layers(std::min(runs, kMostLayerRuns));
    for (std::size_t i = 0; i < times.size(); ++i) {
      benchmark.layers[i].time_ms = times[i];
      benchmark.layers[i].time_measured = true;
    }
  }
  benchmark.latency_ms = time_whole_runs(context, inputs, runs, duration_ms / 4);
  if (engine.device() != Device::Cuda) return benchmark;
  const std::vector<Tensor> pinned = in_input_buffers(engine, inputs);
  benchmark.pinned_latency_ms = time_whole_runs(context, pinned, runs, duration_ms / 8);
  benchmark.pipelined_qps = pipelined_qps(engine, std::move(context), pinned,
                                          2 * static_cast<int>(benchmark.pinned_latency_ms.size()));
  return benchmark;
}

}  // namespace pumice
