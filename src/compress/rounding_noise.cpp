#include "compress/rounding_noise.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/reversed.h"
#include "base/text.h"
#include "compress/rewrite/fixed_weights.h"
#include "passes/passes.h"
#include "passes/rewriting.h"
#include "reference/elements.h"
#include "targets/nvdla/loadable/hardware.h"

namespace pumice {
namespace {

const Rule kRoundingNoise(
    "calibration-noise",
    "A tensor gets no scale if rounding it to INT8 would add more than 5% of noise to the "
    "output of a layer that reads it, unless the target has only INT8.");
const Rule kFixedWeights(
    "calibration-fixed-weights",
    "A layer whose weights follow a formula, as a detector's bins do, gets no scale for "
    "its data unless its codes hold those weights exactly, or the target has only INT8.");

/// Layers of ResNets typically have 1 to 2%.
constexpr double kMostNoiseShare = 0.05;
/// With fewer values in a channel, its variance says little.
constexpr double kFewestChannelValues = 64;

int channel_axis_of(const Graph& graph, const Node& node, ValueId value) {
  return node.as<Conv>() ? 1 : graph.type(value).rank() - 1;
}

/// For each input channel, the sum of the squares of the weights that multiply it.
std::vector<double> channel_gains(const Graph& graph, const Node& node) {
  const Tensor weights = decoded_constant(graph, node.inputs[1]);
  const std::span<const float> values = weights.elements<float>();
  const reference::AxisSplit split(weights.shape(), node.as<Conv>() ? 1 : weights.rank() - 2);
  const std::int64_t groups = node.as<Conv>() ? node.as<Conv>()->groups : 1;
  std::vector<double> gains(groups * split.length);
  for (std::int64_t run = 0; run < split.outer * split.length; ++run) {
    const std::int64_t group = run / split.length / (split.outer / groups);
    for (const double weight : values.subspan(run * split.inner, split.inner))
      gains[group * split.length + run % split.length] += weight * weight;
  }
  return gains;
}

/// Erases the named scales, and those from which a build would derive them again.
void erase_with_sources(const Graph& model, const std::set<std::string>& names, TensorNumbers& scales) {
  std::set<ValueId> erased;
  for (int index = 0; index < model.value_count(); ++index)
    if (names.contains(model.value(ValueId{index}).name)) erased.insert(ValueId{index});
  const std::vector<NodeId> order = model.order();
  for (const NodeId id : reversed(order)) {
    const Node& node = model.node(id);
    if (node.outputs.size() == 1 && erased.contains(node.output()) &&
        (is_conversion(model, node) || !selected_inputs(model, node).empty()))
      erased.insert(is_conversion(model, node) ? node.inputs[0] : selected_inputs(model, node)[0]);
  }
  for (const NodeId id : order) {
    const Node& node = model.node(id);
    if ((node.as<Reshape>() || node.as<Transpose>() || is_conversion(model, node)) &&
        erased.contains(node.inputs[0]))
      erased.insert(node.output());
  }
  for (const ValueId value : erased) scales.erase(model.value(value).name);
  for (const Output& output : model.outputs())
    if (erased.contains(output.value)) scales.erase(output.name);
}

}  // namespace

bool has_only_int8(const std::string& target) {
  const nvdla::Hardware* hardware = nvdla::find_hardware(lower_case(target));
  return hardware != nullptr && !hardware->has_16_bit;
}

RoundingNoise::RoundingNoise(const Graph& model) : model_(model), simplified_(model) {
  simplify(simplified_);
  for (const NodeId id : simplified_.order()) {
    const Node& node = simplified_.node(id);
    if (!is_watched(node)) continue;
    for (const ValueId value : {node.inputs[0], node.output()})
      moments_[simplified_.value(value).name].try_emplace(channel_axis_of(simplified_, node, value));
  }
}

/// The model's own inputs keep their scales, which TensorRT needs.
bool RoundingNoise::is_watched(const Node& node) const {
  return (node.as<Conv>() || node.as<MatMul>()) && simplified_.constant(node.inputs[1]) &&
         simplified_.producer(node.inputs[0]) &&
         simplified_.type(node.inputs[1]).computed_as() == DataType::Float32;
}

void RoundingNoise::observe(const std::string& name, const Tensor& values, std::int64_t weight) {
  const auto found = moments_.find(name);
  if (found == moments_.end()) return;
  const std::span<const float> elements = values.elements<float>();
  for (auto& [axis, channels] : found->second) {
    if (axis >= values.rank()) continue;
    const reference::AxisSplit split(values.shape(), axis);
    channels.resize(split.length);
    for (std::int64_t run = 0; run < split.outer * split.length; ++run) {
      ChannelMoments part{.count = static_cast<double>(split.inner)};
      for (const double x : elements.subspan(run * split.inner, split.inner)) {
        part.nonzeros += static_cast<double>(x != 0);
        part.sum += x;
        part.squares += x * x;
      }
      ChannelMoments& all = channels[run % split.length];
      const auto times = static_cast<double>(weight);
      all = {all.count + times * part.count, all.nonzeros + times * part.nonzeros, all.sum + times * part.sum,
             all.squares + times * part.squares};
    }
  }
}

const std::vector<RoundingNoise::ChannelMoments>& RoundingNoise::moments_of(const Node& node,
                                                                            ValueId value) const {
  return moments_.at(simplified_.value(value).name).at(channel_axis_of(simplified_, node, value));
}

/// The deviation that rounding the data adds to the output, over the output's own. Zero if it is not known.
double RoundingNoise::noise_share(const Node& node, float scale) const {
  const std::vector<ChannelMoments>& data = moments_of(node, node.inputs[0]);
  const std::vector<double> gains = channel_gains(simplified_, node);
  if (data.size() != gains.size()) return 0;
  double noise = 0, signal = 0;
  // A zero is exact, and no value is further from its code than it is from zero.
  for (std::size_t c = 0; c < gains.size(); ++c)
    noise += gains[c] * std::min(data[c].nonzeros * scale * scale / 12, data[c].squares) / data[c].count;
  for (const ChannelMoments& channel : moments_of(node, node.output())) {
    if (channel.count < kFewestChannelValues) return 0;
    signal += (channel.squares - channel.sum * channel.sum / channel.count) / channel.count;
  }
  return signal > 0 ? std::sqrt(noise / signal) : 0;
}

std::vector<Decision> RoundingNoise::drop_noisy_scales(TensorNumbers& scales,
                                                       const BuildOptions& build) const {
  const Codes codes = codes_for(build);
  const bool keeps_all = has_only_int8(build.target);
  std::vector<Decision> decisions;
  std::set<std::string> noisy;
  for (const NodeId id : simplified_.order()) {
    const Node& node = simplified_.node(id);
    if (!is_watched(node)) continue;
    const auto scale = scales.find(simplified_.value(node.inputs[0]).name);
    if (scale == scales.end()) continue;
    const Tensor weights = decoded_constant(simplified_, node.inputs[1]);
    const std::optional<std::string> fixed =
        why_not_rounded(weights, node.as<Conv>() ? 0 : weights.rank() - 1, codes);
    if (fixed && !keeps_all && noisy.insert(scale->first).second)
      decisions.push_back(
          kFixedWeights.declined(fmt::format("{} stays in floating point, since {}", node_text(node), *fixed),
                                 "that needs no change"));
    // The steps of FP8 shrink with the value, so a wide range does not drown the small ones.
    if (codes.is_float()) continue;
    const double share = noise_share(node, scale->second);
    if (!(share > kMostNoiseShare) || !noisy.insert(scale->first).second) continue;
    decisions.push_back(kRoundingNoise.declined(
        fmt::format(
            "{} {}: rounding it in steps of {:.3g} {} {:.1f}% of noise (estimated) to the output of {}",
            value_text(simplified_, node.inputs[0]),
            keeps_all ? fmt::format("keeps its scale, as {} has only INT8", lower_case(build.target))
                      : "stays in floating point",
            scale->second, keeps_all ? "adds" : "would add", 100 * share, node_text(node)),
        keeps_all ? "score the result, and fine-tune the model with Q/DQ nodes if it loses too much"
                  : "to run that layer in INT8 too, fine-tune the model with Q/DQ nodes"));
  }
  if (!keeps_all) erase_with_sources(model_, noisy, scales);
  return decisions;
}

}  // namespace pumice
