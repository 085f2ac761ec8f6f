#include <algorithm>
#include <atomic>
#include <future>

#include "targets/nvdla/simulator/engines.h"

namespace pumice::nvdla::sim {

void Machine::share(Field count, Field nanoseconds, const std::function<void(Field, Field)>& work) const {
  // Several times what it takes to start a thread.
  constexpr Field kLeastNanoseconds = 200'000;
  const Field workers = std::min({Field{threads}, count, count * nanoseconds / kLeastNanoseconds});
  if (workers <= 1) return work(0, count);
  const Field grain = ceil_div(count, workers * 4);
  std::atomic<Field> next = 0;
  const auto take_ranges = [&] {
    for (Field begin = next.fetch_add(grain); begin < count; begin = next.fetch_add(grain))
      work(begin, std::min(begin + grain, count));
  };
  std::vector<std::future<void>> others;
  for (Field i = 1; i < workers; ++i) others.push_back(std::async(take_ranges));
  take_ranges();
  for (std::future<void>& other : others) other.get();
}

}  // namespace pumice::nvdla::sim
