// Which floats FP16 holds, but too coarsely for what they feed.
#pragma once

#include "passes/precision/wide_values.h"

namespace pumice {

/// Raises `needs`, which find_wide_values() gave, wherever a later step would magnify FP16's rounding.
void add_needed_digits(const Graph& graph, const KnownRanges& ranges, std::vector<WidthNeed>& needs);

}  // namespace pumice
