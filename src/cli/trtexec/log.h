// trtexec's log, whose shape scripts depend on.
#pragma once

#include <fmt/core.h>

#include <string_view>

namespace pumice::trtexec {

enum class Severity : char { Verbose = 'V', Info = 'I', Warning = 'W', Error = 'E' };

/// Each line of `text` gets the time and the severity. Warnings and errors go to standard error.
void write_log(Severity severity, std::string_view text);

inline void info(std::string_view text) { write_log(Severity::Info, text); }
inline void warn(std::string_view text) { write_log(Severity::Warning, text); }

}  // namespace pumice::trtexec
