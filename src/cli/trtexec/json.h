// The JSON of trtexec's exports.
#pragma once

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace pumice::trtexec {

/// Keys keep their order, and numbers have a float's digits.
using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, std::int64_t,
                                  std::uint64_t, float>;

/// A name that is not UTF-8 has its bad bytes replaced.
inline std::string json_line(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

/// A list with an item on each line, which is how trtexec writes one.
inline std::string json_list(const std::vector<std::string>& lines) {
  return "[\n  " + join(lines, "\n, ") + "\n]\n";
}

}  // namespace pumice::trtexec
