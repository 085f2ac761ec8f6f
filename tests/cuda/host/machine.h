// What the emulator and the kernels that it runs know of each other.
#pragma once

namespace pumice::test {

struct EmulatedMachine {
  struct Index {
    unsigned x;
  };
  static constexpr int kWordsInAnExchange = 12;
  using Exchange = unsigned[32][kWordsInAnExchange];

  Index thread, block, threads, blocks;
  char* shared_memory;

  /// A barrier of the block. Gives whether any thread's `vote` was true.
  bool (*synchronize)(bool vote);
  /// A barrier of the warp. Gives the words of each lane.
  const Exchange& (*exchange)(const unsigned* words, int count);
  /// The destination holds poison until the copy is waited for.
  void (*copy_async)(char* to, const void* from, unsigned bytes);
  void (*commit_copies)();
  void (*wait_for_copies)(int pending);
};

using EmulatedKernel = void (*)(EmulatedMachine& machine, const void* arguments);

}  // namespace pumice::test
