#include "targets/dla/profiles/decisions.h"

namespace pumice::dla {

const Rule kPlacementRule("dla-placement",
                          "--device dla puts every supported layer on the DLA, even where the GPU would be "
                          "faster, since a DLA frees the GPU and saves power.");
const Rule kSimulationRule("dla-simulation",
                           "A DLA's layers run on the simulator, and the rest on this machine's GPU or CPU. "
                           "Times are estimates for the target, never the simulator's own.");
const Rule kKnownFaultRule("dla-known-fault",
                           "Some shapes that pass every documented limit have been reported to give wrong "
                           "results, or not to load, under TensorRT on a Jetson's DLA.");
const Rule kUntestedWidthRule(
    "dla-untested-width",
    "On Xavier, some depthwise convolutions of more than 64 channels come out wrong. "
    "Only 128, 256 and 512 have been reported to be right.");
const Rule kHalfRangeRule("dla-fp16-range",
                          "A DLA has no FP32, so a tensor that a GPU would keep wide may overflow there.");

bool is_warning(const Decision& decision) {
  return decision.rule == kKnownFaultRule.id() || decision.rule == kUntestedWidthRule.id() ||
         decision.rule == kHalfRangeRule.id();
}

bool is_fallback_cause(const Decision& decision) {
  return !decision.applied && (decision.rule.starts_with("dla-") || decision.rule.starts_with("nvdla-"));
}

}  // namespace pumice::dla
