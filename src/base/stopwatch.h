#pragma once

#include <ctime>

namespace pumice {

/// Wall-clock time since it was made.
class Stopwatch {
 public:
  double ms() const { return now_ms() - start_ms_; }

 private:
  static double now_ms() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return static_cast<double>(now.tv_sec) * 1e3 + static_cast<double>(now.tv_nsec) * 1e-6;
  }

  double start_ms_ = now_ms();
};

}  // namespace pumice
