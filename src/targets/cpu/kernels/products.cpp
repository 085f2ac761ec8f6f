// Conv, MatMul and Attention.
#include <fmt/core.h>

#include <algorithm>

#include "base/vectorised.h"
#include "ir/masks.h"
#include "targets/cpu/kernels/filter_product.h"
#include "targets/cpu/kernels/kernels.h"
#include "targets/cpu/loops/parallel.h"
#include "targets/cpu/rules.h"

namespace pumice::cpu {
namespace {

/// Runs the node as plain loops, unless it is a product that oneDNN takes.
bool falls_back_to_loops(KernelBuilder& k, int spatial_axes) {
  const std::vector<View>& inputs = k.site().inputs;
  const DataType type = inputs[0].computed_as();
  if (type != DataType::Float32) {
    k.record(kDirectKernelRule.declined(
        fmt::format("oneDNN does not multiply {}, so plain loops do", name_of(type)),
        "cast the operands to float32, if that is exact enough"));
  } else if (spatial_axes < 1 || spatial_axes > 3) {
    k.record(
        kDirectKernelRule.declined(fmt::format("oneDNN takes 1 to 3 spatial axes, not {}", spatial_axes)));
  } else if (inputs[0].count() != 0 && inputs[1].count() != 0) {
    return false;
  }
  add_general_loops(k);
  return true;
}

bool has_quantized_factors(const KernelBuilder& k) {
  return k.site().inputs[0].quantization && k.site().inputs[1].quantization;
}

void add_filter_product(KernelBuilder& k, const FilterProduct& product) {
  if (!has_quantized_factors(k) || !add_int8_product(k, product)) add_float_product(k, product);
}

void add_linear_layer(KernelBuilder& k, const MatMul& op) {
  View data = k.input(0);
  const std::int64_t depth = data.sizes.back(), rows = data.count() / depth;
  if (!data.reshaped({rows, depth})) {
    k.note_layout_copy(data, row_major(data.rank()), "the input");
    View dense = k.temporary(data.element, data.sizes, row_major(data.rank()));
    dense.quantization = data.quantization;
    k.copy(data, dense);
    data = dense;
  }
  data = data.reshaped({1, rows, depth})->transposed({0, 2, 1});
  const int rank = k.output().rank();
  const onednn::Geometry geometry{data.sizes, {1, k.output().sizes.back(), rows}, {1}, {1}, {1}, {0}, {0}};
  add_filter_product(k, {geometry, data, row_major(rank), rank - 1, 1, op.epilogue});
}

/// The last two axes of a view of floats, of which one is dense.
struct MatrixStack {
  View view;
  std::int64_t pitch = 0;
  bool transposed = false;

  static std::optional<MatrixStack> of(const View& view) {
    if (!view.holds(DataType::Float32)) return std::nullopt;
    for (const bool transposed : {false, true}) {
      const int dense = view.rank() - (transposed ? 2 : 1), other = view.rank() - (transposed ? 1 : 2);
      const std::int64_t pitch = view.sizes[other] == 1 ? view.sizes[dense] : view.strides[other];
      if ((view.strides[dense] == 1 || view.sizes[dense] == 1) && pitch >= view.sizes[dense])
        return MatrixStack{view, pitch, transposed};
    }
    return std::nullopt;
  }

  float* row(std::int64_t index, std::int64_t row = 0) const {
    return view.data<float>() + offset_of(view, view.rank() - 2, index) + row * (transposed ? 1 : pitch);
  }
  onednn::Matrix matrix(std::int64_t index, std::int64_t first_row = 0) const {
    return {row(index, first_row), pitch, transposed};
  }
};

/// With the leading axes of the node's output.
MatrixStack readable_stack(KernelBuilder& k, View view) {
  if (!MatrixStack::of(view)) view = k.readable(view, DataType::Float32, row_major(view.rank()));
  Ints sizes = k.output().sizes;
  std::copy(view.sizes.end() - 2, view.sizes.end(), sizes.end() - 2);
  return *MatrixStack::of(view.broadcast(sizes));
}

/// The output, if products can be written to it.
std::optional<MatrixStack> writable_stack(const KernelBuilder& k) {
  const std::optional<MatrixStack> stack = MatrixStack::of(k.output());
  return stack && !stack->transposed ? stack : std::nullopt;
}

void add_stacked_product(KernelBuilder& k, const MatMul& op) {
  k.set_name("oneDNN sgemm");
  if (has_quantized_factors(k)) {
    k.record(kInt8Rule.declined(
        "the product is computed in FP32, because its weights are not one constant matrix"));
    k.set_precision("fp32");
  }
  const MatrixStack a = readable_stack(k, k.input(0)), b = readable_stack(k, k.input(1));
  const bool is_plain = op.epilogue.empty() && has_zero_bias(k);
  const std::optional<MatrixStack> direct = is_plain ? writable_stack(k) : std::nullopt;
  const MatrixStack sums =
      direct ? *direct : *MatrixStack::of(place_for_sums(k, row_major(k.output().rank())));
  const onednn::ProductSize size{a.view.sizes.end()[-2], b.view.sizes.back(), a.view.sizes.back()};
  k.then([=, count = sums.view.count() / (size.rows * size.columns)] {
    const auto multiply = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i)
        onednn::multiply(a.matrix(i), b.matrix(i), size, 1, sums.row(i), sums.pitch);
    };
    // With few matrices, the threads share out each one.
    if (count < 2 * ThreadCount::current()) return multiply(0, count);
    parallel_for(count, size.rows * size.columns * size.depth, multiply);
  });
  if (direct) return;
  k.finish_with(op.epilogue, {sums.view, k.input(2)}, [](ExprBuilder& e, int extra) {
    return e.operand(extra, DataType::Float32) + e.operand(extra + 1, DataType::Float32);
  });
}

