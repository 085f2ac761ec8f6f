// Results go to standard output; progress, notices and errors go to standard error.
#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

namespace pumice::cli {

void print_result(std::string_view text);
void print_notice(std::string_view message);
/// Work that ends quickly shows nothing. A terminal has one line that changes; a log gets a line now and
/// then.
void show_progress(std::string_view stage, std::int64_t done, std::int64_t total);

/// To the file, or to standard output if `path` is "-".
void write_report(const std::string& path, std::string_view contents);

/// Thrown by a command whose result says why it failed. The exit status is 1.
struct FailedCheck : std::exception {};

/// Prints the exception that is being handled, and gives the exit status for it.
int report_failure();

/// While one lives, Ctrl-C and its kin wait, so that files being written are finished.
class HeldInterrupts {
 public:
  HeldInterrupts();
  HeldInterrupts(const HeldInterrupts&) = delete;
  HeldInterrupts& operator=(const HeldInterrupts&) = delete;
  ~HeldInterrupts();
};

}  // namespace pumice::cli
