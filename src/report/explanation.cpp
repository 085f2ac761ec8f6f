#include "report/explanation.h"

#include <algorithm>

#include "report/dla.h"

namespace pumice::report {
namespace {

/// Operations for each byte at which a CPU core's arithmetic and its memory roughly balance.
constexpr double kTypicalCpuBalance = 8;

}  // namespace

std::string_view name_of(Bound bound) {
  switch (bound) {
    case Bound::Compute: return "compute";
    case Bound::Memory: return "memory";
    case Bound::Launch: return "launch";
  }
  return "unknown";
}

const Roofline& roofline_of(const Explanation& explanation, const Layer& layer) {
  return layer.device == explanation.engine.device() ? explanation.roofline
                                                     : roofline_of(explanation.engine, layer.device);
}

bool is_about_machine(const Finding& finding) {
  return finding.decision.rule == "device" || finding.decision.rule == "gpu-tuning";
}

LayerLimits limits_of(const Layer& layer, const Roofline& roofline) {
  LayerLimits limits{.launch_ms = roofline.launch_us / 1000};
  if (roofline.memory_gb_per_s > 0) limits.memory_ms = layer.bytes / roofline.memory_gb_per_s / 1e6;
  // Only products run on tensor cores.
  const bool is_product =
      layer.output_channels > 1 || layer.operation == "MatMul" || layer.operation == "Attention";
  const auto peak = roofline.tera_operations.find(is_product ? layer.precision : "fp32");
  if (peak != roofline.tera_operations.end() && peak->second > 0) {
    const double speed_up = layer.sparsity && layer.sparsity->used ? 2 : 1;
    limits.compute_ms = std::max(layer.operations, layer.padded_operations) / (peak->second * speed_up) / 1e9;
  }
  return limits;
}

Bound bound_of(const Layer& layer, const Roofline& roofline) {
  if (roofline.memory_gb_per_s == 0)
    return layer.operations > kTypicalCpuBalance * layer.bytes ? Bound::Compute : Bound::Memory;
  const LayerLimits limits = limits_of(layer, roofline);
  // A layer that takes many launches' time is slow for another reason, however little its work.
  const bool is_brief = layer.time_ms <= 3 * limits.launch_ms;
  if (is_brief && limits.launch_ms > std::max(limits.compute_ms, limits.memory_ms)) return Bound::Launch;
  return limits.compute_ms > limits.memory_ms ? Bound::Compute : Bound::Memory;
}

double padding_share(const Layer& layer) {
  return layer.padded_operations > layer.operations ? 1 - layer.operations / layer.padded_operations : 0;
}

}  // namespace pumice::report
