// Stopping long work, such as a build that Python's user has interrupted.
#pragma once

#include <functional>

namespace pumice {

/// While one lives, interruption_point() on its thread calls `check`, which throws to stop the work.
class InterruptionCheck {
 public:
  explicit InterruptionCheck(std::function<void()> check);
  InterruptionCheck(const InterruptionCheck&) = delete;
  InterruptionCheck& operator=(const InterruptionCheck&) = delete;
  ~InterruptionCheck();

 private:
  std::function<void()> check_;
  const std::function<void()>* outer_;
};

/// For loops that may take long and report no progress. It is cheap enough to call for each node.
void interruption_point();

}  // namespace pumice
