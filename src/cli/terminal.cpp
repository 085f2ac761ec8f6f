#include "cli/terminal.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <mutex>

#include "base/files.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "cli/notices.h"
#include "pumice/error.h"

namespace pumice::cli {
namespace {

class StatusLine {
 public:
  void progress(std::string_view stage, std::int64_t done, std::int64_t total) {
    const std::lock_guard lock(mutex_);
    const double now = watch_.ms();
    if (now < next_ms_) return;
    next_ms_ = now + (is_terminal_ ? 100 : 3000);
    erase();
    const std::string line =
        fmt::format("[{:.0f} s] {}: {} of {}", now / 1000, printable(stage), done, total);
    std::fputs((is_terminal_ ? line : line + '\n').c_str(), stderr);
    is_showing_ = is_terminal_;
  }

  bool print(std::FILE* stream, std::string_view text) {
    const std::lock_guard lock(mutex_);
    erase();
    return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
  }

 private:
  void erase() {
    if (is_showing_) std::fputs("\r\x1b[K", stderr);
    is_showing_ = false;
  }

  std::mutex mutex_;
  Stopwatch watch_;
  double next_ms_ = 500;
  bool is_terminal_ = ::isatty(STDERR_FILENO) != 0, is_showing_ = false;
};

StatusLine& status_line() {
  static StatusLine line;
  return line;
}

Notice notice_listener;

constexpr std::array kInterrupts{SIGINT, SIGTERM, SIGHUP};
std::atomic<int> held_interrupt;
std::array<void (*)(int), kInterrupts.size()> interrupt_handlers;

}  // namespace

void print_result(std::string_view text) {
  if (!status_line().print(stdout, text))
    throw Error(ErrorKind::RunFailed, "file-unwritable", "standard output cannot be written",
                "check where it goes");
}

void redirect_notices(Notice listener) { notice_listener = std::move(listener); }

void print_notice(std::string_view message) {
  if (notice_listener) return notice_listener(message);
  status_line().print(stderr, fmt::format("note: {}\n", message));
}

void show_progress(std::string_view stage, std::int64_t done, std::int64_t total) {
  status_line().progress(stage, done, total);
}

void write_report(const std::string& path, std::string_view contents) {
  if (path == "-") return print_result(contents);
  const HeldInterrupts held;
  write_file_atomically(path, contents);
}

int report_failure() {
  const auto report = [](const Error& error) {
    status_line().print(stderr, fmt::format("{}\n", error.what()));
    return error.kind() == ErrorKind::BadInput || error.kind() == ErrorKind::Unsupported ? 2 : 1;
  };
  try {
    throw;
  } catch (const Error& error) {
    return report(error);
  } catch (const FailedCheck&) {
    return 1;
  } catch (const std::bad_alloc&) {
    return report({ErrorKind::RunFailed, "out-of-memory", "the system refused more host memory",
                   "use smaller shapes, or free some memory"});
  } catch (const std::exception& error) {
    return report({ErrorKind::Internal, "internal", error.what(),
                   "this is a fault in Pumice; please report it, with the model and the command"});
  }
}

HeldInterrupts::HeldInterrupts() {
  for (std::size_t i = 0; i < kInterrupts.size(); ++i)
    interrupt_handlers[i] = std::signal(kInterrupts[i], [](int signal) { held_interrupt = signal; });
}

HeldInterrupts::~HeldInterrupts() {
  for (std::size_t i = 0; i < kInterrupts.size(); ++i) std::signal(kInterrupts[i], interrupt_handlers[i]);
  if (const int signal = held_interrupt.exchange(0)) std::raise(signal);
}

}  // namespace pumice::cli
