#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

namespace pumice {
namespace {

/// Those that this process may run on, which in a container are fewer than the machine has.
std::size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

void run_in_parallel(std::size_t count, std::string_view stage, const Progress& progress,
                     const std::function<void(std::size_t)>& task, std::size_t threads) {
  std::atomic<std::size_t> next = 0;
  std::atomic<std::int64_t> done = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  const auto total = static_cast<std::int64_t>(count);
  auto work = [&](bool reports) {
    try {
      for (std::size_t i = next++; i < count; i = next++, ++done) {
        if (reports && progress) progress(stage, done, total);
        task(i);
      }
    } catch (...) {
      next = count;
      const std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  if (threads == 0) threads = usable_cores();
  std::vector<std::thread> others;
  for (std::size_t i = 1; i < std::min(count, threads); ++i) others.emplace_back(work, false);
  work(true);
  for (std::thread& thread : others) thread.join();
  if (failure) std::rethrow_exception(failure);
  if (progress && count > 0) progress(stage, total, total);
}

}  // namespace pumice
