#include "base/interruption.h"

#include <utility>

namespace pumice {
namespace {

thread_local const std::function<void()>* current_interruption_check = nullptr;

}  // namespace

InterruptionCheck::InterruptionCheck(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(current_interruption_check, &check_)) {}

InterruptionCheck::~InterruptionCheck() { current_interruption_check = outer_; }

void interruption_point() {
  if (current_interruption_check != nullptr) (*current_interruption_check)();
}

}  // namespace pumice
