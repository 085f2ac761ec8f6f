#include <algorithm>

#include "base/vectorised.h"
#include "targets/cpu/kernels/attention_lanes.h"
#include "targets/cpu/kernels/kernels.h"
#include "targets/cpu/kernels/matrix_stack.h"

namespace pumice::cpu {
namespace {

void mask_row(float* scores, const float* mask, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) scores[i] = with_mask(scores[i], mask[i]);
}

bool hides_every_key(const float* scores, std::int64_t count) {
  return std::all_of(scores, scores + count, [](float score) { return score <= Attention::kHiddenScore; });
}

StridedMatrix rows_of_head(const View& view, std::int64_t head, std::int64_t first_row = 0) {
  return {view.data<float>() + offset_of(view, 2, head) + first_row * view.strides[2], view.strides[2],
          view.strides[3]};
}

struct AttentionKernel {
  /// The keys are transposed.
  MatrixStack queries, keys, values, result;
  std::optional<View> mask;
  Attention op;

  std::int64_t heads() const { return result.view.sizes[0] * result.view.sizes[1]; }
  std::int64_t query_count() const { return queries.view.sizes[2]; }
  std::int64_t key_count() const { return values.view.sizes[2]; }
  std::int64_t key_size() const { return queries.view.sizes[3]; }
  bool fills_vectors() const { return query_count() >= vector_floats(); }

  void run_in_lanes() const {
    const std::int64_t lanes = vector_floats(), vectors = ceil_div(query_count(), lanes);
    const std::int64_t blocks = ceil_div(vectors, std::min(QueryBlock::kMostVectors, query_count() / lanes));
    const auto attend = vectorised<attend_in_lanes<4>, attend_in_lanes<8>, attend_in_lanes<16>>();
    const View key_rows = keys.view.transposed({0, 1, 3, 2});
    parallel_for(
        heads() * blocks, query_count() / blocks * key_count() * key_size(),
        [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t i = begin; i < end; ++i) {
            const std::int64_t head = i / blocks, first = i % blocks * vectors / blocks;
            const std::int64_t own = (i % blocks + 1) * vectors / blocks - first;
            const std::int64_t row = std::min(first * lanes, query_count() - own * lanes);
            attend({rows_of_head(queries.view, head, row), rows_of_head(key_rows, head),
                    rows_of_head(values.view, head), mask ? rows_of_head(*mask, head, row) : StridedMatrix{},
                    rows_of_head(result.view, head, row), own, key_count(), key_size(), values.view.sizes[3],
                    first * lanes - row, op});
          }
        });
  }

  void run_in_rows() const {
    const std::int64_t count = query_count() * key_count();
    parallel_for(heads(), count * key_size(), [&](std::int64_t begin, std::int64_t end) {
      auto* scores = reinterpret_cast<float*>(thread_scratch(count * size_of(DataType::Float32)));
      for (std::int64_t head = begin; head < end; ++head) attend_in_rows(head, scores);
    });
  }

  void attend_in_rows(std::int64_t head, float* scores) const {
    const std::int64_t rows = query_count(), count = key_count();
    onednn::multiply(queries.matrix(head), keys.matrix(head), {rows, count, key_size()}, op.scale, scores,
                     count);
    Ints hidden_rows;
    for (std::int64_t row = 0; mask && row < rows; ++row) {
      vectorised<mask_row>()(scores + row * count, rows_of_head(*mask, head, row).data, count);
      if (op.zeroes_hidden_rows && hides_every_key(scores + row * count, count)) hidden_rows.push_back(row);
    }
    softmax_rows(scores, scores, rows, count, false);
    for (const std::int64_t row : hidden_rows) std::fill_n(scores + row * count, count, 0);
    onednn::multiply({scores, count}, values.matrix(head), {rows, values.view.sizes[3], count}, 1,
                     result.start(head), result.pitch);
  }
};

/// Floats that are dense along the keys, or along the queries where those lie in lanes.
View readable_mask(KernelBuilder& k, const Ints& score_sizes, bool in_lanes) {
  const View mask = k.input(3);
  Ints sizes(score_sizes.size() - mask.rank(), 1);
  sizes.insert(sizes.end(), mask.sizes.begin(), mask.sizes.end());
  sizes.back() = score_sizes.back();
  return k.readable(mask.broadcast(sizes), DataType::Float32, with_axis_last(row_major(4), in_lanes ? 2 : 3))
      .broadcast(score_sizes);
}

}  // namespace

void add_kernel(KernelBuilder& k, const Attention& op) {
  k.set_name("blocked attention");
  const View& output = k.output();
  if (k.site().inputs[2].count() == 0) return k.map(ExprBuilder().finish(0), {}, output);
  AttentionKernel attention{readable_stack(k, k.input(0)),
                            readable_stack(k, k.input(1).transposed({0, 1, 3, 2})),
                            readable_stack(k, k.input(2))};
  attention.op = op;
  if (k.node().inputs.size() > 3)
    attention.mask =
        readable_mask(k, {output.sizes[0], output.sizes[1], output.sizes[2], attention.key_count()},
                      attention.fills_vectors());
  const auto attend_into = [&](const View& result) {
    attention.result = *MatrixStack::of(result);
    k.then([attention] { attention.fills_vectors() ? attention.run_in_lanes() : attention.run_in_rows(); });
  };
  writable_stack(k) ? attend_into(output)
                    : k.write_dense(output, DataType::Float32, row_major(4), attend_into);
}

}  // namespace pumice::cpu
