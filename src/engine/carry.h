// The names that BuildOptions::carry pairs.
#pragma once

#include <optional>

#include "pumice/options.h"

namespace pumice {

/// The input that takes this output in the next run.
std::optional<std::string> input_carried_from(const BuildOptions& options, std::string_view output);
/// The output that this input takes from the last run.
std::optional<std::string> output_carried_to(const BuildOptions& options, std::string_view input);

}  // namespace pumice
