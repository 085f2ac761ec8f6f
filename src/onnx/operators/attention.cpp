// Attention, its linear kind, and rotary embeddings.
#include "onnx/operators/attention.h"

#include <cmath>

#include "base/element_types.h"
#include "onnx/limits.h"
#include "onnx/operator_table.h"
#include "onnx/operators/repeat.h"

namespace pumice::onnx {
namespace {

/// [B, S, H * D] as [B, S, H, D].
Array split_heads(Array x, std::int64_t heads) {
  require(x.rank() == 3 && heads > 0 && x.size(2) % heads == 0,
          "the number of heads does not divide the width of an input");
  return reshape(x, {x.dim(0), x.dim(1), heads, x.size(2) / heads});
}

/// An input as [B, H, S, D].
Array heads_of(const Call& c, Array x, std::string_view head_count) {
  return heads_first(x, c.count(head_count, x.rank() == 4 ? std::optional(1) : std::nullopt));
}

/// How many keys a query sees on one side of its own position. Nothing if there is no bound.
std::optional<std::int64_t> window_side(const Call& c, std::string_view name) {
  const std::int64_t size = c.integer(name, -1);
  require(size >= -1, "a window's size must be -1 or more");
  return size == -1 || size >= kLongestAxis ? std::nullopt : std::optional(size);
}

/// The given mask, the causal one, the window and the padding, as one addend of the scores [B, H, M, N].
std::optional<Array> attention_bias(const Call& c, const Shape& scores, const Dim& past, DataType type) {
  std::optional<Array> bias;
  const auto add = [&](Array more) { bias = bias ? binary(ScalarOp::Add, *bias, more) : more; };
  const auto unless = [&](Formula& f, Scalar attends) {
    return select(attends, f.real(0, type), kMaskedOut);
  };
  if (c.has(3)) {
    Array mask = c.input(3);
    if (Formula f(mask); is_float(mask.element()) && size_of(mask.element()) == 2) {
      // The lowest number of the mask's type hides a key, as it does in ONNX Runtime.
      const double lowest = -pumice::element_type(mask.element()).highest;
      mask = f.pointwise(cast(select(f(mask) <= lowest, kMaskedOut, f(mask)), type));
    } else if (mask.computed_as() != type) {
      mask = f.pointwise(mask.element() == DataType::Bool ? unless(f, f(mask)) : cast(f(mask), type));
    }
    // From opset 24 a mask may stop short of the keys.
    if (c.opset >= 24 && mask.rank() > 0 && c.builder.least(scores[3] - mask.dim(-1)) > 0) {
      const Shape none(mask.rank());
      mask = c.builder.add(Pad{Pad::Mode::Constant, none,
                               with_size(none, mask.rank() - 1, scores[3] - mask.dim(-1)), kMaskedOut},
                           {mask});
    }
    add(mask);
  }
  const std::optional<std::int64_t> before = window_side(c, "left_window_size");
  std::optional<std::int64_t> after = window_side(c, "right_window_size");
  if (c.flag("is_causal")) after = 0;
  if (!before && !after && !c.has(6)) return bias;

  Formula f(c.builder);
  const int rank = c.has(6) ? 4 : 2;
  const Scalar key = f.coordinate(rank - 1);
  Scalar first_query = f.size(past);
  std::optional<Scalar> attends;
  const auto also = [&](Scalar holds) { attends = attends ? *attends & holds : holds; };
  if (c.has(6)) {
    // The queries are the last of the keys that are not padding.
    const Scalar given = f.at(conform(c.indices(6), {scores[0]}), {f.coordinate(0)});
    const Scalar length = cast(clamp(given, 0, kLongestAxis), DataType::Int32);
    first_query = length - f.size(scores[2]);
    also(key < length);
  }
  const Scalar distance = key - f.coordinate(rank - 2) - first_query;
  if (before) also(distance >= f.integer(-*before));
  if (after) also(distance <= f.integer(*after));
  const Shape plane{before || after ? scores[2] : 1, scores[3]};
  add(f.loops(c.has(6) ? Shape{scores[0], 1} + plane : plane, unless(f, *attends)));
  return bias;
}

/// The scores after each of four steps: the product, the soft cap, the bias and the softmax.
Arrays attention_stages(Array q, Array k, float scale, float cap, std::optional<Array> bias) {
  Formula f(q);
  Arrays stages{f.pointwise(f(matmul(q, transpose(k, {0, 1, 3, 2}))) * scale)};
  Formula g(q);
  stages.push_back(cap > 0 ? g.pointwise(apply(ScalarOp::Tanh, {g(stages.back()) / cap}) * cap)
                           : stages.back());
  stages.push_back(bias ? binary(ScalarOp::Add, stages.back(), *bias) : stages.back());
  Array weights = q.builder->add(Softmax{3}, {stages.back()});
  if (Formula h(q); bias) {
    const Array highest = reduce(stages.back(), Reducer::Max, {3});
    weights = h.pointwise(select(h(highest) <= Attention::kHiddenScore, 0, h(weights)));
  }
  stages.push_back(weights);
  return stages;
}

Results lower_attention(Call& c) {
  const Array q = heads_of(c, c.floats(0), "q_num_heads");
  Array keys = heads_of(c, c.like(1, q), "kv_num_heads"), values = heads_of(c, c.floats(2), "kv_num_heads");
  const Dim past = c.has(4) ? c.input(4).dim(2) : 0;
  if (c.has(4)) keys = concat({c.of_rank(c.like(4, keys), 4), keys}, 2);
  if (c.has(5)) values = concat({c.of_rank(c.like(5, values), 4), values}, 2);
  const Array k = with_repeated_heads(keys, q.size(1)), v = with_repeated_heads(values, q.size(1));
  const std::optional<Array> bias =
      attention_bias(c, with_size(q.shape(), 3, k.dim(2)), past, q.computed_as());
  const float scale = c.real("scale", 1 / std::sqrt(static_cast<float>(q.size(3)))),
              cap = c.real("softcap", 0);

  const Array y = attend(q, k, v, scale, cap, bias);
  Arrays results{convert(c.input(0).rank() == 3 ? heads_merged(y) : y, q.element()), keys, values};
  const std::int64_t stage = c.integer("qk_matmul_output_mode", 0);
  if (c.wants(3))
    results.push_back(
        convert(attention_stages(q, k, scale, cap, bias)[positive_axis(stage, 4)], q.element()));
  return results;
}

/// The state [B, H, D, E] decays, and then takes in the outer product of each key and value.
Results lower_linear_attention(Call& c) {
  const std::int64_t key_heads = c.count("kv_num_heads");
  // With v_num_heads, a group of heads of the state shares each head of queries and keys.
  const bool has_value_heads = c.integer("v_num_heads", 0) != 0;
  const std::int64_t heads = has_value_heads ? c.count("v_num_heads") : key_heads;
  const std::int64_t query_heads = has_value_heads ? heads : c.count("q_num_heads");
  require(query_heads % heads == 0, "the heads of keys do not divide those of queries");
  const auto repeated = [](Array x, std::int64_t given, std::int64_t wanted) {
    if (given == wanted) return split_heads(x, given);
    return move_axis(with_repeated_heads(heads_first(x, given), wanted), 1, 2);
  };
  const std::string_view rule = c.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const Array q = repeated(c.of_rank(c.floats(0), 3), c.count("q_num_heads"), query_heads);
  const Array k = repeated(c.of_rank(c.like(1, q), 3), key_heads, heads);
  const Array v = split_heads(c.like(2, q), heads);
  const Dim batch = q.dim(0);
  const Shape state_shape{batch, heads, k.dim(3), v.dim(3)};
  const Array initial =
      c.has(3) ? conform(c.floats(3), state_shape) : filled(c.builder, state_shape, 0, q.element());
  const std::optional<Array> decay =
      rule.starts_with("gated") ? std::optional(split_heads(c.floats(4), heads)) : std::nullopt;
  const std::optional<Array> rate =
      rule.ends_with("delta") ? std::optional(insert_axis(c.of_rank(c.floats(5), 3), 3)) : std::nullopt;

  const auto step = [&](Builder& body, Array number, const Arrays& carried) {
    // [B, H, 1, width].
    const auto now = [&](Array x) { return insert_axis(gather(body.capture(x), number, 1), 2); };
    const auto column = [](Array row) { return transpose(row, {0, 1, 3, 2}); };
    Array state = carried[0], value = now(v);
    if (decay) state = binary(ScalarOp::Mul, state, unary(ScalarOp::Exp, column(now(*decay))));
    if (rate) value = binary(ScalarOp::Mul, binary(ScalarOp::Sub, value, matmul(now(k), state)), now(*rate));
    state = binary(ScalarOp::Add, state, binary(ScalarOp::Mul, column(now(k)), value));
    Trip trip{{state}, {matmul(reshape(now(q), {batch, heads, query_heads / heads, q.dim(3)}), state)}};
    if (c.wants(2)) trip.stacked.push_back(state);
    return trip;
  };
  const Arrays results = repeat(c.builder, q.dim(1), {convert(initial, q.computed_as())}, step);
  const float scale =
      c.real("scale", 0) != 0 ? c.real("scale", 0) : 1 / std::sqrt(static_cast<float>(q.size(3)));
  Formula f(c.builder);
  const Array y =
      f.pointwise(f(move_axis(reshape(results[1], {q.dim(1), batch, v.dim(3) * query_heads}), 0, 1)) * scale);
  Arrays outputs{convert(y, q.element()), convert(results[0], initial.element())};
  if (c.wants(2)) outputs.push_back(convert(move_axis(results[2], 0, 1), initial.element()));
  return outputs;
}

Results lower_rotary_embedding(Call& c) {
  const Array input = c.floats(0);
  const Array x = input.rank() == 4 ? input : split_heads(input, c.count("num_heads"));
  const int time_axis = input.rank() == 4 ? 2 : 1;
  const std::int64_t rotated =
      c.integer("rotary_embedding_dim", 0) == 0 ? x.size(3) : c.count("rotary_embedding_dim");
  require(rotated % 2 == 0 && rotated <= x.size(3),
          "the rotated width must be even, and no more than a head's");
  Formula f(c.builder);
  Scalars at = f.coordinates(4);
  const Scalar own = f.at(x, at), i = at[3], half = f.integer(rotated / 2);
  const bool interleaved = c.flag("interleaved");
  const Scalar pair = interleaved ? i / 2 : i % half, is_first = interleaved ? equal(i % 2, 0) : i < half;
  const auto angle = [&](int index) {
    const Array table =
        c.has(3) ? gather(c.of_rank(c.like(index, x), 2), c.of_rank(c.indices(3), 2), 0) : c.like(index, x);
    const Array fitted = conform(table, {table.dim(0) == 1 ? 1 : x.dim(0), x.dim(time_axis), rotated / 2});
    return f.at(fitted, {table.dim(0) == 1 ? Scalar(0) : at[0], at[time_axis], pair});
  };
  const Scalar cosine = angle(1), sine = angle(2), gap = interleaved ? f.integer(1) : half;
  at[3] = select(is_first, i + gap, i - gap);
  const Scalar turned = own * cosine + select(is_first, -sine, sine) * f.at(x, at);
  return reshape(
      f.loops(x.shape(), rotated == x.size(3) ? turned : select(i < f.integer(rotated), turned, own)),
      input.shape());
}

}  // namespace

Array heads_first(Array x, std::int64_t heads) {
  return x.rank() == 4 ? x : transpose(split_heads(x, heads), {0, 2, 1, 3});
}

Array heads_merged(Array x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Array with_repeated_heads(Array x, std::int64_t heads) {
  if (x.size(1) == heads) return x;
  require(x.size(1) > 0 && heads % x.size(1) == 0, "the heads of keys do not divide those of queries");
  // In this form, which exporters write too, a GPU reads the heads where they lie.
  const Array grouped = insert_axis(x, 2);
  return reshape(expand(grouped, with_size(grouped.shape(), 2, heads / x.size(1))),
                 with_size(x.shape(), 1, heads));
}

Array attend(Array q, Array k, Array v, float scale, float cap, std::optional<Array> bias) {
  if (cap > 0) return matmul(attention_stages(q, k, scale, cap, bias).back(), v);
  return q.builder->add(Attention{scale, bias.has_value()}, bias ? Arrays{q, k, v, *bias} : Arrays{q, k, v});
}

Operators attention_operators() {
  return {
      {"Attention", 23, lower_attention, OperatorKind::Conversion},
      {"LinearAttention", 27, lower_linear_attention, OperatorKind::Conversion},
      {"RotaryEmbedding", 23, lower_rotary_embedding},
  };
}

}  // namespace pumice::onnx
