// [work on each channel ->] [1x1 ->] 3x3 -> 1x1, where nothing else reads what lies between -> one kernel.
#pragma once

#include "targets/cuda/plan/regions.h"

namespace pumice::cuda {

void find_blocks(const Lowering& lowering, Regions& regions);
/// Its first step: several residual blocks in one kernel.
void find_block_runs(const Lowering& lowering, Regions& regions);

/// A global average pool with the classifier after it.
void find_pooled_products(const Lowering& lowering, Regions& regions);

}  // namespace pumice::cuda
