// Attention and max pools on tensors that lie as a GPU's tiled kernels like them: narrow, and channels last.
#include <algorithm>
#include <limits>

#include "support/cases.h"

namespace pumice::test {
namespace {

constexpr std::int64_t kMaskKinds = 6, kMaskQueries = 70, kMaskKeys = 203;

Tensor usual_masks() {
  constexpr float kNever = -std::numeric_limits<float>::infinity();
  Tensor masks(DataType::Float32, {kMaskKinds, 1, kMaskQueries, kMaskKeys});
  for (std::int64_t i = 0; i < kMaskQueries * kMaskKeys; ++i) {
    const std::int64_t query = i / kMaskKeys, key = i % kMaskKeys,
                       age = query + kMaskKeys - kMaskQueries - key;
    const float causal = age < 0 ? kNever : 0, padded = key >= 77 ? Attention::kHiddenScore : 0;
    const float causal_after_padding = age < 0 || key < 150 ? kNever : 0,
                window = age < 0 || age > 99 ? kNever : 0;
    const float with_a_hole = key == 100 ? kNever : 0, with_a_bias = key < 70 ? -2 : 0;
    const float kinds[kMaskKinds] = {causal, padded, causal_after_padding, window, with_a_hole, with_a_bias};
    for (std::int64_t kind = 0; kind < kMaskKinds; ++kind)
      masks.elements<float>()[kind * kMaskQueries * kMaskKeys + i] = kinds[kind];
  }
  return masks;
}

void add_half_attentions(Cases& cases) {
  // The sizes are B, H, M, N, D and E. Rows start on 16-byte borders, whatever their length.
  const auto attention = [](const Ints& n, float scale, const Ints& mask = {}) -> Cases::Build {
    return [=](GraphBuilder& g) -> Values {
      const auto heads = [&](std::int64_t rows, std::int64_t size) {
        const ValueId padded = g.input({n[0], rows, n[1], (size + 7) / 8 * 8}, DataType::Float16);
        return g.transpose(g.slice(padded, 3, 0, size), {0, 2, 1, 3});
      };
      Values inputs{heads(n[2], n[4]), heads(n[3], n[4]), heads(n[3], n[5])};
      if (!mask.empty()) inputs.push_back(g.input(to_shape(mask)));
      return {g.cast(g.node(Attention{scale}, inputs), DataType::Float16)};
    };
  };
  const auto add = [&](const std::string& name, Cases::Build build) -> Case& {
    Case& added = cases.real("tiled_attention_" + name, std::move(build));
    added.precisions = {Precision::Fp16};
    return added;
  };
  add("64", attention({1, 2, 83, 133, 64, 64}, 0.5F));
  add("ragged", attention({2, 1, 19, 301, 21, 35}, -0.5F));
  add("128", attention({1, 1, 70, 64, 128, 80}, 0.25F));
  add("masked", attention({2, 1, 67, 70, 16, 48}, 2, {2, 1, 67, 70}));
  add("huge_scores", attention({1, 1, 20, 150, 16, 16}, 3e9F));
  // There are more tasks than multiprocessors, and more tiles of keys than stages.
  add("many_heads", attention({5, 31, 9, 20, 32, 32}, 0.5F));
  add("long", attention({1, 1, 200, 700, 40, 40}, 1.5F));
  add("160", attention({1, 1, 40, 70, 160, 160}, 0.125F));
  add("256", attention({1, 1, 20, 50, 256, 256}, 0.125F));
  add("spans", [](GraphBuilder& g) -> Values {
    const ValueId k = g.input({kMaskKinds, 2, kMaskKeys, 40}, DataType::Float16);
    const ValueId v = g.input({kMaskKinds, 2, kMaskKeys, 40}, DataType::Float16);
    return {g.node(Attention{0.5F, true}, {g.input({kMaskKinds, 2, kMaskQueries, 40}, DataType::Float16), k,
                                           v, g.constant(usual_masks())})};
  });
  add("padding", [](GraphBuilder& g) -> Values {
    const Dim keys = g.symbol("keys", 1, 203, 300);
    const ValueId k = g.input({2, 2, keys, 40}, DataType::Float16),
                  v = g.input({2, 2, keys, 40}, DataType::Float16);
    ExprBuilder e;
    const Scalar is_padding = e.coordinate(3) > e.size(keys) - e.coordinate(0) * 70;
    const Scalar added = select(is_padding, e.real(Attention::kHiddenScore), e.real(0));
    const ValueId mask = g.node(Loops{.shape = {2, 1, 1, keys}, .body = e.finish(added)}, {});
    return {g.node(Attention{0.5F}, {g.input({2, 2, 40, 40}, DataType::Float16), k, v, mask})};
  }).shapes = {{203}, {33}};
  for (const Precision precision : {Precision::Tf32, Precision::Bf16}) {
    add(std::string(name_of(precision)), [=](GraphBuilder& g) -> Values {
      const DataType type = precision == Precision::Bf16 ? DataType::BFloat16 : DataType::Float32;
      return {g.node(Attention{0.5F}, {g.input({1, 2, 70, 40}, type), g.input({1, 2, 139, 40}, type),
                                       g.input({1, 2, 139, 24}, type), g.random({70, 139})})};
    }).precisions = {precision};
  }
  add("hidden_nan", [](GraphBuilder& g) -> Values {
    const Tensor keys = random_tensor(DataType::Float32, {1, 1, 19, 8}, 1), mask(DataType::Float32, {19});
    keys.elements<float>()[4 * 8L] = std::numeric_limits<float>::quiet_NaN();
    mask.elements<float>()[4] = -std::numeric_limits<float>::infinity();
    const ValueId x = g.input({1, 1, 19, 8}, DataType::Float16);
    return {g.node(Attention{0.5F}, {x, g.constant(keys.cast(DataType::Float16)), x, g.constant(mask)})};
  });
  add("unaligned", [](GraphBuilder& g) -> Values {
    // Whole tiles of keys are hidden from the later queries, and all of them from two.
    const Tensor mask(DataType::Float32, {18, 75});
    for (std::int64_t i = 0; i < mask.count(); ++i)
      if (i % 75 < i / 75 * 4) mask.elements<float>()[i] = -std::numeric_limits<float>::infinity();
    std::fill_n(&mask.elements<float>()[3 * 75L], 75, -std::numeric_limits<float>::infinity());
    std::fill_n(&mask.elements<float>()[16 * 75L], 75, Attention::kHiddenScore);
    const ValueId k = g.transpose(g.input({1, 2, 13, 75}, DataType::Float16), {0, 1, 3, 2});
    return {g.node(Attention{0.5F, true}, {g.input({1, 2, 18, 13}, DataType::Float16), k,
                                           g.input({1, 2, 75, 9}), g.constant(mask)})};
  });
}

/// As PyTorch exports nn.MultiheadAttention: the sequence comes first, and batch and heads share an axis.
Values sequence_first_attention(GraphBuilder& g) {
  const Dim batch = g.symbol("batch", 1, 3, 4);
  const ValueId x = g.relu(g.input({batch, 13, 32}));
  const ValueId packed = g.reshape(g.linear(g.transpose(x, {1, 0, 2}), 96), {13, batch, 3, 32});
  const ValueId parts = g.transpose(packed, {2, 0, 1, 3});
  const auto heads = [&](std::int64_t part) {
    const ValueId joined = g.reshape(g.slice(parts, 0, part, 1), {13, batch * 2, 16});
    return g.reshape(g.transpose(joined, {1, 0, 2}), {batch, 2, 13, 16});
  };
  const ValueId mixed = g.transpose(g.node(Attention{0.25F}, {heads(0), heads(1), heads(2)}), {2, 0, 1, 3});
  const ValueId projected = g.reshape(g.linear(g.reshape(mixed, {batch * 13, 32}), 32), {13, batch, 32});
  return {g.add(g.transpose(projected, {1, 0, 2}), x)};
}

void add_channels_last_pools(Cases& cases) {
  const auto pools = [&](const std::string& name, const Ints& shape, const WindowSpec& window) {
    const auto pool = [=](GraphBuilder& g, ValueId x) {
      return g.transpose(g.max_pool(g.transpose(x, {0, 3, 1, 2}), window), {0, 2, 3, 1});
    };
    const Tensor halves = random_tensor(DataType::Float32, shape, 1, -9, 1);
    halves.elements<float>()[halves.count() / 2] = std::numeric_limits<float>::quiet_NaN();
    Case& real = cases.real("tiled_pool_fp16_" + name, [=](GraphBuilder& g) -> Values {
      return {g.cast(pool(g, g.input(to_shape(shape), DataType::Float16)), DataType::Float16)};
    });
    real.inputs = {{halves.cast(DataType::Float16)}};
    cases.exact("tiled_pool_int8_" + name, [=](GraphBuilder& g) -> Values {
      return {pool(g, g.input(to_shape(shape), DataType::Int8))};
    });
  };
  pools("3x3_stride_2", {3, 7, 9, 48}, {{3}, {2}});
  pools("dilated", {2, 9, 8, 16}, {{3, 2}, {1, 2}, {2, 1}, {2, 0, 1, 1}});
  pools("13x5", {2, 35, 6, 144}, {{13, 5}});
  cases.quantized("tiled_pool_to_codes", 0.01, [](GraphBuilder& g) -> Values {
    const ValueId x = g.transpose(g.input({2, 5, 7, 24}, DataType::Float16), {0, 3, 1, 2});
    const ValueId pooled = g.max_pool(x, {{5}});
    return {g.transpose(g.qdq(pooled, 0.01F), {0, 2, 3, 1}), g.relu(x)};
  });
  cases.quantized("tiled_pool_of_codes", 0, [](GraphBuilder& g) -> Values {
    const ValueId x = g.qdq(g.transpose(g.input({2, 9, 7, 32}), {0, 3, 1, 2}), 0.01F, 5);
    return {g.transpose(g.max_pool(x, {{4}, {2}}), {0, 2, 3, 1})};
  });
}

}  // namespace

void add_tiled_cases(Cases& cases) {
  add_half_attentions(cases);
  add_channels_last_pools(cases);
  cases.product("sequence_first_attention", sequence_first_attention).shapes = {{3}, {1}};
}

}  // namespace pumice::test
