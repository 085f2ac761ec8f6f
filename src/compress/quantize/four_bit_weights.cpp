#include "compress/quantize/four_bit_weights.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"
#include "compress/quantize/round_weights.h"
#include "compress/rewrite/editor.h"
#include "passes/precision/layer_precisions.h"

namespace pumice::qdq {
namespace {

using pruning::Matrix;
using pruning::WeightLayer;

const Rule kFourBits(
    "quantize-four-bits",
    "--weight-bits 4 takes each MatMul and Gemm whose learnt float weights sum over a multiple "
    "of 32 inputs.");

constexpr std::int64_t kBlockWeights = 32;
constexpr float kHighestCode = 15;

std::optional<Decision> why_not_four_bits(const pruning::Network& network, const WeightLayer& layer,
                                          const std::vector<std::string>& keep_float) {
  for (const std::string& pattern : keep_float)
    if (name_matches(pattern, layer.node->name))
      return kFourBits.declined("it matches --keep-float " + in_quotes(pattern));
  if (!is_one_of(*layer.node, {"MatMul", "Gemm"})) return kFourBits.declined("it is a convolution");
  if (layer.node->real("alpha", 1) != 1 || layer.node->real("beta", 1) != 1)
    return kFourBits.declined("its alpha or beta is not 1");
  const DataType type = network.tensors.type(layer.output);
  if (type != DataType::Float32 && type != DataType::Float16)
    return kFourBits.declined(fmt::format("its weights are {}", name_of(type)),
                              "export the model in float32");
  if (layer.channels % kBlockWeights != 0)
    return kFourBits.declined(
        fmt::format("it sums over {} inputs, which is not a multiple of 32", layer.channels));
  return std::nullopt;
}

/// Each block's codes span its weights and zero. A step is a number that `type` holds.
WeightGrid block_grid(const Matrix& weights, DataType type, bool keeps_zeros) {
  constexpr float kSmallestStep = 0x1p-24f;
  const std::int64_t blocks = weights.columns / kBlockWeights;
  WeightGrid grid{{weights.rows, blocks}, {weights.rows, blocks}, kBlockWeights, kHighestCode, keeps_zeros};
  std::vector<float>&steps = grid.steps.values, &least = grid.least.values;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const auto [low, high] =
        std::ranges::minmax(std::span(weights.values).subspan(i * kBlockWeights, kBlockWeights));
    least[i] = std::min(low, 0.0f);
    steps[i] = std::max((std::max(high, 0.0f) - least[i]) / kHighestCode, kSmallestStep);
  }
  steps = to_floats(float_tensor({std::ssize(steps)}, steps).cast(type));
  for (std::size_t i = 0; i < steps.size(); ++i)
    least[i] = std::max(std::nearbyint(least[i] / steps[i]), -kHighestCode);
  return grid;
}

/// Two codes go into a byte, the first in its low bits. Each row starts a new byte.
template <class Code>
Tensor packed_codes(std::int64_t rows, std::int64_t columns, Code code) {
  const std::int64_t width = ceil_div(columns, 2);
  Tensor bytes(DataType::UInt8, {rows, width});
  const std::span<std::uint8_t> all = bytes.elements<std::uint8_t>();
  for (std::int64_t k = 0; k < rows; ++k)
    for (std::int64_t j = 0; j < columns; ++j)
      all[k * width + j / 2] |= static_cast<int>(std::nearbyint(code(k, j))) << (j % 2 * 4);
  return bytes;
}

void write_packed(pruning::Network& network, const WeightLayer& layer, const Matrix& weights,
                  const WeightGrid& grid) {
  onnx::edit::Model& model = network.model;
  const EditNode node = *layer.node;
  const std::int64_t rows = weights.rows, blocks = grid.steps.columns;
  const Tensor codes = packed_codes(rows, weights.columns, [&](std::int64_t k, std::int64_t j) {
    return weights[k][j] / grid.steps[k][j / kBlockWeights] - grid.least[k][j / kBlockWeights];
  });
  const Tensor zeros =
      packed_codes(rows, blocks, [&](std::int64_t k, std::int64_t j) { return -grid.least[k][j]; });
  const Tensor scales =
      float_tensor({rows, blocks}, grid.steps.values).cast(network.tensors.type(layer.output));
  const std::string& bias = node.input(2);
  const std::string product = bias.empty() ? node.output() : model.new_name(node.output() + "_product");
  model.remove(*layer.node);
  model.add({node.name,
             "MatMulNBits",
             {node.input(0),
              model.add_constant(node.name + "_codes", codes.reshaped({rows, blocks, kBlockWeights / 2})),
              model.add_constant(node.name + "_scales", scales),
              model.add_constant(node.name + "_zero_points", zeros)},
             {product},
             {{"K", layer.channels}, {"N", rows}, {"bits", std::int64_t{4}}, {"block_size", kBlockWeights}},
             "com.microsoft"});
  if (!bias.empty()) model.add({model.new_name(node.name + "_bias"), "Add", {product, bias}, node.outputs});
}

/// Each layer is fitted to the data that the rounded layers before it give.
class FourBitWriter {
 public:
  FourBitWriter(Rewrite& rewrite, pruning::Network& network) : network_(network) {
    const Samples& samples = rewrite.fit_samples();
    if (samples.count == 0) return;
    recording_.emplace(rewrite.model, samples, samples.count, rewrite.build());
    replay_.emplace(*recording_, layer_results(network));
    rewrite.report.fit_samples = recording_->sample_count;
  }

