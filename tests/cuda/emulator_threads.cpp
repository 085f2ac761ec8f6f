#include <gtest/gtest.h>
#include <ucontext.h>

#include <cstring>
#include <deque>

#include "cuda/emulator.h"

namespace pumice::test {
namespace {

constexpr std::size_t kEmulatedStackBytes = 96 << 10, kMostEmulatedThreads = 1024;

struct PendingCopy {
  char* to;
  const void* from;
  unsigned bytes;
  int group;
};

struct EmulatedThread {
  ucontext_t context;
  bool finished;
  /// How many barriers of its block, and of its warp, it has reached.
  unsigned block_phase, warp_phase;
  int copy_groups;
  std::deque<PendingCopy> copies;
};

/// Two phases' worth, since a quick thread posts for the next barrier before a slow one has read the last.
struct EmulatedWarp {
  EmulatedMachine::Exchange words[2];
  unsigned arrivals;
};

struct EmulatedBlock {
  EmulatedMachine machine;
  EmulatedKernel kernel;
  const void* arguments;
  ucontext_t scheduler;
  EmulatedThread threads[kMostEmulatedThreads];
  EmulatedWarp warps[kMostEmulatedThreads / 32];
  unsigned running, waiting, phase;
  bool votes[3];

  EmulatedThread& current() { return threads[machine.thread.x]; }
  void yield() { swapcontext(&current().context, &scheduler); }
  /// Threads that have ended do not hold up a barrier.
  void open_barrier_if_full() {
    if (waiting == 0 || waiting < running) return;
    waiting = 0, ++phase;
    votes[(phase + 1) % 3] = false;
  }
  bool can_run(unsigned thread) const {
    return !threads[thread].finished && threads[thread].block_phase <= phase &&
           warps[thread / 32].arrivals >= 32 * threads[thread].warp_phase;
  }
};

EmulatedBlock the_block;

bool synchronize_block(bool vote) {
  const unsigned phase = the_block.current().block_phase++;
  the_block.votes[phase % 3] |= vote;
  ++the_block.waiting;
  the_block.open_barrier_if_full();
  the_block.yield();
  return the_block.votes[phase % 3];
}

const EmulatedMachine::Exchange& exchange_in_warp(const unsigned* words, int count) {
  const unsigned thread = the_block.machine.thread.x;
  EmulatedWarp& warp = the_block.warps[thread / 32];
  EmulatedMachine::Exchange& all = warp.words[the_block.current().warp_phase++ % 2];
  std::memcpy(all[thread % 32], words, count * sizeof *words);
  ++warp.arrivals;
  the_block.yield();
  return all;
}

void start_copy(char* to, const void* from, unsigned bytes) {
  if ((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % 16 != 0)
    ADD_FAILURE() << "a misaligned copy";
  std::memset(to, 0xff, 16);
  the_block.current().copies.push_back({to, from, bytes, the_block.current().copy_groups});
}

void finish_copies(int pending) {
  EmulatedThread& thread = the_block.current();
  for (; !thread.copies.empty() && thread.copies.front().group < thread.copy_groups - pending;
       thread.copies.pop_front()) {
    const PendingCopy& copy = thread.copies.front();
    std::memset(copy.to, 0, 16);
    std::memcpy(copy.to, copy.from, copy.bytes);
  }
}

void run_emulated_thread() {
  the_block.kernel(the_block.machine, the_block.arguments);
  the_block.current().finished = true;
  --the_block.running;
  the_block.open_barrier_if_full();
}

void start_emulated_block(unsigned threads) {
  static const Bytes kStacks(kEmulatedStackBytes * kMostEmulatedThreads);
  the_block.running = threads, the_block.waiting = the_block.phase = 0;
  std::memset(the_block.votes, 0, sizeof the_block.votes);
  for (unsigned i = 0; i < threads; ++i) {
    EmulatedThread& thread = the_block.threads[i];
    thread.finished = false, thread.block_phase = thread.warp_phase = 0, thread.copy_groups = 0;
    thread.copies.clear();
    the_block.warps[i / 32].arrivals = 0;
    getcontext(&thread.context);
    thread.context.uc_stack = {.ss_sp = kStacks.data() + i * kEmulatedStackBytes,
                               .ss_size = kEmulatedStackBytes};
    thread.context.uc_link = &the_block.scheduler;
    makecontext(&thread.context, run_emulated_thread, 0);
  }
}

/// A warp goes as far as it can before the next starts, which shows up a missing barrier.
bool advance_emulated_warp(unsigned warp) {
  bool advanced = false;
  for (bool again = true; again; advanced |= again) {
    again = false;
    for (unsigned thread = 32 * warp; thread < 32 * warp + 32; ++thread) {
      if (!the_block.can_run(thread)) continue;
      the_block.machine.thread.x = thread;
      swapcontext(&the_block.scheduler, &the_block.threads[thread].context);
      again = true;
    }
  }
  return advanced;
}

}  // namespace

void run_emulated_grid(EmulatedKernel kernel, const cuda::LaunchConfig& config, const void* arguments) {
  constexpr std::size_t kSharedGuard = 4096;
  const Bytes shared(config.shared_bytes + kSharedGuard);
  the_block.kernel = kernel, the_block.arguments = arguments;
  the_block.machine = {{0},
                       {0},
                       {config.block[0]},
                       {config.grid[0]},
                       reinterpret_cast<char*>(shared.data()),
                       synchronize_block,
                       exchange_in_warp,
                       start_copy,
                       [] { ++the_block.current().copy_groups; },
                       finish_copies};
  for (unsigned& block = the_block.machine.block.x; block < config.grid[0]; ++block) {
    std::memset(shared.data(), 0xff, shared.size());
    start_emulated_block(config.block[0]);
    while (the_block.running > 0) {
      bool advanced = false;
      for (unsigned warp = 0; warp < config.block[0] / 32; ++warp) advanced |= advance_emulated_warp(warp);
      ASSERT_TRUE(advanced) << "the threads of a block wait for each other for ever";
    }
    ASSERT_EQ(shared.text().find_first_not_of('\xff', config.shared_bytes), std::string_view::npos)
        << "a write past shared memory";
  }
}

}  // namespace pumice::test
