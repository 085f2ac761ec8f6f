#include <algorithm>

#include "base/parallel.h"
#include "targets/nvdla/simulator/engines.h"

namespace pumice::nvdla::sim {

void Machine::share(Field count, Field nanoseconds, const std::function<void(Field, Field)>& work) const {
  // Several times what it takes to start a thread.
  constexpr Field kLeastNanoseconds = 200'000;
  const Field workers = std::min({Field{threads}, count, count * nanoseconds / kLeastNanoseconds});
  if (workers <= 1) return work(0, count);
  const Field grain = ceil_div(count, workers * 4);
  const auto take_range = [&](Field range) { work(range * grain, std::min((range + 1) * grain, count)); };
  run_in_parallel(ceil_div(count, grain), {}, {}, take_range, workers);
}

}  // namespace pumice::nvdla::sim
