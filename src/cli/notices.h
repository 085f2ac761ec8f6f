#pragma once

#include "pumice/options.h"

namespace pumice::cli {

/// From now on print_notice() tells `listener` instead of standard error. Call it before any work starts.
void redirect_notices(Notice listener);

}  // namespace pumice::cli
