// 2:4 weights on a Jetson's DLA.
#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "targets/dla/jetson/subgraph.h"

namespace pumice::dla {
namespace {

const Rule kSparseLayerRule("sparse-dla-layer",
                            "Of the DLAs only Orin's has 2:4 sparsity, and only for convolutions.");
const Rule kSparsePrecisionRule("sparse-dla-precision", "Orin's DLA has 2:4 sparsity only in INT8.");
const Rule kSparseChannelsRule("sparse-dla-channels",
                               "Orin's DLA has 2:4 sparsity only for more than 64 input channels.");
const Rule kSparseGainRule(
    "sparse-dla-gain",
    "2:4 weights halve the arithmetic of Orin's DLA, so a layer that is bound by memory "
    "gains nothing from them.");

constexpr std::int64_t kMostDenseChannels = 64;

std::vector<Decision> failed_conditions(const Node& node, const Layer& layer, const Profile& profile) {
  if (!profile.jetson->has_sparsity)
    return {kSparseLayerRule.declined(fmt::format("{} has no sparse arithmetic", profile.title()))};
  std::vector<Decision> failed;
  if (!node.as<Conv>())
    failed.push_back(kSparseLayerRule.declined("it is a matrix product, and only convolutions run sparse",
                                               "make it a 1x1 Conv, as `pumice dla-prepare` does"));
  if (layer.precision != "int8")
    failed.push_back(
        kSparsePrecisionRule.declined("it runs in FP16, and only INT8 runs sparse",
                                      "build with --precision int8 and a --calib that covers it"));
  if (layer.input_channels <= kMostDenseChannels)
    failed.push_back(kSparseChannelsRule.declined(
        fmt::format("each filter reads {} input channels, and only more than {} run sparse",
                    layer.input_channels, kMostDenseChannels)));
  return failed;
}

/// Two further conditions are spoken of, but not confirmed, so they decide nothing.
std::string doubts_text(const Layer& layer, const LayerCost& cost) {
  constexpr double kMostWeightBytes = 256 << 10;
  std::vector<std::string> doubts;
  if (cost.weight_bytes > kMostWeightBytes) doubts.emplace_back("at most 256K weights");
  if (const auto rest = static_cast<std::uint64_t>(layer.output_channels % 64);
      rest != 0 && !std::has_single_bit(rest))
    doubts.emplace_back("output channels that leave 0 or a power of 2 when divided by 64");
  return doubts.empty() ? "" : "; some releases may also need " + join(doubts, " and ") + " (unconfirmed)";
}

}  // namespace

void decide_sparsity(const Node& node, const LayerCost& cost, const Job& job, Layer& layer) {
  if (!layer.sparsity) return;
  const std::vector<Decision> failed = failed_conditions(node, layer, job.profile);
  layer.sparsity->permitted = failed.empty();
  if (!layer.sparsity->pattern) return;
  layer.decisions.insert(layer.decisions.end(), failed.begin(), failed.end());
  if (!failed.empty()) return;
  if (job.options.sparsity == Sparsity::Off)
    return layer.decisions.push_back(
        kSparseGainRule.declined("every condition holds, but sparsity is off",
                                 "build with --sparsity auto, or trtexec's --sparsity=enable"));

  const double rest_ms = std::max(cost.memory_ms, cost.element_ms);
  const std::string times = fmt::format(
      "its dense arithmetic takes {:.3g} us, and {} takes {:.3g} us (estimated)", 1000 * cost.array_ms,
      cost.memory_ms >= cost.element_ms ? "moving " + bytes_text(cost.dram_bytes) : "writing its results",
      1000 * rest_ms);
  const bool gains = cost.array_ms > rest_ms;
  layer.sparsity->used = gains || job.options.sparsity == Sparsity::Always;
  const std::string why = fmt::format("every condition holds, {} it is bound by {}: {}",
                                      gains ? "and" : "but", gains ? "arithmetic" : "memory", times);
  layer.decisions.push_back(layer.sparsity->used ? kSparseGainRule.applied(why + doubts_text(layer, cost))
                                                 : kSparseGainRule.declined(why));
}

}  // namespace pumice::dla
