// Graphs with Q/DQ nodes, as quantizers write them. The scales are no round numbers, so that ties are rare.
#include "support/cases.h"

namespace pumice::test {
namespace {

constexpr float kInputStep = 0.00813F, kLayerStep = 0.0171F;
constexpr WeightsSpec kDenseCodes{.quantized = true}, kSparseCodes{.sparse = true, .quantized = true};

ValueId coded_input(GraphBuilder& g, const Ints& shape, std::int32_t zero_point = 0,
                    DataType type = DataType::Int8) {
  return g.qdq(g.input(to_shape(shape)), kInputStep, zero_point, type);
}

ValueId coded_conv(GraphBuilder& g, ValueId x, ConvSpec spec) {
  spec.weights.quantized = true;
  return g.conv(x, spec);
}

void add_single_int8_convs(Cases& cases) {
  // Each gives floats, which must be exact, and codes.
  const auto conv = [&](const std::string& name, const Ints& shape, const ConvSpec& spec,
                        std::int32_t zero_point = 0) {
    const Sparsity sparsity = spec.weights.sparse ? Sparsity::Always : Sparsity::Auto;
    cases
        .quantized("int8_" + name + "_to_float", 0,
                   [=](GraphBuilder& g) -> Values {
                     return {coded_conv(g, coded_input(g, shape, zero_point), spec)};
                   })
        .sparsity = sparsity;
    cases
        .quantized("int8_" + name, kLayerStep,
                   [=](GraphBuilder& g) -> Values {
                     return {g.qdq(g.relu(coded_conv(g, coded_input(g, shape, zero_point), spec)), kLayerStep,
                                   zero_point)};
                   })
        .sparsity = sparsity;
  };
  conv("conv_64", {1, 64, 7, 9}, {64});
  conv("conv_stem", {3, 3, 11, 9}, {24, {{7}, {2}}});
  conv("conv_4_to_13", {3, 4, 7, 5}, {13});
  conv("conv_13_to_68", {1, 13, 5, 7}, {68, {{3}, {2}, {1}, {0, 0, 1, 1}}});
  conv("conv_1x1_68_to_96", {3, 68, 5, 5}, {96, {{1}}});
  conv("conv_1x1_1024", {1, 1024, 3, 3}, {20, {{1}}});
  conv("conv_zero_point", {3, 20, 7, 5}, {24, {{3}, {1}, {2}}}, -37);
  conv("conv_1d", {3, 12, 17}, {16, {{5}}}, 5);
  conv("conv_grouped", {1, 32, 5, 7}, {48, {}, 4}, 11);
  conv("depthwise_68", {3, 68, 7, 5}, {68, {}, 68});
  conv("depthwise_zero_point", {1, 96, 7, 7}, {96, {{5}, {2}}, 96}, 21);
  conv("sparse_64", {1, 64, 7, 9}, {64, {}, 1, kSparseCodes});
  conv("sparse_4", {3, 4, 7, 5}, {13, {}, 1, kSparseCodes});
  conv("sparse_1x1_68", {3, 68, 5, 5}, {96, {{1}}, 1, kSparseCodes});
  conv("sparse_zero_point", {1, 96, 7, 7}, {24, {{3}, {2}}, 1, kSparseCodes}, -19);
}

/// Weights of the largest magnitudes, in runs of one sign, where pairs of 8-bit products overflow 16 bits.
ValueId extreme_weights(GraphBuilder& g, const Ints& shape) {
  const Tensor codes(DataType::Int8, shape);
  for (std::int64_t i = 0; i < codes.count(); ++i)
    codes.elements<std::int8_t>()[i] = i / 7 % 3 == 0 ? -128 : 127;
  const ValueId weights = g.constant(codes);
  g.graph.value(weights).type.quantization = Quantization{.scales = {1e-3F}};
  return g.dequantize(weights);
}

void add_int8_extremes(Cases& cases) {
  const auto extremes = [](const Ints& shape) -> std::vector<Tensors> {
    return {{random_tensor(DataType::Float32, shape, 1, 5, 6)},
            {random_tensor(DataType::Float32, shape, 2, -6, -5)},
            {random_tensor(DataType::Float32, shape, 3, -6, 6)}};
  };
  for (const std::int32_t zero_point : {0, -128}) {
    const std::string suffix = zero_point == 0 ? "" : "_unsigned";
    cases
        .quantized("int8_extreme_conv" + suffix, 0,
                   [=](GraphBuilder& g) -> Values {
                     const Conv conv{.window = {{1, 1}, {1, 1}, {1, 1}, {1, 1}}};
                     return {g.node(conv, {coded_input(g, {1, 32, 5, 5}, zero_point),
                                           extreme_weights(g, {16, 32, 3, 3}), g.random({16})})};
                   })
        .inputs = extremes({1, 32, 5, 5});
    cases
        .quantized("int8_extreme_linear" + suffix, 0,
                   [=](GraphBuilder& g) -> Values {
                     return {g.node(MatMul{}, {coded_input(g, {5, 96}, zero_point),
                                               extreme_weights(g, {96, 21}), g.random({21})})};
                   })
        .inputs = extremes({5, 96});
  }
}

void add_int8_networks(Cases& cases) {
  cases.quantized("int8_codes_as_output", kLayerStep, [](GraphBuilder& g) -> Values {
    return {g.quantize(coded_conv(g, coded_input(g, {1, 16, 5, 7}), {24}), kLayerStep, 3)};
  });
  cases.quantized("int8_unsigned", kLayerStep, [](GraphBuilder& g) -> Values {
    const ValueId x = coded_conv(g, coded_input(g, {3, 16, 5, 7}, 131, DataType::UInt8), {20});
    return {g.qdq(coded_conv(g, g.qdq(x, kLayerStep, 117, DataType::UInt8), {8}), kLayerStep, 140,
                  DataType::UInt8)};
  });
  for (const WeightsSpec weights : {kDenseCodes, kSparseCodes})
    cases
        .quantized(weights.sparse ? "int8_sparse_residual" : "int8_residual", kLayerStep,
                   [=](GraphBuilder& g) -> Values {
                     const ValueId x = coded_input(g, {3, 32, 5, 5}, -9);
                     const ValueId y = g.qdq(g.relu(g.conv(x, {16, {{1}}, 1, weights})), 0.0093F, -128);
                     return {g.qdq(g.relu(g.add(g.conv(y, {32, {}, 1, weights}), x)), kLayerStep)};
                   })
        .sparsity = Sparsity::Always;
  cases.quantized("int8_float_residual", 0, [](GraphBuilder& g) -> Values {
    return {g.relu(g.add(coded_conv(g, coded_input(g, {1, 16, 5, 7}), {20}), g.input({1, 20, 5, 7})))};
  });
  cases.quantized("int8_leaky_relu_and_silu", kLayerStep, [](GraphBuilder& g) -> Values {
    const ValueId x = g.qdq(g.leaky_relu(coded_conv(g, coded_input(g, {1, 16, 7, 5}), {32})), kLayerStep);
    return {g.qdq(g.op(ScalarOp::Silu, {coded_conv(g, x, {16, {{1}}})}), 0.0077F)};
  });
  cases.quantized("int8_concat_and_conv_want_different_scales", kLayerStep, [](GraphBuilder& g) -> Values {
    const ValueId first =
        g.leaky_relu(g.conv(g.qdq(g.input({2, 16, 5, 7}), kInputStep), {13, {{1}}, 1, {.quantized = true}}));
    const auto next = [&](ValueId x) {
      return g.leaky_relu(g.conv(g.qdq(x, kLayerStep / 2), {19, {{1}}, 1, {.quantized = true}}));
    };
    const ValueId second = next(first);
    return {coded_conv(g, g.qdq(g.concat({next(second), second, first}), kLayerStep), {8, {{1}}})};
  });
  cases.quantized("int8_concat_and_pool", kLayerStep, [](GraphBuilder& g) -> Values {
    const ValueId x = coded_input(g, {1, 16, 7, 9}), a = g.relu(coded_conv(g, x, {16, {{1}}}));
    const ValueId joined = g.qdq(g.concat({a, g.leaky_relu(coded_conv(g, x, {12}))}), kLayerStep);
    return {coded_conv(g, g.qdq(g.max_pool(joined, {{3}, {2}}), kLayerStep), {8, {{1}}})};
  });
  cases.quantized("int8_concat_of_two_scales", kLayerStep, [](GraphBuilder& g) -> Values {
    return {g.qdq(g.concat({coded_input(g, {1, 4, 5, 5}, 7), g.qdq(g.input({1, 12, 5, 5}), 0.0113F)}),
                  kLayerStep, -3)};
  });
  cases.quantized("int8_pools", kLayerStep, [](GraphBuilder& g) -> Values {
    const ValueId x = coded_input(g, {3, 20, 7, 5}, -15);
    return {g.qdq(g.max_pool(x), kInputStep, -15), g.qdq(g.mean_pool(x, {}, true), 0.0031F, 4),
            g.qdq(g.mean_pool(x, {{3}, {2}}), 0.0031F), g.global_mean(x)};
  });
  cases
      .quantized(
          "int8_dynamic_batch", kLayerStep,
          [](GraphBuilder& g) -> Values {
            const ValueId x = g.qdq(g.input({g.symbol("batch", 1, 3, 5), 8, 5, 5}), kInputStep, 6);
            return {g.linear(g.flatten(g.qdq(g.relu(coded_conv(g, x, {16})), kLayerStep)), 10, kDenseCodes)};
          })
      .shapes = {{3}, {1}, {5}};
  for (const WeightsSpec weights : {kDenseCodes, kSparseCodes})
    cases
        .quantized(weights.sparse ? "int8_sparse_linear" : "int8_linear", kLayerStep,
                   [=](GraphBuilder& g) -> Values {
                     const ValueId hidden = g.qdq(
                         g.relu(g.linear(coded_input(g, {3, 13, 68}, 12), 96, weights)), kLayerStep, -100);
                     return {g.linear(hidden, 13, weights)};
                   })
        .sparsity = Sparsity::Always;
  cases.quantized("int8_product_of_activations", 0, [](GraphBuilder& g) -> Values {
    const ValueId left = coded_input(g, {3, 5, 16}, 4), right = coded_input(g, {3, 16, 7}, -6);
    return {g.matmul(left, right)};
  });
  cases.quantized("int8_weights_only", 0, [](GraphBuilder& g) -> Values {
    return {coded_conv(g, g.input({1, 16, 5, 7}), {13})};
  });
}

}  // namespace

void add_quantized_cases(Cases& cases) {
  add_single_int8_convs(cases);
  add_int8_extremes(cases);
  add_int8_networks(cases);
}

}  // namespace pumice::test