  void write(const WeightLayer& layer) {
    pruning::Fit fit{layer.matrix()};
    const WeightGrid grid =
        block_grid(fit.weights, network_.tensors.type(layer.output), layer.is_two_of_four());
    if (recording_ && replay_ && layer.why_not_fitted.empty()) {
      pruning::Products products(recording_->running);
      if (layer.bias_site) fit.bias = to_floats(layer.bias);
      fit = round_weights(measure_moments(layer, *recording_, replay_->values({layer.input()})[0], nullptr, 0,
                                          pruning::counting(layer.channels), products),
                          std::move(fit), grid, products);
    } else {
      for (std::int64_t k = 0; k < fit.weights.rows; ++k)
        for (std::int64_t j = 0; j < fit.weights.columns; ++j)
          fit.weights[k][j] = grid.rounded(fit.weights[k][j], k, j);
    }
    if (replay_) replay_->replace(layer, network_.assign(layer, fit.weights, fit.bias));
    write_packed(network_, layer, fit.weights, grid);
  }

 private:
  pruning::Network& network_;
  std::optional<pruning::Recording> recording_;
  std::optional<pruning::Replay> replay_;
};

}  // namespace

void quantize_to_four_bits(Rewrite& rewrite, const std::vector<std::string>& keep_float) {
  RewriteReport& report = rewrite.report;
  pruning::Network network(rewrite.model, rewrite.build(), {});
  std::vector<const WeightLayer*> chosen;
  for (const WeightLayer& layer : network.layers) {
    const std::optional<Decision> obstacle = why_not_four_bits(network, layer, keep_float);
    if (!obstacle) chosen.push_back(&layer);
    report.nodes.push_back(
        {layer.node->name, obstacle.value_or(kFourBits.applied("its weights have 4 bits"))});
  }
  for (const auto& [node, why] : network.unreachable)
    report.nodes.push_back({node->name, kFourBits.declined(why)});
  if (chosen.empty())
    bad_input("nothing-to-quantize",
              "no layer can have 4-bit weights" +
                  (report.nodes.empty() ? ""
                                        : fmt::format("; for {}, {}", in_quotes(report.nodes.back().node),
                                                      report.nodes.back().decision.why)),
              "leave --weight-bits out, for INT8");
  FourBitWriter writer(rewrite, network);
  for (std::int64_t i = 0; i < std::ssize(chosen); ++i) {
    writer.write(*chosen[i]);
    if (rewrite.build().progress) rewrite.build().progress("rounding weights", i + 1, std::ssize(chosen));
  }
  report.counts["four_bit_layers"] = static_cast<double>(chosen.size());
  report.summary = fmt::format(
      "{} of {} layers have 4-bit weights, {}", chosen.size(), report.nodes.size(),
      report.fit_samples > 0 ? "fitted to the samples" : "each the nearest; --data would lose less accuracy");
}

}  // namespace pumice::qdq
