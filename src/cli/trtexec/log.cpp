#include "cli/trtexec/log.h"

#include <array>
#include <cstdio>
#include <ctime>

#include "base/text.h"

namespace pumice::trtexec {

void write_log(Severity severity, std::string_view text) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%m/%d/%Y-%H:%M:%S", localtime_r(&now, &local));
  std::FILE* stream = severity == Severity::Warning || severity == Severity::Error ? stderr : stdout;
  do {
    const std::string_view line = text.substr(0, text.find('\n'));
    std::fputs(
        fmt::format("[{}] [{}] {}\n", stamp.data(), static_cast<char>(severity), printable(line)).c_str(),
        stream);
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  } while (!text.empty());
  std::fflush(stream);
}

}  // namespace pumice::trtexec
