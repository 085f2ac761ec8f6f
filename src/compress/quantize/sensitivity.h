// Which layers must stay in floating point for the outputs to stay within a limit.
#pragma once

#include "compress/quantize/placement.h"
#include "compress/rewrite/rewrite.h"

namespace pumice::qdq {

/// Takes the most sensitive out of `layers`, as few as it finds to be enough, and reports each.
void keep_within_error(Rewrite& rewrite, const Editor& editor, const TensorNumbers& scales, double max_error,
                       std::set<int>& layers);

}  // namespace pumice::qdq
