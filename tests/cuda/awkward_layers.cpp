#include "cuda/awkward_layers.h"

namespace pumice::test {

const std::vector<AwkwardLayer>& awkward_layers() {
  using enum AwkwardLayer::Ending;
  static const std::vector<AwkwardLayer> kLayers = {
      {"ragged_1x1", {3, 84, 13, 11}, {52, {{1}}}, Residual},
      {"padded_3x3", {3, 208, 13, 11}, {272, {{3}}}, Residual},
      {"strided", {5, 96, 15, 18}, {144, {{3}, {2}}}},
      {"uneven_dilated", {2, 48, 20, 17}, {80, {{5, 3}, {1}, {2, 3}, {4, 0, 1, 2}}}},
      {"mostly_padding", {2, 264, 19, 21}, {136, {{3}, {1}, {12, 10}}}, Residual},
      {"narrow", {2, 12, 9, 10}, {13, {{3}}}},
      {"stem", {2, 3, 45, 37}, {64, {{7}, {2}}}},
      {"grouped", {2, 240, 9, 7}, {168, {{3}}, 6}},
      {"shortcut", {3, 72, 14, 9}, {136, {{1}}}, Shortcut},
      {"one_pixel", {1, 2048, 1, 1}, {1000, {{1}}}, FloatOutput},
      {"planar_output", {2, 64, 7, 9}, {85, {{3}}}, FloatOutput},
      {"planar_pairs", {3, 32, 7, 10}, {85, {{3}}}, FloatOutput},
      {"many_tiles", {17, 40, 57, 55}, {72, {{3}}}, Residual},
      {"depthwise", {2, 68, 11, 13}, {68, {{3}}, 68}, Residual},
      {"depthwise_7x7", {3, 44, 9, 23}, {44, {{7}}, 44}},
      {"depthwise_even_filter", {3, 24, 18, 35}, {24, {{3, 4}, {2}}, 24}, Residual},
      {"depthwise_strided", {3, 13, 12, 9}, {13, {{5, 3}, {2}, {1, 2}}, 13}},
      {"chain_narrow", {11, 40, 57, 55}, {328, {{1}}}, Chain, {52, {{1}}}},
      {"chain_wide", {11, 16, 57, 55}, {400, {{1}}}, Chain, {140, {{1}}}},
      {"bottleneck", {11, 64, 57, 55}, {64, {{3}}}, Bottleneck, {64, {{1}}}, 256},
      {"bottleneck_ragged",
       {12, 24, 59, 52},
       {48, {{3, 2}, {1}, {2, 1}, {3, 0, 1, 1}}},
       Bottleneck,
       {80, {{1}}},
       208,
       2},
      {"projection", {11, 32, 57, 55}, {32, {{3}}}, Projection, {16, {{1}}}, 144},
      {"pooled_strips", {9, 40, 77, 91}, {136, {{3}}}, Pool, {0, {{2}, {2}, {1}, {0}}}},
      {"pooled_stem", {2, 3, 45, 62}, {64, {{7}, {2}}}, Pool, {0, {{3}, {2}}}},
      {"pooled_wide_stem", {1, 3, 21, 291}, {72, {{3}, {2}}}, Pool, {0, {{3}, {2}, {1}, {0, 0, 1, 1}}}},
      {"pooled_grey_stem", {3, 1, 28, 29}, {13, {{5}}}, Pool, {0, {{2}, {2}, {1}, {0}}}},
  };
  return kLayers;
}

Case awkward_case(const AwkwardLayer& layer, Precision precision, bool sparse) {
  constexpr float kStep = 1.0F / 32;
  const bool is_quantized = precision == Precision::Int8 || precision == Precision::Fp8;
  const DataType codes = precision == Precision::Fp8 ? DataType::Float8 : DataType::Int8;
  auto build = [=](GraphBuilder& g) -> Values {
    auto stored = [&](ValueId x) { return is_quantized ? g.qdq(x, kStep, 0, codes) : x; };
    // A model's inputs and outputs are planar floats. Pools stand between them and the layer, so that it
    // reads and writes what it would inside a network.
    auto inner = [&](ValueId x) { return g.max_pool(stored(x), {{1, 2}, {1}, {1}, {0, 0, 0, 1}}); };
    ConvSpec spec = layer.conv;
    spec.weights = {sparse && layer.input[1] / spec.groups % 4 == 0, is_quantized, codes};
    ValueId y = g.conv(stored(inner(g.input(to_shape(layer.input)))), spec);
    if (layer.ending == AwkwardLayer::Ending::FloatOutput) return {y};
    if (layer.wide > 0) y = g.conv(stored(g.relu(y)), {layer.wide, {{1}}, 1, {false, is_quantized, codes}});
    using enum AwkwardLayer::Ending;
    if (layer.ending == Residual || layer.ending == Chain || layer.ending == Bottleneck)
      y = g.add(y, stored(inner(g.input(g.shape(y)))));
    if (layer.ending == Shortcut || layer.ending == Projection) {
      const ValueId other =
          g.input({layer.input[0], layer.wide > 0 ? 48 : 40, 2 * layer.input[2] - 1, 2 * layer.input[3]});
      const WeightsSpec weights{spec.weights.sparse && layer.wide == 0, is_quantized, codes};
      y = g.add(y, g.conv(stored(inner(other)), {g.shape(y)[1].value(), {{1}, {2}}, 1, weights}));
    }
    // A depthwise convolution makes the layer write channels last.
    auto outer = [&](ValueId x, std::int64_t stride = 1) {
      const std::int64_t channels = g.shape(x)[1].value();
      return g.conv(x, {channels, {{1}, {stride}}, channels, {false, is_quantized, codes}});
    };
    y = stored(g.relu(y));
    if (layer.ending == Pool) y = stored(g.max_pool(y, layer.next.window));
    if (layer.next.filters == 0 || !layer.is_region()) return {outer(y)};
    return {outer(stored(g.conv(y, {layer.next.filters, {{1}}, 1, {false, is_quantized, codes}}))),
            outer(y, layer.last_stride)};
  };
  return {.name = layer.name,
          .precisions = {precision},
          .build = build,
          .quantum = precision == Precision::Fp8 ? 1
                     : is_quantized              ? 2 * kStep
                                                 : 0};
}

}  // namespace pumice::test
