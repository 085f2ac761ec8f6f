#include <fmt/core.h>

#include <limits>

#include "support/cases.h"

namespace pumice::test {
namespace {

void add_linear_layers(Cases& cases) {
  const auto linear = [](const Ints& input, std::int64_t columns, WeightsSpec spec = {}) -> Cases::Build {
    return [=](GraphBuilder& g) -> Values { return {g.linear(g.input(to_shape(input)), columns, spec)}; };
  };
  cases.product("linear_1_by_1", linear({1, 1}, 1));
  cases.product("linear_one_row", linear({1, 1024}, 68));
  cases.product("linear_one_column", linear({13, 96}, 1));
  cases.product("linear_odd", linear({3, 13}, 1024));
  cases.product("linear_many_rows", linear({3, 67, 68}, 96));
  cases.real("sparse_linear", linear({3, 13, 96}, 68, {.sparse = true})).sparsity = Sparsity::Always;
  cases.real("sparse_linear_one_row", linear({1, 68}, 13, {.sparse = true})).sparsity = Sparsity::Always;
  cases.product("linear_gelu_residual", [](GraphBuilder& g) -> Values {
    const ValueId x = g.input({3, 5, 24});
    return {g.add(g.linear(g.op(ScalarOp::Gelu, {g.linear(x, 40)}), 24), x)};
  });
  cases.real("linear_add_positions", [](GraphBuilder& g) -> Values {
    return {g.add(g.linear(g.input({3, 5, 24}), 16), g.random({5, 16}))};
  });
  cases.real("linear_of_transposed", [](GraphBuilder& g) -> Values {
    return {g.linear(g.transpose(g.input({3, 13, 7}), {0, 2, 1}), 16)};
  });
  cases.real("linear_of_feature_map", [](GraphBuilder& g) -> Values {
    const ValueId x = g.conv(g.input({3, 3, 5, 7}), {16});
    return {g.linear(x, 9), g.linear(g.transpose(x, {0, 2, 3, 1}), 24)};
  });
}

void add_products_of_values(Cases& cases) {
  const auto product = [](const Ints& a, const Ints& b, DataType type = DataType::Float32) -> Cases::Build {
    return [=](GraphBuilder& g) -> Values {
      const ValueId left = g.input(to_shape(a), type), right = g.input(to_shape(b), type);
      return {g.matmul(left, right)};
    };
  };
  cases.product("matmul_plain", product({13, 68}, {68, 24}));
  cases.product("matmul_batched", product({3, 2, 13, 16}, {3, 2, 16, 7}));
  cases.product("matmul_broadcast_both", product({3, 1, 5, 13}, {2, 13, 8}));
  cases.real("matmul_broadcast_right", product({3, 5, 13}, {13, 8}));
  cases.real("matmul_outer", product({3, 7, 1}, {3, 1, 9}));
  cases.exact("matmul_nothing_to_sum", product({3, 0}, {0, 5}));
  cases.exact("matmul_int32", product({3, 5, 13}, {13, 7}, DataType::Int32));
  cases.exact("matmul_int64", product({5, 13}, {3, 13, 7}, DataType::Int64));
  cases.exact("matmul_float64", product({5, 13}, {13, 7}, DataType::Float64));
  cases.product("matmul_weights_on_left", [](GraphBuilder& g) -> Values {
    return {g.relu(g.matmul(g.weights({24, 13}, 0, 1), g.input({3, 13, 17})))};
  });
  cases.real("matmul_batched_weights", [](GraphBuilder& g) -> Values {
    return {g.matmul(g.input({3, 5, 16}), g.random({3, 16, 13}))};
  });
  cases.product("matmul_with_own_transpose", [](GraphBuilder& g) -> Values {
    const ValueId x = g.input({3, 13, 24});
    return {g.mul(g.matmul(x, g.transpose(x, {0, 2, 1})), g.scalar(0.25))};
  });
}

void add_attentions(Cases& cases) {
  // The sizes are B, H, M, N, D and E.
  const auto attention = [](const Ints& n, const Ints& mask = {}) -> Cases::Build {
    return [=](GraphBuilder& g) -> Values {
      Values inputs{g.input({n[0], n[1], n[2], n[4]}), g.input({n[0], n[1], n[3], n[4]}),
                    g.input({n[0], n[1], n[3], n[5]})};
      if (!mask.empty()) inputs.push_back(g.input(to_shape(mask)));
      return {g.node(Attention{0.5F}, inputs)};
    };
  };
  cases.product("attention_64", attention({1, 2, 37, 37, 64, 64}));
  cases.real("attention_odd", attention({3, 3, 5, 13, 7, 9}));
  cases.real("attention_many_keys", attention({1, 1, 3, 301, 16, 16}));
  cases.real("attention_one_key", attention({1, 2, 70, 1, 32, 32}));
  cases.real("attention_mask_for_each_key", attention({3, 2, 9, 11, 32, 32}, {3, 1, 1, 11}));
  cases.real("attention_many_queries_one_mask", attention({2, 2, 41, 203, 24, 19}, {2, 1, 1, 203}));
  cases.real("attention_causal", [](GraphBuilder& g) -> Values {
    constexpr std::int64_t kLength = 135;
    // Each query sees itself and later keys, so that whole blocks of keys at the start are hidden.
    const Tensor mask(DataType::Float32, {kLength, kLength});
    for (std::int64_t i = 0; i < mask.count(); ++i)
      if (i % kLength < i / kLength) mask.elements<float>()[i] = -std::numeric_limits<float>::infinity();
    const Shape shape{1, 1, kLength, 16};
    return {g.node(Attention{0.25F}, {g.input(shape), g.input(shape), g.input(shape), g.constant(mask)})};
  });
  for (const DataType type : {DataType::Float32, DataType::Float64}) {
    cases.real(fmt::format("attention_hidden_rows_{}", name_of(type)), [=](GraphBuilder& g) -> Values {
      // The first query sees every key, and each of the others none.
      const double infinity = std::numeric_limits<double>::infinity();
      const ValueId mask = g.constant(tensor_of({3, 1}, {0, -infinity, Attention::kHiddenScore}, type));
      const ValueId k = g.input({1, 2, 37, 8}, type), v = g.input({1, 2, 37, 8}, type);
      return {g.node(Attention{0.5F, true}, {g.input({1, 2, 3, 8}, type), k, v, mask})};
    });
  }
}

}  // namespace

void add_matmul_cases(Cases& cases) {
  add_linear_layers(cases);
  add_products_of_values(cases);
  add_attentions(cases);
}

}  // namespace pumice::test
