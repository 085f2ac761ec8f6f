#pragma once

#include <string>

#include "pumice/verify.h"

namespace pumice::report {

/// A row for each layer, and then the verdict, where a long table leaves it on the screen.
std::string verification_text(const Verification& verification);
std::string verification_json(const Verification& verification);

}  // namespace pumice::report
