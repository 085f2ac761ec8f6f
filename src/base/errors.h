// Throwing pumice::Error. A message gives the cause in the user's own names, then the next step.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "pumice/error.h"

namespace pumice {

[[noreturn]] void bad_input(std::string id, std::string cause, std::string fix);
[[noreturn]] void unsupported(std::string id, std::string cause, std::string fix);
[[noreturn]] void internal_error(std::string_view cause);

/// For Pumice's own invariants, never for what a user can get wrong.
inline void ensure(bool holds, std::string_view what) {
  if (!holds) internal_error(what);
}

}  // namespace pumice
