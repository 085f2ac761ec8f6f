#pragma once

#include "cli/flags.h"
#include "pumice/calibrate.h"

namespace pumice::cli {

/// What --data names, for each of `inputs` that has no fixed value.
Samples open_samples(const BuildFlags& flags, const std::vector<io::InputSlot>& inputs,
                     const NamedTensors& fixed);

}  // namespace pumice::cli
