#pragma once

#include "dla_prepare/convolution.h"

namespace pumice::prepare {

/// Puts convolutions of these many groups each, and a Concat, in the place of a grouped one.
void split_groups(Preparation& p, const EditNode& node, const Convolution& conv, const Ints& counts);

}  // namespace pumice::prepare
