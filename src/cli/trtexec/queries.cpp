#include "cli/trtexec/queries.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <limits>
#include <thread>

#include "base/errors.h"
#include "base/stopwatch.h"
#include "cli/trtexec/log.h"
#include "frontend/benchmark.h"
#include "report/summary.h"
#include "runtime/engine_state.h"
#include "runtime/inputs.h"

namespace pumice::trtexec {
namespace {

constexpr int kEnqueueSamples = 10, kMostStreams = 256;

struct Schedule {
  explicit Schedule(const Arguments& arguments)
      : warmup_ms(arguments.number("warmUp", 200)),
        duration_ms(1000 * arguments.number("duration", 3, -1)),
        sleep_ms(arguments.number("sleepTime", 0)),
        idle_ms(arguments.number("idleTime", 0)),
        iterations(static_cast<std::size_t>(arguments.number("iterations", 10))),
        streams(
            static_cast<std::size_t>(arguments.number("infStreams", arguments.number("streams", 1, 1), 1))),
        copies(!arguments.has("noDataTransfers")) {}

  double warmup_ms, duration_ms, sleep_ms, idle_ms;
  std::size_t iterations, streams;
  bool copies;
};

void sleep_ms(double ms) { std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(ms)); }

/// The host's time in the launch call. A timed run waits for the device, so this is sampled apart.
std::vector<double> sample_enqueues(Execution& execution, std::size_t count) {
  std::vector<double> times(count);
  for (double& ms : times) {
    const Stopwatch watch;
    execution.run();
    ms = watch.ms();
    execution.outputs();
  }
  return times;
}

Trace time_stream(const Engine& engine, const std::vector<Tensor>& inputs, const Schedule& schedule) {
  const Ints symbol_values = bind_inputs(engine.state().plan(), inputs);
  const std::unique_ptr<Execution> execution = engine.state().programs().front()->create_execution();
  execution->set_inputs(inputs, symbol_values);
  sample_enqueues(*execution, 1);
  const std::vector<double> enqueues =
      sample_enqueues(*execution, std::clamp<std::size_t>(schedule.iterations, 1, kEnqueueSamples));
  sleep_ms(schedule.sleep_ms);

  Trace trace;
  const Stopwatch watch;
  const bool is_endless = schedule.duration_ms < 0;
  while (is_endless || trace.queries.size() < std::max<std::size_t>(schedule.iterations, 1) ||
         watch.ms() < schedule.warmup_ms + schedule.duration_ms) {
    Query query{.start = watch.ms(), .enqueue = enqueues[trace.queries.size() % enqueues.size()]};
    if (schedule.copies) {
      execution->set_inputs(inputs, symbol_values);
      query.compute = execution->run_and_wait();
      query.h2d = std::max(0.0, watch.ms() - query.start - query.compute);
      execution->outputs();
      query.d2h = std::max(0.0, watch.ms() - query.start - query.h2d - query.compute);
    } else {
      query.compute = execution->run_and_wait();
    }
    if (query.start < schedule.warmup_ms) {
      ++trace.warmup_queries;
    } else if (!is_endless) {
      trace.queries.push_back(query);
    }
    sleep_ms(schedule.idle_ms);
  }
  return trace;
}

template <class Figure>
std::vector<double> figures_of(std::span<const Query> queries, Figure figure) {
  std::vector<double> values;
  for (const Query& query : queries) values.push_back(std::invoke(figure, query));
  return values;
}

void log_distribution(std::string_view name, const std::vector<double>& values,
                      const std::vector<double>& percentiles, std::string_view label) {
  const report::Statistics times = report::statistics_of(values);
  std::string line = fmt::format("{}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", name,
                                 times.min, times.max, times.mean, times.median);
  for (const double percent : percentiles)
    line += fmt::format(", percentile({:g}%) = {:g} ms", percent, report::percentile_of(values, percent));
  info(line.append(label));
}

}  // namespace

void check_timing_flags(const Arguments& arguments) {
  if (const std::size_t streams = Schedule(arguments).streams; streams > kMostStreams)
    bad_input("usage", fmt::format("{} streams are too many", streams),
              fmt::format("ask for at most {}", kMostStreams));
  for (const double percent : arguments.numbers("percentile", {}))
    if (percent > 100)
      bad_input("usage", fmt::format("--percentile cannot be {:g}", percent), "give numbers from 0 to 100");
}

