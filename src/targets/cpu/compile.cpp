#include "targets/common/compile_segment.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "engine/stored_fields.h"
#include "passes/passes.h"
#include "passes/precision/precision.h"
#include "targets/common/describe_layer.h"
#include "targets/common/link_layers.h"
#include "targets/cpu/module.h"
#include "targets/cpu/rules.h"

namespace pumice::cpu {
namespace {

void lower_for_cpu(Graph& graph) {
  expand_composites(graph, [](const Graph& within, const Node& node) {
    return within.type(node.output()).computed_as() == DataType::Float32;
  });
  conv_transpose_to_conv(graph);
  // Every epilogue can run: what oneDNN has no post-ops for is a pass in place, and the kernel says so.
  fuse_epilogues(graph, [](const Graph&, const Node&) { return std::optional<Decision>(); });
  fuse_pointwise(graph);
  remove_dead_code(graph);
}

// One core with 256-bit vectors, working from the last cache.
constexpr double kProductOperationsPerMs = 85e6, kOtherOperationsPerMs = 12e6, kBytesPerMs = 30e6,
                 kLaunchMs = 1e-3;
constexpr double kInt8SpeedUp = 1.5;

Roofline modelled_roofline(int threads) {
  const double tera = threads * kProductOperationsPerMs / 1e9;
  return {threads == 1 ? "a typical core" : fmt::format("{} typical cores", threads),
          threads * kBytesPerMs / 1e6,
          0,
          {{"fp32", tera}, {"fp16", tera}, {"int8", kInt8SpeedUp * tera}}};
}

double estimated_cpu_ms(const Layer& layer, int threads) {
  const bool is_product = layer.operation == Conv::kName || layer.operation == MatMul::kName ||
                          layer.operation == Attention::kName;
  const double rate = is_product ? kProductOperationsPerMs * (layer.precision == "int8" ? kInt8SpeedUp : 1)
                                 : kOtherOperationsPerMs;
  return kLaunchMs + std::max(layer.operations / rate, layer.bytes / kBytesPerMs) / threads;
}

/// oneDNN computes whole vectors of a product's output channels. Narrow groups are merged instead.
double vector_padding(const Layer& layer) {
  constexpr std::int64_t kLanes = 8;
  if (layer.output_channels == 0 || (layer.window && layer.window->groups > 1) ||
      layer.kernel.find("oneDNN") == std::string::npos)
    return 1;
  return static_cast<double>(round_up(layer.output_channels, kLanes)) /
         static_cast<double>(layer.output_channels);
}

Layer cpu_layer(const Graph& graph, const StepReport& step, int threads) {
  Layer layer = describe_layer(graph, graph.node(step.node));
  layer.device = Device::Cpu;
  layer.kernel = step.kernel;
  if (!step.precision.empty()) layer.precision = step.precision;
  if (layer.precision == "tf32") layer.precision = "fp32";
  layer.padded_operations = layer.operations * vector_padding(layer);
  layer.time_ms = estimated_cpu_ms(layer, threads);
  layer.decisions.insert(layer.decisions.end(), step.decisions.begin(), step.decisions.end());
  if (layer.sparsity && layer.sparsity->pattern)
    layer.decisions.push_back(kSparseRule.declined(
        "the weights are 2:4, but a CPU has no sparse tensor cores",
        "build in FP16 for a GPU of sm_80 or later, such as with --target sm_87 --precision fp16"));
  return layer;
}

std::optional<Decision> narrow_float_decision(Precision precision) {
  if (precision == Precision::Tf32)
    return kNarrowFloatRule.declined("a CPU has no TF32, so the model runs in FP32");
  if (precision == Precision::Fp32 || precision == Precision::Int8) return std::nullopt;
  return kNarrowFloatRule.applied(
      fmt::format("tensors are rounded to {} as on a GPU, but the sums are FP32, so it is no faster",
                  precision == Precision::Fp16   ? "FP16"
                  : precision == Precision::Bf16 ? "BF16"
                                                 : "FP8"));
}

}  // namespace

Segment compile(Graph graph, const BuildOptions& options) {
  lower_for_cpu(graph);
  assign_precision(graph, options, Device::Cpu);
  Segment segment{.device = Device::Cpu, .target = "cpu", .decisions = graph.decisions};
  segment.program = to_record(StoredProgram{std::move(graph), options.threads, options.check_bounds});

  // The layers are those of the program as it will be loaded.
  const auto program = from_record<StoredProgram>(segment.program);
  const ProgramReport report = loaded_module().report(program);
  for (const StepReport& step : report.steps)
    segment.layers.push_back(cpu_layer(program.graph, step, report.threads));
  link_layers(program.graph, segment.layers);
  segment.roofline = modelled_roofline(report.threads);
  segment.decisions.insert(segment.decisions.end(), report.decisions.begin(), report.decisions.end());
  if (const std::optional<Decision> decision = narrow_float_decision(options.precision))
    segment.decisions.push_back(*decision);
  segment.arena_bytes = report.arena_bytes;
  segment.live_bytes = report.live_bytes;
  return segment;
}

}  // namespace pumice::cpu
