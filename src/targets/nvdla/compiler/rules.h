// The compiler's rules, and how a lowering gives up.
#pragma once

#include <string>

#include "ir/decisions.h"

namespace pumice::nvdla {

extern const Rule kOperatorRule, kLimitRule, kBufferRule, kPrecisionRule, kScaleRule, kElementwiseRule,
    kLookupRule, kChannelSlicesRule, kMoveRule;

/// A node is accepted by lowering it on trial, so the check and the code cannot disagree. This ends a trial.
struct Refusal {
  Decision decision;
};

[[noreturn]] void refuse(const Rule& rule, std::string why, std::string fix = {});

/// Refuses a `number` above `most`. `what` reads as "its stride".
void require_at_most(std::int64_t number, std::int64_t most, std::string_view what, std::string_view engine);

}  // namespace pumice::nvdla
