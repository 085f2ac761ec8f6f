#include "report/benchmark.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "base/errors.h"
#include "base/interruption.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "pumice/pipeline.h"
#include "report/summary.h"
#include "report/table.h"

namespace pumice::report {
namespace {

constexpr int kFewestTimedRuns = 10, kMostTimedRuns = 100'000, kMostLayerRuns = 100;

int runs_that_fit(double ms, double ms_each, int fewest) {
  return static_cast<int>(std::clamp<double>(ms / std::max(ms_each, 1e-4), fewest, kMostTimedRuns));
}

/// Gives the time of one run.
double warm_up(Context& context, double warmup_ms) {
  const Stopwatch watch;
  double ms_each = context.time_runs(1).front();
  while (watch.ms() < warmup_ms)
    ms_each = statistics_of(context.time_runs(runs_that_fit(warmup_ms / 8, ms_each, 1))).median;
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
  const double ms = total_ms(engine.layers());
  Benchmark benchmark{.compute_ms = {ms}, .latency_ms = {ms}, .simulation_ms = watch.ms()};
  for (const Tensor& input : inputs) benchmark.input_shapes.push_back(input.shape());
  if (with_layers) benchmark.layers = engine.layers();
  return benchmark;
}

std::vector<std::string> statistics_row(std::string name, const std::vector<double>& samples) {
  const Statistics times = statistics_of(samples);
  std::vector<std::string> row{std::move(name)};
  for (const double ms : {times.min, times.median, times.mean, times.p99, times.max})
    row.push_back(fmt::format("{:.4f}", ms));
  row.push_back(std::to_string(samples.size()));
  return row;
}

std::string layer_times_text(const std::vector<Layer>& layers) {
  const double total = total_ms(layers);
  std::vector<std::vector<std::string>> rows;
  for (const Layer& layer : layers) {
    const double ms = std::max(layer.time_ms, 1e-9);
    rows.push_back({std::to_string(rows.size()), fmt::format("{:.1f}", layer.time_ms * 1000),
                    fmt::format("{:.1f}%", 100 * ms / std::max(total, ms)),
                    fmt::format("{:.2f}", layer.operations / ms / 1e9),
                    fmt::format("{:.0f}", layer.bytes / ms / 1e6), layer_label(layer), layer.kernel});
  }
  rows.push_back({"", fmt::format("{:.1f}", total * 1000), "", "", "",
                  time_source(layers) == "measured" ? "in all, timed one by one" : "in all, estimated"});
  return table_text({{"#", Align::Right},
                     {"us", Align::Right},
                     {"share", Align::Right},
                     {"Top/s", Align::Right},
                     {"GB/s", Align::Right},
                     {"layer"},
                     {"kernel"}},
                    rows);
}

}  // namespace

double percentile_of(std::vector<double> samples, double percent) {
  ensure(!samples.empty(), "statistics need a sample");
  const auto rank = static_cast<std::int64_t>(std::ceil(percent * static_cast<double>(samples.size()) / 100));
  const auto nth = samples.begin() + std::clamp<std::int64_t>(rank - 1, 0, std::ssize(samples) - 1);
  std::nth_element(samples.begin(), nth, samples.end());
  return *nth;
}

Statistics statistics_of(std::vector<double> samples) {
  const double p99 = percentile_of(samples, 99);
  std::sort(samples.begin(), samples.end());
  const std::size_t count = samples.size();
  return {.min = samples.front(),
          .median = median_of(samples),
          .mean = std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(count),
          .p99 = p99,
          .max = samples.back()};
}

std::vector<Tensor> seeded_inputs(const Engine& engine) {
  std::vector<Tensor> inputs;
  for (const TensorInfo& input : engine.inputs())
    inputs.push_back(seeded_input(input.type, input.shape, inputs.size()));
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

std::string benchmark_text(const Engine& engine, const Benchmark& benchmark) {
  std::string text = benchmark.layers.empty() ? "" : layer_times_text(benchmark.layers) + '\n';
  text += engine_headline(engine);
  for (std::size_t i = 0; i < engine.inputs().size(); ++i)
    text += fmt::format(", {} {}", printable(engine.inputs()[i].name), shape_text(benchmark.input_shapes[i]));
  if (benchmark.simulation_ms) {
    return text + fmt::format(
                      "\nestimated, not measured: {} a run at the optimum shapes, or {:.1f} runs/s\n"
                      "simulating one run took {} here, which says nothing of the target\n",
                      time_text(benchmark.compute_ms.front()), benchmark.throughput_qps(),
                      time_text(*benchmark.simulation_ms));
  }
  std::vector<Column> columns{{"ms"}};
  for (const char* heading : {"min", "median", "mean", "p99", "max", "runs"})
    columns.push_back({heading, Align::Right});
  std::vector rows{statistics_row("compute (data on the device)", benchmark.compute_ms),
                   statistics_row("latency (with the copies)", benchmark.latency_ms)};
  if (!benchmark.pinned_latency_ms.empty())
    rows.push_back(statistics_row("latency (from pinned inputs)", benchmark.pinned_latency_ms));
  text += '\n' + table_text(columns, rows) +
          fmt::format("throughput: {:.1f} runs/s\n", benchmark.throughput_qps());
  if (benchmark.pipelined_qps)
    text += fmt::format("with the copies, from pinned inputs and {} in flight: {:.1f} runs/s\n",
                        Pipeline::kDefaultDepth, *benchmark.pipelined_qps);
  return text;
}

}  // namespace pumice::report
