#pragma once

#include "report/explanation.h"

namespace pumice::report {

/// Adds, to each decision that advises mending a layer's 2:4 pattern, what that would gain. For a GPU it
/// plans the model again with the pattern forced.
void predict_sparse_gains(Explanation& explanation);

}  // namespace pumice::report
