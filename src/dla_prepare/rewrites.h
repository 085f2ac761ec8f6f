// The rewrites of `dla-prepare`, one to a file. Each is given every node in turn, and keeps the values of the
// node's outputs, under their names. It may build nodes that a later round has to rewrite again.
#pragma once

#include "dla_prepare/preparation.h"
#include "ir/decisions.h"

namespace pumice::prepare {

struct DlaRewrite {
  Rule rule;
  Outcome (*apply)(Preparation& preparation, const EditNode& node);
};

extern const DlaRewrite kRemoveNoOps, kFoldPad, kFoldAffine, kUnrollRecurrence, kLogicAsArithmetic,
    kExpandActivation, kSplitPool, kCountPadding, kPlainResize, kPlainDeconvolution, kSpreadDilation,
    kStayIn4d, kHoistActivation, kShuffleAsConv, kSelectionAsConv, kSumAsConv, kJoinFixed, kFoldIntoProducer,
    kFoldIntoReaders, kSplitDepthwise, kSplitLargeConv, kProductAsGemm, kArithmeticAsScale, kLeaveToGpu;

}  // namespace pumice::prepare
