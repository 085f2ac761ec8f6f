#include "targets/cpu/loops/parallel.h"

#include <omp.h>

#include <exception>
#include <mutex>

#include "pumice/tensor.h"

namespace pumice::cpu {

ThreadCount::ThreadCount(int threads) : before_(current()) {
  if (threads > 0) omp_set_num_threads(threads);
}

ThreadCount::~ThreadCount() { omp_set_num_threads(before_); }

int ThreadCount::current() { return omp_get_max_threads(); }

void parallel_for(std::int64_t count, std::int64_t item_cost, const RangeWork& work) {
  constexpr double kLeastParallelCost = 40000;
  if (count <= 0) return;
  // It is all threads or one: libgomp ends the threads that a smaller team leaves out.
  if (count == 1 || static_cast<double>(count) * static_cast<double>(item_cost) < kLeastParallelCost ||
      omp_get_max_threads() == 1 || omp_in_parallel() != 0)
    return work(0, count);

  std::exception_ptr failure;
  std::mutex failing;
#pragma omp parallel default(shared)
  {
    const std::int64_t thread = omp_get_thread_num(), threads = omp_get_num_threads();
    const std::int64_t begin = count * thread / threads, end = count * (thread + 1) / threads;
    try {
      if (begin < end) work(begin, end);
    } catch (...) {
      const std::lock_guard lock(failing);
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

std::byte* thread_scratch(std::int64_t bytes) {
  thread_local Bytes scratch;
  if (static_cast<std::int64_t>(scratch.size()) < bytes) scratch = Bytes(bytes);
  return scratch.data();
}

}  // namespace pumice::cpu
