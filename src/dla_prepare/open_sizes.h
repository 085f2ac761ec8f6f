// The DLA takes only fixed shapes, and many rewrites hold only for one height and width. A batch may stay
// open.
#pragma once

#include "compress/rewrite/rewrite.h"

namespace pumice::prepare {

/// Declares the open sizes of the model's inputs, all but a batch that they share, and reports that. It gives
/// the options with another batch where that stays open, and otherwise as they are.
BuildOptions fix_open_sizes(Rewrite& rewrite);

}  // namespace pumice::prepare
