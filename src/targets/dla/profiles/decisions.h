// The decisions about a DLA that reports pick out.
#pragma once

#include "ir/decisions.h"

namespace pumice::dla {

/// About the engine as a whole: how it was placed, and what runs it on this machine.
extern const Rule kPlacementRule, kSimulationRule;
/// About a layer that stays on the DLA, though it may go wrong there.
extern const Rule kKnownFaultRule, kUntestedWidthRule, kHalfRangeRule;

bool is_warning(const Decision& decision);
/// Of the decisions of a layer that is not on the DLA: whether it says why.
bool is_fallback_cause(const Decision& decision);

}  // namespace pumice::dla
