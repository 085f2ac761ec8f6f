// Every JSON report. Their keys are a contract: add to them, and never rename one.
#include <nlohmann/json.hpp>

#include "report/benchmark.h"

namespace pumice::report {
namespace {

using Json = nlohmann::ordered_json;

/// A name that is not UTF-8 has its bad bytes replaced.
std::string json_text(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

Json statistics_json(const std::vector<double>& samples) {
  const Statistics times = statistics_of(samples);
  return {{"min", times.min}, {"median", times.median}, {"mean", times.mean},
          {"p99", times.p99}, {"max", times.max},       {"runs", samples.size()}};
}

Json engine_json(const Engine& engine) {
  return {{"device", name_of(engine.device())},
          {"target", engine.target()},
          {"precision", name_of(engine.build_options().precision)},
          {"arena_bytes", engine.arena_bytes()},
          {"live_bytes", engine.live_bytes()}};
}

Json layer_json(const Layer& layer) {
  const LayerSparsity sparsity = layer.sparsity.value_or(LayerSparsity{});
  return {{"name", layer.name},
          {"nodes", layer.nodes},
          {"operation", layer.operation},
          {"device", name_of(layer.device)},
          {"precision", layer.precision},
          {"kernel", layer.kernel},
          {"time_ms", layer.time_ms},
          {"time_source", layer.time_measured ? "measured" : "estimated"},
          {"operations", layer.operations},
          {"bytes", layer.bytes},
          {"sparsity",
           {{"pattern", sparsity.pattern}, {"permitted", sparsity.permitted}, {"used", sparsity.used}}}};
}

}  // namespace

std::string benchmark_json(const Engine& engine, const Benchmark& benchmark) {
  Json json = engine_json(engine);
  json["inputs"] = Json::object();
  for (std::size_t i = 0; i < engine.inputs().size(); ++i)
    json["inputs"][engine.inputs()[i].name] = benchmark.input_shapes[i];
  json["throughput_qps"] = benchmark.throughput_qps();
  json["compute_ms"] = statistics_json(benchmark.compute_ms);
  json["latency_ms"] = statistics_json(benchmark.latency_ms);
  for (const Layer& layer : benchmark.layers) json["layers"].push_back(layer_json(layer));
  return json_text(json);
}

}  // namespace pumice::report
