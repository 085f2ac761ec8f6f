#include "targets/cuda/runtime/pinned_pool.h"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "runtime/program.h"
#include "targets/cuda/runtime/code.h"

namespace pumice::cuda {
namespace {

/// There are eight sizes in each doubling, so that shapes which differ a little share their blocks.
std::size_t block_bytes_for(std::size_t bytes) {
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 8, 4096);
  return (bytes / step + 1) * step;
}

}  // namespace

std::optional<Bytes> allocate_pinned(const Gpu& gpu, std::size_t bytes) {
  void* memory = nullptr;
  if (gpu.driver().allocate_pinned(&memory, bytes + kReadSlackBytes) != 0) return std::nullopt;
  return Bytes(memory, bytes, gpu.own(memory, gpu.driver().free_pinned));
}

std::optional<Bytes> allocate_pinned(int gpu, std::size_t bytes) {
  const Gpu opened = Gpu::open(gpu);
  const Gpu::Scope scope(opened);
  return allocate_pinned(opened, bytes);
}

std::shared_ptr<PinnedPool> PinnedPool::of(const Gpu& gpu) {
  static std::mutex mutex;
  static std::map<std::pair<const Driver*, int>, std::weak_ptr<PinnedPool>> pools;
  const std::lock_guard lock(mutex);
  std::weak_ptr<PinnedPool>& known = pools[{&gpu.driver(), gpu.index()}];
  std::shared_ptr<PinnedPool> pool = known.lock();
  if (!pool)
    known = pool = std::make_shared<PinnedPool>(gpu, sysconf(_SC_PHYS_PAGES) / 8 * sysconf(_SC_PAGESIZE));
  return pool;
}

std::optional<Bytes> PinnedPool::lend(std::size_t bytes) {
  const std::optional<Bytes> block = take_block(block_bytes_for(bytes));
  if (!block) return std::nullopt;
  const auto give_back = [lender = weak_from_this(), lent = *block](void*) {
    const std::shared_ptr<PinnedPool> pool = lender.lock();
    if (!pool) return;
    const std::lock_guard lock(pool->mutex_);
    pool->idle_.emplace(lent.size(), lent);
  };
  return Bytes(block->data(), bytes, std::shared_ptr<void>(block->data(), give_back));
}

std::optional<Bytes> PinnedPool::take_block(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (const auto fit = idle_.lower_bound(bytes); fit != idle_.end() && fit->first <= 2 * bytes)
    return std::move(idle_.extract(fit).mapped());
  if (bytes > most_bytes_) return std::nullopt;
  while (held_bytes_ + bytes > most_bytes_) {
    if (idle_.empty()) return std::nullopt;
    held_bytes_ -= idle_.extract(std::prev(idle_.end())).key();
  }
  std::optional<Bytes> block = allocate_pinned(gpu_, bytes);
  if (block) held_bytes_ += bytes;
  return block;
}

}  // namespace pumice::cuda
