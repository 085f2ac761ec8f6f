#include "report/benchmark.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"
#include "pumice/pipeline.h"
#include "report/summary.h"
#include "report/table.h"

namespace pumice::report {
namespace {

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
