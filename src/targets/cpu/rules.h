// The CPU target's rules. They lie outside its module, so that the manual can list them without loading it.
#pragma once

#include "ir/decisions.h"

namespace pumice::cpu {

extern const Rule kViewRule;
extern const Rule kLayoutCopyRule;
extern const Rule kPostOpsRule;
extern const Rule kDirectKernelRule;
extern const Rule kMergedGroupsRule;
extern const Rule kWinogradRule;
extern const Rule kInt8Rule;
extern const Rule kInt8SplitRule;
extern const Rule kNarrowFloatRule;
extern const Rule kSparseRule;

}  // namespace pumice::cpu
