#include "targets/cuda/runtime/lane_capture.h"

#include <map>

#include "targets/cuda/runtime/run_order.h"

namespace pumice::cuda {

std::shared_ptr<void> capture_lanes(const Gpu& gpu, const Stream& stream, const std::vector<Step>& steps,
                                    const std::function<void(const Launch&, const Stream&)>& add) {
  std::map<int, Stream> side_lanes;
  std::map<int, Event> ends;
  for (const Step& step : steps) {
    if (step.launch.lane != 0) side_lanes.try_emplace(step.launch.lane, gpu);
    for (const int awaited : step.launch.awaits) ends.try_emplace(awaited, gpu);
  }
  const Event link(gpu);
  const auto join = [&](const Stream& earlier, const Stream& later) {
    link.record(earlier), link.hold_back(later);
  };

  return stream.capture([&] {
    for (const auto& side : side_lanes) join(stream, side.second);
    for (int i = 0; i < std::ssize(steps); ++i) {
      const Launch& launch = steps[i].launch;
      const Stream& lane = launch.lane == 0 ? stream : side_lanes.at(launch.lane);
      for (const int awaited : launch.awaits) ends.at(awaited).hold_back(lane);
      add(launch, lane);
      if (ends.contains(i)) ends.at(i).record(lane);
    }
    for (const auto& side : side_lanes) join(side.second, stream);
  });
}

}  // namespace pumice::cuda
