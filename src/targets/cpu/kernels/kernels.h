// The kernels, one function for each primitive that has its own.
#pragma once

#include "targets/cpu/kernels/kernel_builder.h"

namespace pumice::cpu {

/// For any node but If and Loop.
void add_kernel(KernelBuilder& k);

/// For any primitive that as_loops() knows.
void add_general_loops(KernelBuilder& k);

void add_kernel(KernelBuilder& k, const Conv& op);
void add_kernel(KernelBuilder& k, const MatMul& op);
void add_kernel(KernelBuilder& k, const Attention& op);
void add_kernel(KernelBuilder& k, const Pool& op);
void add_kernel(KernelBuilder& k, const Softmax& op);
void add_kernel(KernelBuilder& k, const LayerNorm& op);
void add_kernel(KernelBuilder& k, const Scatter& op);
void add_kernel(KernelBuilder& k, const Cumulative& op);
void add_kernel(KernelBuilder& k, const TopK& op);
void add_kernel(KernelBuilder& k, const NonZero& op);
void add_kernel(KernelBuilder& k, const NonMaxSuppression& op);
void add_kernel(KernelBuilder& k, const Custom& op);

/// What joins two values under the reducer.
ScalarOp combining_op(Reducer reducer);

/// Such a node's outputs are dense and row-major, and it does not trust their views' sizes, which it may set.
bool sizes_own_outputs(const Node& node);

/// Makes `size` equal `value`, by setting its symbol if that comes from data. It fails the run, naming the
/// node, if the engine has no room for so many.
void set_data_size(const Graph& graph, const Node& node, const Dim& size, std::int64_t value, Ints& symbols);

/// Softmax of `rows` dense rows. `to` may be `from`.
void softmax_rows(const float* from, float* to, std::int64_t rows, std::int64_t length, bool logarithm);

}  // namespace pumice::cpu
