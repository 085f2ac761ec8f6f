#pragma once

#include "dla_prepare/convolution.h"

namespace pumice::prepare {

/// `second` after `first` as one dense convolution, if there is one that the DLA takes. `first` is dense. The
/// shapes are those of the input, of the tensor between them and of the output; only their pixels count.
std::optional<Convolution> compose(const Convolution& first, const Convolution& second, const Ints& in,
                                   const Ints& between, const Ints& out);

}  // namespace pumice::prepare
