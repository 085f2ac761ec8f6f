// ONNX Runtime's own attention operators and its rotary embedding.
#include <cmath>

#include "base/text.h"
#include "engine/carry.h"
#include "onnx/operator_table.h"
#include "onnx/operators/attention.h"
#include "onnx/sizes_from_data.h"

namespace pumice::onnx {
namespace {

/// Each is [B, H, S, D].
struct Heads {
  Array q, k, v;
};

/// Splits [B, S, widths of q, k and v together].
Arrays split_projection(Array joined, const Ints& widths) {
  require(joined.dim(-1) == widths[0] + widths[1] + widths[2],
          "the widths of its queries, keys and values do not add up to that of the tensor that holds them");
  const int axis = joined.rank() - 1;
  return {slice_axis(joined, axis, 0, widths[0]), slice_axis(joined, axis, widths[0], widths[1]),
          slice_axis(joined, axis, widths[0] + widths[1], widths[2])};
}

float score_scale(const Call& c, Array q) {
  const float given = c.real("scale", 0);
  return given != 0 ? given : 1 / std::sqrt(static_cast<float>(q.size(3)));
}

/// 0 for the keys that the mask keeps, and `hidden` for the others. It broadcasts to `scores`.
Array padding_bias(Array mask, const Shape& scores, double hidden, DataType type) {
  const Dim batch = scores[0];
  Formula f(mask);
  const auto unless = [&](Scalar keeps) { return select(keeps, f.real(0, type), hidden); };
  if (mask.rank() == 2 || mask.rank() == 3) {
    const Dim queries = mask.rank() == 3 ? scores[2] : 1;
    const Array rows = mask.rank() == 3 ? mask : insert_axis(mask, 1);
    return f.pointwise(unless(f(insert_axis(conform(rows, {batch, queries, scores[3]}), 1)) > 0));
  }
  // It lists where each row's keys end, and then perhaps where they start.
  const bool has_starts = mask.rank() == 1 && mask.dim(0) == batch * 2;
  if (mask.rank() != 1 || (!has_starts && never_equal(mask.dim(0), batch))) {
    refuse(fmt::format("its mask is {}, a form that Pumice does not support", mask.text()),
           "give the mask as [batch, keys], [batch, queries, keys], or a length for each row");
  }
  const Array bounds = has_starts ? mask : conform(mask, {batch});
  const Scalar key = cast(f.coordinate(3), bounds.element());
  Scalar keeps = key < f.at(bounds, {f.coordinate(0)});
  if (has_starts) keeps = keeps & (key >= f.at(bounds, {f.coordinate(0) + f.size(batch)}));
  return f.loops({batch, 1, 1, scores[3]}, unless(keeps));
}

/// What Attention and MultiHeadAttention share. `past` of the keys come before the queries.
Array masked_attention(const Call& c, const Heads& heads, const Dim& past, int mask_input,
                       const Item& added) {
  const Shape scores = with_size(heads.q.shape(), 3, heads.k.dim(2));
  const DataType type = heads.q.computed_as();
  const float hidden = c.real("mask_filter_value", -10000);
  std::optional<Array> bias = added.tensor;
  const auto add = [&](Array more) { bias = bias ? binary(ScalarOp::Add, *bias, more) : more; };
  if (c.has(mask_input)) {
    const Array mask = c.indices(mask_input);
    // One value for all of a row's keys changes no softmax.
    if (mask.rank() != 2 || mask.dim(1) != 1) add(padding_bias(mask, scores, hidden, type));
  }
  if (c.flag("unidirectional") && scores[2] != 1) {
    Formula f(c.builder);
    const Scalar is_earlier = f.coordinate(1) <= f.coordinate(0) + f.size(past);
    add(f.loops({scores[2], scores[3]}, select(is_earlier, f.real(0, type), kMaskedOut)));
  }
  const Attention op{score_scale(c, heads.q)};
  Arrays inputs{heads.q, heads.k, heads.v};
  if (bias) inputs.push_back(*bias);
  return heads_merged(c.builder.add(op, inputs));
}

Item added_scores(const Call& c, int index) { return c.has(index) ? c.of_rank(c.floats(index), 4) : Item(); }

Array after_past(Array past, Array present) { return concat({past, convert(present, past.element())}, 2); }

/// `joined` is the product that gives the queries, the keys and the values.
Results projected_attention(const Call& c, Array joined, int mask_input, int past_input, const Item& added) {
  c.require_default("do_rotary", 0);
  c.require_default("past_present_share_buffer", 0);
  c.attribute("rotary_embedding_dim");  // It means nothing without do_rotary.
  const std::int64_t count = c.count("num_heads");
  const Ints widths =
      c.list("qkv_hidden_sizes").empty() ? Ints(3, joined.size(2) / 3) : c.sizes("qkv_hidden_sizes", 3, 1);
  const Arrays parts = split_projection(joined, widths);
  Heads heads{heads_first(parts[0], count), heads_first(parts[1], count), heads_first(parts[2], count)};
  Dim past_length = 0;
  if (c.has(past_input)) {
    const Array past = c.of_rank(c.floats(past_input), 5);
    require(past.dim(0) == 2, "its past must hold keys and values");
    past_length = past.dim(3);
    heads.k = after_past(remove_axes(slice_axis(past, 0, 0, 1), {0}), heads.k);
    heads.v = after_past(remove_axes(slice_axis(past, 0, 1, 1), {0}), heads.v);
  }
  const Array y = masked_attention(c, heads, past_length, mask_input, added);
  if (!c.wants(1)) return y;
  return Arrays{y, stack({heads.k, heads.v}, 0)};
}

Results lower_ort_attention(Call& c) {
  const Array x = c.of_rank(c.floats(0), 3);
  const std::optional<Array> bias = c.has(2) ? std::optional(c.of_rank(c.like(2, x), 1)) : std::nullopt;
  return projected_attention(c, matmul(x, c.of_rank(c.like(1, x), 2), bias), 3, 4, added_scores(c, 5));
}

Results lower_quantized_attention(Call& c) {
  const Array joined = lower_as("com.microsoft:MatMulIntegerToFloat", c,
                                {c.of_rank(c.integers(0), 3), c.of_rank(c.integers(1), 2), c.floats(3),
                                 c.floats(4), c.optional(6), c.optional(7), c.floats(2)});
  return projected_attention(c, joined, 5, 8, {});
}

/// Part `index` of [B, S, H, parts, D].
Array packed_part(Array packed, int index) {
  return transpose(remove_axes(slice_axis(packed, 3, index, 1), {3}), {0, 2, 1, 3});
}

Heads multi_head_inputs(const Call& c) {
  const std::int64_t count = c.count("num_heads");
  const Array query = c.floats(0);
  if (!c.has(2)) {
    const Array packed = c.of_rank(c.has(1) ? c.like(1, query) : query, 5);
    require(packed.dim(2) == count && packed.dim(3) == (c.has(1) ? 2 : 3),
            "its packed input is not [batch, length, heads, parts, width]");
    if (c.has(3)) refuse("it has a bias for packed inputs", "add the bias in the product before it");
    if (c.has(1)) return {heads_first(query, count), packed_part(packed, 0), packed_part(packed, 1)};
    return {packed_part(packed, 0), packed_part(packed, 1), packed_part(packed, 2)};
  }
  Arrays parts{c.of_rank(query, 3), c.like(1, query), c.like(2, query)};
  if (c.has(3)) {
    const Array joined = c.of_rank(c.like(3, query), 1);
    const std::int64_t width = query.size(2);
    require(joined.size(0) > 2 * width, "its bias is too short");
    const Arrays biases = split_projection(joined, {width, width, joined.size(0) - 2 * width});
    // Keys and values that are already split into heads come from a cache, and have had their bias.
    for (int i = 0; i < 3; ++i)
      if (parts[i].rank() == 3) parts[i] = binary(ScalarOp::Add, parts[i], biases[i]);
  }
  return {heads_first(parts[0], count), heads_first(parts[1], count), heads_first(parts[2], count)};
}

Results lower_multi_head_attention(Call& c) {
  Heads heads = multi_head_inputs(c);
  Dim past_length = 0;
  if (c.has(6)) {
    past_length = c.floats(6).dim(2);
    heads.k = after_past(c.of_rank(c.floats(6), 4), heads.k);
    heads.v = after_past(c.of_rank(c.floats(7), 4), heads.v);
  }
  return Arrays{masked_attention(c, heads, past_length, 4, added_scores(c, 5)), heads.k, heads.v};
}

/// `positions` are [B or 1, S]. The tables' width says how much of each head is rotated.
Array rotated(const Call& c, Array x, std::int64_t heads, Array positions, int tables, bool interleaved) {
  const Array cosines = c.of_rank(c.floats(tables), 2);
  return lower_with("RotaryEmbedding", c, {x, cosines, c.floats(tables + 1), positions},
                    {integer_attribute("num_heads", heads), integer_attribute("interleaved", interleaved),
                     integer_attribute("rotary_embedding_dim", cosines.size(1) * 2)});
}

Results lower_ort_rotary_embedding(Call& c) {
  c.require_default("is_packed_batching", 0);
  if (c.real("scale", 1) != 1) refuse("its attribute \"scale\" is not 1", "scale its tables instead");
  const Array x = c.floats(0);
  const std::int64_t width = c.floats(2).size(1) * 2;
  const std::int64_t listed_width = c.integer("rotary_embedding_dim", 0);
  require(width > 0 && (listed_width == 0 || listed_width == width),
          "its tables must have one column for each pair that it rotates");
  const std::int64_t listed_heads = c.integer("num_heads", 0);
  Array positions = c.indices(1);
  if (positions.rank() < 2) {
    // One number is the position of the first token.
    Formula f(c.builder);
    positions = f.loops({1, x.dim(-2)}, f.only(positions) + cast(f.coordinate(1), positions.element()));
  }
  return rotated(c, x, listed_width == 0 ? x.size(-1) / width : listed_heads, positions, 2,
                 c.flag("interleaved"));
}

Heads grouped_inputs(const Call& c) {
  const std::int64_t query_heads = c.count("num_heads");
  const std::int64_t key_heads = c.count("kv_num_heads");
  const Array query = c.of_rank(c.floats(0), 3);
  const std::int64_t width = query.size(2) / (query_heads + 2 * key_heads);
  const Arrays parts =
      c.has(1) ? Arrays{query, c.of_rank(c.like(1, query), 3), c.of_rank(c.like(2, query), 3)}
               : split_projection(query, {query_heads * width, key_heads * width, key_heads * width});
  const Array keys = heads_first(parts[1], key_heads);
  if (never_equal(keys.dim(2), query.dim(1)))
    refuse("it has more or fewer new keys than queries", "export it as MultiHeadAttention");
  const Shape shape = with_size(keys.shape(), 2, query.dim(1));
  return {heads_first(parts[0], query_heads), conform(keys, shape),
          conform(heads_first(parts[2], key_heads), shape)};
}

/// Where the tokens of each row lie in GroupQueryAttention's cache.
struct CacheRows {
  /// Of the cache that the node gives.
  Dim length;
  /// Each is [B] Int32: the tokens before this run's, and those and this run's without their padding.
  Array past, filled;
  /// A Bool scalar: the cache starts with this run.
  Array is_prompt;
  /// The past and the present are one buffer of the greatest length, as ONNX Runtime lets them be.
  bool is_shared = false;
};

CacheRows cache_rows(const Call& c, const Dim& batch, const Dim& tokens) {
  const Dim room = c.has(3) ? c.floats(3).dim(2) : 0;
  const bool is_shared = c.has(3) && output_carried_to(c.builder.import().options, c.node.inputs[3]);
  const Dim total = is_shared ? room : as_size(c.indices(6), room + tokens);
  const Dim length = c.builder.larger(total, room);
  Formula first(c.builder);
  const Scalar given = is_shared ? cast(first.only(c.indices(6)), DataType::Int32) : first.size(total);
  const Array is_prompt = first.loops({}, equal(given, first.size(tokens)));

  const Array last = c.indices(5);
  Formula f(c.builder);
  const Scalar count = cast(f(conform(reshape(last, {last.type().count()}), {batch})), DataType::Int32) + 1;
  const Array filled = f.pointwise(count);
  Formula g(c.builder);
  const Scalar row = g.at(filled, {g.coordinate(0)});
  const Scalar past = select(g.at(is_prompt, {}), 0, row - g.size(tokens));
  const Scalar fits = g.is_inside(past, room + 1) & g.is_inside(row - 1, length);
  return {length, g.loops({batch}, checked(past, fits, RunCheck::Index)), filled, is_prompt, is_shared};
}

/// The shared buffer, with each row's new tokens after its past.
Array cache_in_place(const Call& c, int past_input, Array fresh, const CacheRows& rows) {
  const Array cache = conform(c.floats(past_input), with_size(fresh.shape(), 2, rows.length));
  Formula f(c.builder);
  Scalars at = f.coordinates(4);
  at[2] = f.checked_index(cast(f.at(rows.past, {at[0]}) + at[2], DataType::Int64), rows.length);
  const Array positions = f.loops(fresh.shape(), position_in(f, at, cache.shape()));
  return convert(c.builder.add(Scatter{.has_distinct_positions = true}, {cache, positions, fresh}),
                 c.floats(0).element());
}

/// Each row's past, then its new tokens, then zeros.
Array updated_cache(const Call& c, int past_input, Array fresh, const CacheRows& rows) {
  if (rows.is_shared) return cache_in_place(c, past_input, fresh, rows);
  Formula f(c.builder);
  const Scalars at = f.coordinates(4);
  const Scalar past = f.at(rows.past, {at[0]});
  Scalar element = f.at(fresh, {at[0], at[1], at[2] - past, at[3]});
  if (c.has(3)) {
    const Array cache = conform(c.floats(past_input), with_size(fresh.shape(), 2, c.floats(3).dim(2)));
    element = select(at[2] < past, f.at(cache, at), element);
  }
  return convert(f.loops(with_size(fresh.shape(), 2, rows.length), element), c.floats(0).element());
}

Array token_positions(const Call& c, const CacheRows& rows, const Shape& shape) {
  Formula f(c.builder);
  const Scalars at = f.coordinates(2);
  if (!c.has(9)) return f.loops(shape, f.at(rows.past, {at[0]}) + at[1]);
  // Of a prompt's positions only the first is read.
  const Array given = conform(c.indices(9), shape);
  const Scalar counted = f.at(given, {0, 0}) + cast(at[1], given.element());
  return f.loops(shape, select(f.at(rows.is_prompt, {}), counted, f.at(given, at)));
}

/// The addend of the scores. With `has_sink` there is one more key, whose score is each head's sink.
Array grouped_bias(const Call& c, Array q, const CacheRows& rows, bool has_sink) {
  Formula f(c.builder);
  const Scalars at = f.coordinates(4);
  const Scalar key = at[3];
  const Scalar position = f.at(rows.past, {at[0]}) + at[2];
  const Scalar filled = f.at(rows.filled, {at[0]});
  const Scalar end = c.flag("causal", true) ? min(position + 1, filled) : filled;
  Scalar is_seen = key < end;
  if (c.integer("local_window_size", -1) != -1) {
    require(c.flag("causal", true), "it has a local window, and so must be causal");
    is_seen = is_seen & (key > position - f.integer(c.count("local_window_size")));
  }
  Scalar added = f.real(0, q.computed_as());
  bool differs_by_head = c.has(11);
  if (c.has(10)) {
    const Array given = c.of_rank(c.floats(10), 4);
    const Shape shape{given.dim(0) == 1 ? 1 : q.dim(0), given.dim(1) == 1 ? 1 : q.dim(1), q.dim(2),
                      given.dim(3)};
    added = f.at(conform(given, shape),
                 {shape[0] == 1 ? Scalar(0) : at[0], shape[1] == 1 ? Scalar(0) : at[1], at[2], key});
    added = checked(added, filled <= f.size(shape[3]), RunCheck::SizesAgree);
    differs_by_head |= shape[1] != 1;
  }
  Scalar bias = select(is_seen, added, kMaskedOut);
  if (has_sink) {
    const Scalar sink = c.has(11) ? f.at(conform(c.floats(11), {q.dim(1)}), {at[1]}) : Scalar(0);
    bias = select(equal(key, f.size(rows.length)), sink, bias);
  }
  return f.loops({q.dim(0), differs_by_head ? q.dim(1) : 1, q.dim(2), rows.length + (has_sink ? 1 : 0)},
                 bias);
}

void require_plain_cache(const Call& c) {
  c.require_default("sliding_window_cache", 0);
  c.require_default("qk_output", 0);
  c.require_default("kv_cache_bit_width", 0);
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) {
    if (c.choice(name, {"NONE", "PER_TENSOR", "PER_CHANNEL"}) != "NONE")
      refuse("its cache is quantized", "export the model with a cache of floats");
  }
  // These mean nothing without the weights of the norms, which are inputs that are refused.
  for (const std::string_view name : {"qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"})
    c.attribute(name);
}

Results lower_group_query_attention(Call& c) {
  require_plain_cache(c);
  Heads heads = grouped_inputs(c);
  const CacheRows rows = cache_rows(c, heads.q.dim(0), heads.q.dim(2));
  const bool interleaved = c.flag("rotary_interleaved");
  if (c.flag("do_rotary")) {
    const Array positions = token_positions(c, rows, {heads.q.dim(0), heads.q.dim(2)});
    heads.q = rotated(c, heads.q, heads.q.size(1), positions, 7, interleaved);
    heads.k = rotated(c, heads.k, heads.k.size(1), positions, 7, interleaved);
  } else {
    // Without do_rotary the tables and the positions mean nothing.
    for (const int index : {7, 8, 9}) c.optional(index);
  }
  const Array keys = updated_cache(c, 3, heads.k, rows);
  const Array values = updated_cache(c, 4, heads.v, rows);
  const bool has_sink = c.integer("smooth_softmax", 0) == 1 || c.has(11);
  const auto as_attended = [&](Array cache) {
    if (has_sink) cache = c.builder.add(Pad{Pad::Mode::Constant, Shape(4), {0, 0, 1, 0}}, {cache});
    return with_repeated_heads(cache, heads.q.size(1));
  };
  const Array y = attend(heads.q, as_attended(keys), as_attended(values), score_scale(c, heads.q),
                         c.real("softcap", 0), grouped_bias(c, heads.q, rows, has_sink));
  return Arrays{heads_merged(y), keys, values};
}

}  // namespace

Operators ort_attention_operators() {
  constexpr OperatorKind kProduct = OperatorKind::Product, kArithmetic = OperatorKind::Arithmetic;
  constexpr std::string_view kOwnCache = "No rotary embedding, mask of rank 4 or shared buffer for the past";
  return {
      {"com.microsoft:Attention", 1, lower_ort_attention, kProduct, {}, kOwnCache},
      {"com.microsoft:GroupQueryAttention",
       1,
       lower_group_query_attention,
       kArithmetic,
       {},
       "No quantized or sliding cache, norms of queries and keys, `query_seqlens` or output of scores"},
      {"com.microsoft:MultiHeadAttention",
       1,
       lower_multi_head_attention,
       kArithmetic,
       {},
       "No shared buffer for the past, bias for packed inputs or output of scores"},
      {"com.microsoft:QAttention", 1, lower_quantized_attention, kArithmetic, {}, kOwnCache},
      {"com.microsoft:RotaryEmbedding", 1, lower_ort_rotary_embedding, kArithmetic, {}, "No packed batches"},
  };
}

}  // namespace pumice::onnx
