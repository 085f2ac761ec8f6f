// The end of a command that rewrites an ONNX file.
#pragma once

#include <string>

#include "pumice/rewrite.h"

namespace pumice::report {

/// Unless `verbose`, it gives only the first few nodes under each rule.
std::string rewrite_text(const RewriteReport& report, bool verbose);
std::string rewrite_json(const RewriteReport& report);

}  // namespace pumice::report