void mask_rows(float* scores, std::int64_t rows, std::int64_t count, const float* added, std::int64_t pitch) {
  for (std::int64_t row = 0; row < rows; ++row, scores += count, added += pitch) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i)
      scores[i] = added[i] <= kReplacingMask ? added[i] : scores[i] + added[i];
  }
}

bool hides_every_key(const float* scores, std::int64_t count) {
  return std::all_of(scores, scores + count, [](float score) { return score <= Attention::kHiddenScore; });
}

/// A block of queries at a time, whose scores stay in the thread's cache.
struct BlockedAttention {
  MatrixStack queries, keys, values, result;
  std::optional<View> mask;
  Attention op;

  void run() const {
    constexpr std::int64_t kBlockScores = 1 << 16, kFewestQueries = 16, kMostQueries = 256;
    const std::int64_t length = queries.view.sizes[2], key_count = values.view.sizes[2];
    const std::int64_t heads = result.view.sizes[0] * result.view.sizes[1];
    const std::int64_t blocks =
        ceil_div(length, std::clamp(kBlockScores / key_count, kFewestQueries, kMostQueries));
    const std::int64_t rows = ceil_div(length, blocks);
    parallel_for(
        heads * blocks, rows * key_count * queries.view.sizes[3], [&](std::int64_t begin, std::int64_t end) {
          auto* scores =
              reinterpret_cast<float*>(thread_scratch(rows * key_count * size_of(DataType::Float32)));
          for (std::int64_t i = begin; i < end; ++i) {
            const std::int64_t first = i % blocks * rows;
            if (first < length) attend(i / blocks, first, std::min(rows, length - first), scores);
          }
        });
  }

  void attend(std::int64_t head, std::int64_t first, std::int64_t rows, float* scores) const {
    const std::int64_t count = values.view.sizes[2];
    onednn::multiply(queries.matrix(head, first), keys.matrix(head), {rows, count, queries.view.sizes[3]},
                     op.scale, scores, count);
    Ints hidden_rows;
    if (mask) {
      static const auto kMaskRows = vectorised<mask_rows>();
      const float* added = mask->data<float>() + offset_of(*mask, 2, head) + first * mask->strides[2];
      kMaskRows(scores, rows, count, added, mask->strides[2]);
      for (std::int64_t row = 0; op.zeroes_hidden_rows && row < rows; ++row)
        if (hides_every_key(scores + row * count, count)) hidden_rows.push_back(row);
    }
    softmax_rows(scores, scores, rows, count, false);
    for (const std::int64_t row : hidden_rows) std::fill_n(scores + row * count, count, 0);
    onednn::multiply({scores, count}, values.matrix(head), {rows, values.view.sizes[3], count}, 1,
                     result.row(head, first), result.pitch);
  }
};

/// Floats, dense along the keys.
View readable_mask(KernelBuilder& k, const Ints& score_sizes) {
  const View mask = k.input(3);
  Ints sizes = mask.rank() == 0 ? Ints{1} : mask.sizes;
  sizes.back() = score_sizes.back();
  return k.readable(mask.broadcast(sizes), DataType::Float32, row_major(static_cast<int>(sizes.size())))
      .broadcast(score_sizes);
}

}  // namespace

void add_kernel(KernelBuilder& k, const Conv& op) {
  if (falls_back_to_loops(k, static_cast<int>(op.window.strides.size()))) return;
  const View data = k.input(0);
  const Ints& weights = k.site().inputs[1].sizes;
  const onednn::Geometry geometry{data.sizes,
                                  k.output().sizes,
                                  {weights.begin() + 2, weights.end()},
                                  op.window.strides,
                                  op.window.dilations,
                                  k.evaluate(op.window.pads_begin),
                                  k.evaluate(op.window.pads_end),
                                  op.groups};
  add_filter_product(k, {geometry, data, channels_last(data.rank()), 1, 0, op.epilogue});
}

void add_kernel(KernelBuilder& k, const MatMul& op) {
  if (falls_back_to_loops(k, 1)) return;
  const Tensor* weights = k.constant_input(1);
  weights != nullptr && weights->rank() == 2 ? add_linear_layer(k, op) : add_stacked_product(k, op);
}

void add_kernel(KernelBuilder& k, const Attention& op) {
  k.set_name("blocked attention, oneDNN sgemm");
  const View& output = k.output();
  if (k.site().inputs[2].count() == 0) return k.map(ExprBuilder().finish(0), {}, output);
  BlockedAttention attention{readable_stack(k, k.input(0)),
                             readable_stack(k, k.input(1).transposed({0, 1, 3, 2})),
                             readable_stack(k, k.input(2))};
  attention.op = op;
  if (k.node().inputs.size() > 3)
    attention.mask =
        readable_mask(k, {output.sizes[0], output.sizes[1], output.sizes[2], attention.values.view.sizes[2]});
  const auto attend_into = [&](const View& result) {
    attention.result = *MatrixStack::of(result);
    k.then([attention] { attention.run(); });
  };
  writable_stack(k) ? attend_into(output)
                    : k.write_dense(output, DataType::Float32, row_major(4), attend_into);
}

}  // namespace pumice::cpu
