#include "runtime/memory_plan.h"

#include <gtest/gtest.h>

#include <random>

namespace pumice {
namespace {

testing::AssertionResult is_sound_plan(const std::vector<BufferLife>& buffers, const MemoryPlan& plan,
                                       std::int64_t gap) {
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (plan.offsets[i] % 64 != 0 || plan.offsets[i] < gap ||
        plan.offsets[i] + buffers[i].bytes + gap > plan.arena_bytes)
      return testing::AssertionFailure() << "buffer " << i << " is misplaced";
    for (std::size_t j = 0; j < i; ++j) {
      const bool together =
          gap > 0 || (buffers[i].first <= buffers[j].last && buffers[j].first <= buffers[i].last);
      const bool apart = plan.offsets[i] + buffers[i].bytes + gap <= plan.offsets[j] ||
                         plan.offsets[j] + buffers[j].bytes + gap <= plan.offsets[i];
      if (together && !apart)
        return testing::AssertionFailure() << "buffers " << i << " and " << j << " overlap";
    }
  }
  return testing::AssertionSuccess();
}

/// Mostly a chain, with some shortcuts.
std::vector<BufferLife> network_like_lives(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<BufferLife> buffers;
  for (int step = -1; step < count; ++step) {
    const int span = random() % 4 == 0 ? 1 + static_cast<int>(random() % 12) : 1;
    buffers.push_back({static_cast<std::int64_t>(1 + random() % 100'000), step, step + span});
  }
  return buffers;
}

TEST(MemoryPlan, NothingNeedsNothing) {
  EXPECT_EQ(plan_memory({}, 64).arena_bytes, 0);
  EXPECT_EQ(plan_memory(std::vector<BufferLife>{{0, 0, 1}}, 64).arena_bytes, 0);
}

TEST(MemoryPlan, AChainTakesItsLargestPair) {
  const std::vector<BufferLife> chain{{640, 0, 1}, {1280, 1, 2}, {64, 2, 3}, {1280, 3, 4}};
  const MemoryPlan plan = plan_memory(chain, 64);
  EXPECT_EQ(plan.live_bytes, 1920);
  EXPECT_EQ(plan.arena_bytes, 1920);
}

TEST(MemoryPlan, RandomNetworksAreSoundAndNearTheLivePeak) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    const std::vector<BufferLife> buffers = network_like_lives(120, seed);
    const MemoryPlan plan = plan_memory(buffers, 64);
    ASSERT_TRUE(is_sound_plan(buffers, plan, 0)) << "seed " << seed;
    ASSERT_LE(plan.arena_bytes, 1.2 * plan.live_bytes) << "seed " << seed;
  }
}

TEST(MemoryPlan, TwentyThousandBuffersInAChainOrAllLive) {
  std::vector<BufferLife> buffers = network_like_lives(20'000, 1);
  const MemoryPlan chain = plan_memory(buffers, 64);
  EXPECT_LE(chain.arena_bytes, 1.2 * chain.live_bytes);
  for (BufferLife& life : buffers) life.last = 20'000;
  const MemoryPlan all_live = plan_memory(buffers, 64);
  EXPECT_EQ(all_live.arena_bytes, all_live.live_bytes);
}

TEST(MemoryPlan, GuardsSurroundEveryBuffer) {
  const std::vector<BufferLife> buffers = network_like_lives(20, 1);
  EXPECT_TRUE(is_sound_plan(buffers, plan_guarded_memory(buffers, 64), kGuardBytes));
}

}  // namespace
}  // namespace pumice
