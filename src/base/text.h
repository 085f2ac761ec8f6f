#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace pumice {

/// With control characters and invalid UTF-8 escaped, so that a name from a model stays text.
std::string printable(std::string_view text);
/// printable(), between double quotes.
std::string in_quotes(std::string_view name);
/// "1x3x224x224", or "scalar".
std::string shape_text(std::span<const std::int64_t> shape);
/// "512 B", "3.1 MB".
std::string bytes_text(double bytes);
/// "1 layer", "2 layers".
std::string counted(std::size_t count, std::string_view noun);
std::string join(std::span<const std::string> parts, std::string_view separator);
std::string lower_case(std::string_view text);

}  // namespace pumice
