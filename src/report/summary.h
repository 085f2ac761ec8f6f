// An engine in a few lines.
#pragma once

#include <span>
#include <string>

#include "pumice/engine.h"

namespace pumice::report {

/// "cuda (sm_90), fp16".
std::string engine_headline(const Engine& engine);

/// Its inputs and outputs, layers, memory and time.
std::string engine_summary(const Engine& engine);

/// Its name if that fits a table, and otherwise its node `lead` and how many more there are.
std::string layer_label(const Layer& layer, std::size_t lead = 0);

double total_ms(std::span<const Layer> layers);
/// "measured", "estimated" or "partly measured".
std::string_view time_source(std::span<const Layer> layers);

}  // namespace pumice::report
