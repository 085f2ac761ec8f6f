// The class of each sample, for a score.
#pragma once

#include <string>

#include "base/numbers.h"

namespace pumice::cli {

/// From a .npy file of integers, or from text with a line for each sample that has one whole number among its
/// fields. A first line without one is a heading.
Ints read_sample_labels(const std::string& path);

}  // namespace pumice::cli
