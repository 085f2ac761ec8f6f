#pragma once

#include "cli/flags.h"
#include "pumice/calibrate.h"

namespace pumice::cli {

/// What --data names, for each of `inputs` that has no fixed value. `flag` is for messages.
Samples open_samples(const BuildFlags& flags, const std::vector<io::InputSlot>& inputs,
                     const NamedTensors& fixed, const std::string& flag = "--data");

}  // namespace pumice::cli