Trace time_queries(const Engine& engine, const std::vector<Tensor>& inputs, const Arguments& arguments) {
  ensure(engine.state().programs().size() == 1, "pumice-trtexec times engines of one segment");
  const Schedule schedule(arguments);
  std::vector<std::future<Trace>> streams(schedule.streams);
  // trtexec's own buffers are pinned too.
  const std::vector<Tensor> pinned = in_input_buffers(engine, inputs);
  for (auto& stream : streams)
    stream = std::async(std::launch::async, [&] { return time_stream(engine, pinned, schedule); });
  Trace all;
  for (auto& stream : streams) {
    const Trace trace = stream.get();
    all.warmup_queries += trace.warmup_queries;
    all.queries.insert(all.queries.end(), trace.queries.begin(), trace.queries.end());
  }
  std::sort(all.queries.begin(), all.queries.end(),
            [](const Query& a, const Query& b) { return a.start < b.start; });
  return all;
}

Trace estimate_queries(const Engine& engine, const Arguments& arguments) {
  constexpr double kMostQueries = 10'000;
  warn(
      fmt::format("The engine was simulated once, for its outputs. Every time below is an estimate for {}, "
                  "and none was measured.",
                  engine.target()));
  const double ms = report::total_ms(engine.layers());
  Trace trace{.is_estimated = true};
  trace.queries.resize(
      static_cast<std::size_t>(std::clamp(arguments.number("iterations", 10), 1.0, kMostQueries)));
  for (std::size_t i = 0; i < trace.queries.size(); ++i)
    trace.queries[i] = {.start = static_cast<double>(i) * ms, .compute = ms};
  return trace;
}

void log_performance(const Trace& trace, const Arguments& arguments) {
  const std::string_view label = trace.is_estimated ? " (estimated)" : "";
  const std::span<const Query> queries = trace.queries;
  const auto mean = [](std::span<const Query> some, auto figure) {
    return report::statistics_of(figures_of(some, figure)).mean;
  };
  const std::vector<double> ends =
      figures_of(queries, [](const Query& query) { return query.start + query.latency(); });
  const double wall_s = (*std::max_element(ends.begin(), ends.end()) - queries.front().start) / 1000;
  const auto count = static_cast<double>(queries.size());
  info(fmt::format("Warmup completed {} queries over {:g} ms", trace.warmup_queries,
                   trace.is_estimated ? 0 : arguments.number("warmUp", 200)));
  info(fmt::format("Timing trace has {} queries over {:g} s{}", queries.size(), wall_s, label));

  // A fast engine would fill the log, so only the first and last averages are shown.
  constexpr std::size_t kAveragesAtEachEnd = 10;
  const auto group = static_cast<std::size_t>(arguments.number("avgRuns", 10, 1));
  const std::size_t groups = queries.size() / group;
  info(fmt::format("\n=== Trace details ===\nTrace averages of {} runs:", group));
  for (std::size_t i = 0; i < groups; ++i) {
    if (i >= kAveragesAtEachEnd && i + kAveragesAtEachEnd < groups) {
      if (i == kAveragesAtEachEnd)
        info(fmt::format("... Omitting {} lines", groups - 2 * kAveragesAtEachEnd));
      continue;
    }
    const auto some = queries.subspan(i * group, group);
    info(fmt::format("Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms (enqueue {:g} ms){}",
                     group, mean(some, &Query::compute), mean(some, &Query::latency),
                     mean(some, &Query::enqueue), label));
  }

  const std::vector<double> percentiles = arguments.numbers("percentile", {90, 95, 99});
  info(fmt::format("\n=== Performance summary ===\nThroughput: {:g} qps{}", count / wall_s, label));
  log_distribution("Latency", figures_of(queries, &Query::latency), percentiles, label);
  log_distribution("Enqueue Time", figures_of(queries, &Query::enqueue), percentiles, label);
  log_distribution("H2D Latency", figures_of(queries, &Query::h2d), percentiles, label);
  log_distribution("GPU Compute Time", figures_of(queries, &Query::compute), percentiles, label);
  log_distribution("D2H Latency", figures_of(queries, &Query::d2h), percentiles, label);
  info(fmt::format("Total Host Walltime: {:g} s{}", wall_s, label));
  info(fmt::format("Total GPU Compute Time: {:g} s{}", count * mean(queries, &Query::compute) / 1000, label));
}

}  // namespace pumice::trtexec
