// Pieces of real networks: where layouts meet, buffers are reused and kernels span several layers.
#include "support/cases.h"

namespace pumice::test {
namespace {

ValueId pointwise_conv(GraphBuilder& g, ValueId x, std::int64_t filters, std::int64_t stride = 1) {
  return g.conv(x, {filters, {{1}, {stride}}});
}

ValueId bottleneck(GraphBuilder& g, ValueId x, std::int64_t width, std::int64_t stride) {
  ValueId y = g.relu(g.batch_norm(pointwise_conv(g, x, width)));
  y = pointwise_conv(g, g.relu(g.conv(y, {width, {{3}, {stride}}})), 4 * width);
  const bool projects = g.shape(x) != g.shape(y);
  return g.relu(g.add(y, projects ? pointwise_conv(g, x, 4 * width, stride) : x));
}

void add_residual_networks(Cases& cases) {
  cases.product("net_stem_and_pool", [](GraphBuilder& g) -> Values {
    return {g.max_pool(g.relu(g.conv(g.input({3, 3, 19, 22}), {64, {{7}, {2}}})), {{3}, {2}})};
  });
  cases.product("net_bottlenecks", [](GraphBuilder& g) -> Values {
    return {bottleneck(g, bottleneck(g, bottleneck(g, g.input({1, 16, 7, 9}), 16, 1), 16, 1), 24, 2)};
  });
  cases.product("net_classifier", [](GraphBuilder& g) -> Values {
    const ValueId features = g.global_mean(g.relu(pointwise_conv(g, g.input({3, 13, 7, 7}), 96)));
    return {g.node(Softmax{1}, {g.linear(g.flatten(features), 10)})};
  });
  cases.real("net_flatten_into_linear", [](GraphBuilder& g) -> Values {
    const ValueId x = g.max_pool(g.relu(g.conv(g.input({3, 1, 9, 9}), {13})), {{2}, {2}});
    return {g.linear(g.relu(g.linear(g.flatten(x), 24)), 10)};
  });
  cases.real("net_residual_read_later", [](GraphBuilder& g) -> Values {
    const ValueId x = g.conv(g.input({1, 3, 5, 7}), {16});
    const ValueId y = g.relu(g.add(g.conv(g.relu(g.conv(x, {16})), {16}), x));
    return {g.concat({y, x}), g.mul(g.conv(y, {16}), x)};
  });
  cases.real("net_residual_is_output", [](GraphBuilder& g) -> Values {
    const ValueId x = g.conv(g.input({1, 3, 5, 7}), {16});
    return {x, g.add(g.conv(g.relu(g.conv(x, {16})), {16}), x)};
  });
  cases.real("net_pruned_preactivation", [](GraphBuilder& g) -> Values {
    const ValueId x = g.conv(g.input({1, 3, 7, 7}), {45});
    const ValueId kept =
        g.constant(tensor_of({13}, {0, 2, 3, 7, 8, 9, 17, 21, 22, 30, 38, 41, 44}, DataType::Int64));
    ValueId y = pointwise_conv(g, g.relu(g.node(Gather{1}, {g.batch_norm(x), kept})), 27);
    y = pointwise_conv(g, g.relu(g.batch_norm(g.conv(g.relu(g.batch_norm(y)), {13}))), 45);
    return {g.add(y, x)};
  });
}

void add_mobile_networks(Cases& cases) {
  cases.product("net_inverted_residual", [](GraphBuilder& g) -> Values {
    const ValueId x = pointwise_conv(g, g.input({3, 3, 7, 5}), 12);
    const ValueId wide = g.clip(g.conv(g.clip(pointwise_conv(g, x, 72), 0, 6), {72, {}, 72}), 0, 6);
    return {g.add(pointwise_conv(g, wide, 12), x)};
  });
  cases.real("net_squeeze_and_excite", [](GraphBuilder& g) -> Values {
    const ValueId x = g.op(ScalarOp::HardSwish, {g.conv(g.input({3, 3, 5, 7}), {68})});
    const ValueId gate = pointwise_conv(g, g.relu(pointwise_conv(g, g.global_mean(x), 6)), 68);
    return {pointwise_conv(g, g.mul(x, g.op(ScalarOp::Sigmoid, {gate})), 16)};
  });
  cases.real("net_shuffle", [](GraphBuilder& g) -> Values {
    const ValueId x = g.conv(g.input({3, 3, 5, 3}), {24});
    const ValueId joined = g.concat({g.slice(x, 1, 0, 12), g.relu(g.conv(g.slice(x, 1, 12, 12), {12}))});
    const ValueId mixed = g.transpose(g.reshape(joined, {3, 2, 12, 5, 3}), {0, 2, 1, 3, 4});
    return {pointwise_conv(g, g.reshape(mixed, {3, 24, 5, 3}), 16)};
  });
  cases.real("net_channels_last_input", [](GraphBuilder& g) -> Values {
    const ValueId pixels = g.cast(g.input({1, 9, 11, 3}, DataType::UInt8), DataType::Float32);
    const ValueId scaled = g.pointwise({pixels}, [](auto x) { return x[0] * 0.02 - 1; });
    return {g.transpose(g.conv(g.transpose(scaled, {0, 3, 1, 2}), {16, {{3}, {2}}}), {0, 2, 3, 1})};
  });
}

void add_detectors(Cases& cases) {
  cases.product("net_concat_of_convs", [](GraphBuilder& g) -> Values {
    const ValueId x = g.input({3, 16, 5, 5}), a = g.leaky_relu(pointwise_conv(g, x, 16));
    const ValueId b = g.leaky_relu(g.conv(a, {16})), c = g.leaky_relu(g.conv(b, {8}));
    return {pointwise_conv(g, g.concat({c, b, a}), 24)};
  });
  cases.real("net_concat_of_odd_widths", [](GraphBuilder& g) -> Values {
    const ValueId x = g.input({1, 3, 5, 7}), a = g.conv(x, {13});
    return {g.conv(g.concat({a, x, g.conv(a, {1}), a}), {8})};
  });
  cases.real("net_dense_block", [](GraphBuilder& g) -> Values {
    ValueId x = g.conv(g.input({1, 3, 5, 5}), {16});
    for (int i = 0; i < 3; ++i) x = g.concat({x, g.conv(g.relu(g.batch_norm(x)), {8})});
    return {g.mean_pool(x, {{2}, {2}})};
  });
  cases.real("net_pyramid_pool", [](GraphBuilder& g) -> Values {
    const ValueId x = pointwise_conv(g, g.input({1, 3, 7, 7}), 16);
    return {pointwise_conv(
        g, g.concat({x, g.max_pool(x, {{5}}), g.max_pool(x, {{9}}), g.max_pool(x, {{13}})}), 8)};
  });
  cases.real("net_focus", [](GraphBuilder& g) -> Values {
    const ValueId x = g.input({1, 3, 10, 14});
    const auto phase = [&](int row, int column) {
      return g.slice(g.slice(x, 2, row, 5, 2), 3, column, 7, 2);
    };
    return {g.conv(g.concat({phase(0, 0), phase(1, 0), phase(0, 1), phase(1, 1)}), {16})};
  });
  cases.real("net_detection_heads", [](GraphBuilder& g) -> Values {
    const ValueId fine = g.relu(g.conv(g.input({3, 3, 6, 6}), {16})), coarse = g.conv(fine, {16, {{3}, {2}}});
    const auto head = [&](ValueId x, std::int64_t cells) {
      return g.reshape(g.transpose(pointwise_conv(g, x, 10), {0, 2, 3, 1}), {3, 2 * cells, 5});
    };
    return {g.op(ScalarOp::Sigmoid, {g.concat({head(fine, 36), head(coarse, 9)})})};
  });
}

Values transformer_block(GraphBuilder& g) {
  const auto norm = [&](ValueId x) {
    return g.node(LayerNorm{2, 1e-5F}, {x, g.random({32}, 0.5, 1.5), g.random({32})});
  };
  const ValueId x = g.input({3, 13, 32}), qkv = g.linear(norm(x), 96);
  const auto heads = [&](int start) {
    return g.transpose(g.reshape(g.slice(qkv, 2, start, 32), {3, 13, 2, 16}), {0, 2, 1, 3});
  };
  const ValueId mixed = g.node(Attention{0.25F}, {heads(0), heads(32), heads(64)});
  const ValueId y = g.add(x, g.linear(g.reshape(g.transpose(mixed, {0, 2, 1, 3}), {3, 13, 32}), 32));
  return {g.add(y, g.linear(g.op(ScalarOp::Gelu, {g.linear(norm(y), 68)}), 32))};
}

}  // namespace

void add_network_cases(Cases& cases) {
  add_residual_networks(cases);
  add_mobile_networks(cases);
  add_detectors(cases);
  cases.product("net_transformer_block", transformer_block);
}

}  // namespace pumice::test
