#pragma once

#include "targets/cpu/kernels/kernel_builder.h"
#include "targets/cpu/kernels/onednn.h"

namespace pumice::cpu {

struct PostOps {
  std::vector<onednn::PostOp> ops;
  /// Why oneDNN cannot apply the epilogue. Empty if it can.
  std::string obstacle;
};

/// The epilogue of the builder's node, as oneDNN's post-ops. A residual must already lie where the output
/// will.
PostOps to_post_ops(const KernelBuilder& k, const Expr& epilogue);

/// Whether an epilogue's operand lies where the output will, so that the sums must go elsewhere.
bool output_holds_operand(const KernelBuilder& k);

}  // namespace pumice::cpu
