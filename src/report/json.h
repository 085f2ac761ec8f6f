#pragma once

#include <string>

namespace pumice::report {

/// `text` as a JSON string, with its quotes.
std::string json_string(const std::string& text);

}  // namespace pumice::report
