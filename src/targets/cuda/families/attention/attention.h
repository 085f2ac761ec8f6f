// An Attention as a plain value, and the kernels on tensor cores that may run it.
#pragma once

#include "ir/ops.h"
#include "targets/cuda/arch/target.h"
#include "targets/cuda/codegen/matrix_access.h"

namespace pumice::cuda {

constexpr int kMaskSpans = 4;

/// Each tensor ends with the axes [row, column], and those before count its heads in the same order.
struct AttentionProblem {
  MatrixView q, k, v, y;
  Attention op;
  Dim heads, queries, keys;
  /// What tensor cores multiply in.
  Arithmetic arithmetic = Arithmetic::Fp32;
  std::optional<MatrixView> mask;
  /// For each query, what kernels/generic/mask_spans.cuh found in its row of the mask.
  std::optional<MatrixView> spans;
  /// Its heads are those of the keys, and each has the queries of several of the model's.
  bool groups_heads = false;

  std::int64_t key_size() const { return q.columns().value(); }
  std::int64_t value_size() const { return v.columns().value(); }
  DataType element() const { return type_of(arithmetic).element; }
  int element_bytes() const { return size_of(element()); }
  /// Whether it can be copied as it is, a vector at a time.
  bool lies_as_vectors(const MatrixView& matrix) const {
    return matrix.view.type.element == element() && matrix.has_vectors(kVectorBytes / element_bytes());
  }
  /// What it reads and writes.
  double traffic_bytes(const Storage& storage) const {
    return element_bytes() *
           static_cast<double>(storage.optimum(heads * (queries + keys)) * (key_size() + value_size()));
  }
};

/// In elements.
inline const Dim& row_pitch_of(const MatrixView& matrix) {
  return matrix.view.strides[matrix.column_axis - 1];
}

/// What kernels/sm80/running_softmax.cuh needs.
void write_running_softmax(KernelWriter& writer, const AttentionProblem& problem);

std::vector<Candidate> mma_sync_attentions(const AttentionProblem& given, const Storage& storage,
                                           const Target& target);
/// There are none unless the copy engine can fetch the queries, the keys and the values.
std::vector<Candidate> wgmma_attentions(const AttentionProblem& problem, const Storage& storage,
                                        const Target& target);

}  // namespace pumice::cuda
