#include "targets/cuda/runtime/run_order.h"

namespace pumice::cuda {

Event::Event(const Gpu& gpu) : driver_(&gpu.driver()) {
  constexpr unsigned kWithoutTiming = 2;
  Handle event = nullptr;
  driver_->check(driver_->create_event(&event, kWithoutTiming), "making an event");
  event_ = gpu.own(event, driver_->destroy_event);
}

void Event::record(const Stream& stream, Reach reach) const {
  driver_->check(driver_->record_event_with_flags(event_.get(), stream.handle(), reach), "marking a stream");
}

void Event::hold_back(const Stream& stream, Reach reach) const {
  driver_->check(driver_->wait_for_event(stream.handle(), event_.get(), reach), "ordering two streams");
}

void RunOrder::before_run(const Stream& stream, std::optional<std::uint64_t> capture) const {
  if (!capture) {
    if (has_run_) finished_.hold_back(stream);
  } else if (capture == last_capture_) {
    finished_in_capture_.hold_back(stream);
  } else {
    finished_.hold_back(stream, Event::Outside);
  }
}

void RunOrder::after_run(const Stream& stream, std::optional<std::uint64_t> capture) {
  has_run_ = true;
  finished_.record(stream, capture ? Event::Outside : Event::Plain);
  if (!capture) return;
  finished_in_capture_.record(stream);
  last_capture_ = capture;
}

}  // namespace pumice::cuda
