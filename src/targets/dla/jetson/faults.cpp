// Shapes that pass the documented limits, yet have been reported to fail under TensorRT.
#include <fmt/core.h>

#include "targets/dla/jetson/limits.h"
#include "targets/dla/jetson/subgraph.h"
#include "targets/dla/profiles/decisions.h"

namespace pumice::dla {
namespace {

/// The depthwise layer that did not load on Xavier, and the dense one that Orin refused as too large.
constexpr BufferNeed kTooWideDepthwise{1024, 32, 3, 3}, kTooLargeDense{512, 160, 3, 3};

bool is_as_large(const BufferNeed& need, const BufferNeed& reported) {
  return need.channels >= reported.channels && need.width >= reported.width && need.rows() >= reported.rows();
}

std::optional<Decision> depthwise_fault(const BufferNeed& need) {
  if (is_good_depthwise_width(need.channels)) return std::nullopt;
  const std::string fix =
      "`pumice dla-prepare` pads or splits it to widths that are known to work: up to 64, 128, 256 and 512";
  if (need.channels == 68 || need.channels == 96)
    return kKnownFaultRule.declined(
        fmt::format(
            "a depthwise convolution of {} channels was reported to give {} on Xavier's DLA, with no error "
            "(TensorRT 7.1.3, 3x3 on 32x32 in FP16)",
            need.channels, need.channels == 68 ? "NaNs" : "wrong values"),
        fix);
  if (is_as_large(need, kTooWideDepthwise))
    return kKnownFaultRule.declined(
        fmt::format(
            "it passes the documented formula for the convolution buffer, yet a depthwise convolution of "
            "1024 channels was reported to fail to load on Xavier's DLA (TensorRT 7.1.3, 3x3 on 32x32 in "
            "FP16): {}",
            need.text()),
        fix);
  return kUntestedWidthRule.declined(
      fmt::format(
          "it is a depthwise convolution of {} channels; on Xavier's DLA 68, 96 and 1024 were reported to "
          "fail, and there is no report for this shape",
          need.channels),
      fix);
}

}  // namespace

std::vector<Decision> reported_faults(const Graph& graph, const Node& conv, bool is_int8,
                                      const Profile& profile) {
  const BufferNeed need = buffer_need(graph, conv, is_int8);
  const std::int64_t groups = conv.as<Conv>()->groups;
  if (profile.is_xavier() && groups == need.channels) {
    if (std::optional<Decision> fault = depthwise_fault(need)) return {std::move(*fault)};
  }
  if (profile.is_assumed && groups == need.channels) {
    std::optional<Decision> fault = depthwise_fault(need);
    if (fault && fault->rule == kKnownFaultRule.id())
      return {kKnownFaultRule.declined("no --target names the board, so Orin is assumed; but " + fault->why,
                                       "on a Xavier, give --target xavier, and " + fault->fix)};
  }
  if (profile.is_xavier() || groups != 1 || !is_as_large(need, kTooLargeDense)) return {};
  return {kKnownFaultRule.declined(
      fmt::format(
          "it passes the documented formula for the convolution buffer, yet a 3x3 convolution of 512 "
          "channels on a width of 160 was reported to be refused as too large on Orin's DLA (TensorRT "
          "8.5.2): {}",
          need.text()),
      "if the build fails on the Jetson, split the layer by its input channels")};
}

}  // namespace pumice::dla
