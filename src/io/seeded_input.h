// Inputs for when the user gives none.
#pragma once

#include "base/numbers.h"

namespace pumice::io {

/// The same on every machine. Floats are standard normal, and 8-bit integers use their whole range. Other
/// integers are 0 or 1, which suit an index as well as a mask.
Tensor seeded_input(DataType type, const Ints& shape, std::uint64_t seed);

}  // namespace pumice::io
