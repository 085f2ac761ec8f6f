#include "compress/quantize/fit_rounding.h"

#include <numeric>

#include "compress/quantize/round_weights.h"

namespace pumice::qdq {
namespace {

/// Of the weights' sum of squares. A fit that moves them further is making up for a few clipped outliers, at
/// the cost of all the other positions.
constexpr double kMostSquaredMove = 0.15 * 0.15;

double sum_of_squares(const pruning::Matrix& matrix) {
  return std::inner_product(matrix.values.begin(), matrix.values.end(), matrix.values.begin(), 0.0);
}

WeightGrid byte_grid(std::span<const float> scales, std::int64_t columns, bool keeps_zeros, bool is_float) {
  WeightGrid grid{{std::ssize(scales), 1}, {std::ssize(scales), 1}, columns, 254, keeps_zeros, is_float};
  grid.steps.values.assign(scales.begin(), scales.end());
  grid.least.values.assign(scales.size(), -127);
  return grid;
}

/// The float weights that best give what the float layer wrote, from the data that the layer now gets.
pruning::Fit refitted(const pruning::Moments& moments, pruning::Fit original, pruning::Products& products) {
  pruning::Fit fit = fit_weights(moments, original.weights, {.has_bias = !original.bias.empty()}, products);
  pruning::Matrix move = fit.weights;
  move.add(original.weights, -1);
  const bool is_near = sum_of_squares(move) <= kMostSquaredMove * sum_of_squares(original.weights);
  return std::move(is_near ? fit : original);
}

pruning::LayerValues fit_codes(pruning::Network& network, const pruning::Recording& recording,
                               const pruning::WeightLayer& layer, const pruning::WeightLayer& float_layer,
                               const pruning::Series& input, const pruning::Target& target) {
  pruning::Products products(recording.running);
  pruning::Matrix weights = float_layer.matrix();
  std::vector<float> bias;
  const bool is_sparse = float_layer.is_two_of_four();
  for (std::int64_t group = 0; group < layer.groups; ++group) {
    const std::int64_t count = layer.group_filters(), first = group * count;
    pruning::Moments moments =
        measure_moments(layer, recording, input, &target, group, pruning::counting(layer.channels), products);
    pruning::Fit fit{weights.block(first, 0, count, weights.columns)};
    const std::span<const float> own_bias = float_layer.bias.elements<float>().subspan(first, count);
    if (layer.bias_site) fit.bias.assign(own_bias.begin(), own_bias.end());
    if (!is_sparse) fit = refitted(moments, std::move(fit), products);
    const auto scales = std::span(layer.grid.value().scales).subspan(first, count);
    fit = round_weights(std::move(moments), std::move(fit),
                        byte_grid(scales, weights.columns, is_sparse, layer.grid.value().is_float), products);
    weights.set_block(first, 0, fit.weights);
    bias.insert(bias.end(), fit.bias.begin(), fit.bias.end());
  }
  return network.assign(layer, weights, bias);
}

}  // namespace

std::int64_t fit_rounding(onnx::edit::Model original, onnx::edit::Model& quantized, const Samples& samples,
                          BuildOptions build) {
  build.notice = nullptr;
  const pruning::Network floats(original, build, {});
  pruning::Network network(quantized, build, {});
  const pruning::Recording after(quantized, samples, samples.count, build), before(original, after, build);
  pruning::Replay float_run(before, layer_results(floats)), quantized_run(after, layer_results(network));
  std::int64_t count = 0;
  for (const pruning::WeightLayer& layer : network.layers) {
    if (build.progress)
      build.progress("fitting codes", &layer - network.layers.data(), std::ssize(network.layers));
    const pruning::WeightLayer* float_layer = floats.layer_of(*layer.node);
    if (float_layer == nullptr || !layer.grid || std::ssize(layer.grid->scales) != layer.filters ||
        !layer.why_not_fitted.empty() || (layer.node->is("ConvTranspose") && layer.groups > 1))
      continue;
    const pruning::Target target{float_run.values({float_layer->output})[0]};
    const pruning::Series input = quantized_run.values({layer.input()})[0];
    quantized_run.replace(layer, fit_codes(network, after, layer, *float_layer, input, target));
    ++count;
  }
  quantized.remove_dead_code();
  return count;
}

}  // namespace pumice::qdq
