#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

#include "pumice/options.h"

namespace pumice {

/// Calls `task` for 0 to `count` - 1 on `threads` threads, or by default on all cores. `progress` is told
/// from the calling thread only. The first exception stops the rest, and is thrown here.
void run_in_parallel(std::size_t count, std::string_view stage, const Progress& progress,
                     const std::function<void(std::size_t)>& task, std::size_t threads = 0);

}  // namespace pumice
