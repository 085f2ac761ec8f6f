// Buffers are placed one at a time, each in the tightest gap that those live with it leave. No one order
// suits every network, so several are tried, until one reaches the live peak.
#include "runtime/memory_plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

#include "base/errors.h"
#include "base/numbers.h"

namespace pumice {
namespace {

struct AddressRange {
  std::int64_t begin = 0, end = 0;
};

/// Sorted. Ranges that touch are one, which keeps the set small however many buffers are in it.
using AddressSet = std::vector<AddressRange>;

void add_address_range(AddressSet& set, AddressRange range) {
  const auto first = std::partition_point(set.begin(), set.end(),
                                          [&](const AddressRange& other) { return other.end < range.begin; });
  auto last = first;
  for (; last != set.end() && last->begin <= range.end; ++last)
    range = {std::min(range.begin, last->begin), std::max(range.end, last->end)};
  set.insert(set.erase(first, last), range);
}

/// Which addresses are taken at which steps: a segment tree over the steps.
class ArenaOccupancy {
 public:
  explicit ArenaOccupancy(int steps)
      : leaves_(std::bit_ceil(static_cast<std::size_t>(steps))),
        throughout_(2 * leaves_),
        within_(2 * leaves_) {}

  void take(const BufferLife& life, AddressRange range) {
    for_covering_nodes(life, [&](std::size_t node) { add_address_range(throughout_[node], range); });
    for (std::size_t node = leaves_ + life.first; node != 0; node /= 2)
      add_address_range(within_[node], range);
  }

  /// Two lives overlap exactly where one starts within the other.
  std::vector<AddressRange> taken_during(const BufferLife& life) const {
    std::vector<AddressRange> taken;
    const auto collect = [&](const AddressSet& set) { taken.insert(taken.end(), set.begin(), set.end()); };
    for_covering_nodes(life, [&](std::size_t node) { collect(within_[node]); });
    for (std::size_t node = leaves_ + life.first; node != 0; node /= 2) collect(throughout_[node]);
    std::sort(taken.begin(), taken.end(), [](AddressRange a, AddressRange b) { return a.begin < b.begin; });
    return taken;
  }

 private:
  void for_covering_nodes(const BufferLife& life, auto&& visit) const {
    for (std::size_t low = leaves_ + life.first, high = leaves_ + life.last + 1; low < high;
         low /= 2, high /= 2) {
      if (low % 2 == 1) visit(low++);
      if (high % 2 == 1) visit(--high);
    }
  }

  std::size_t leaves_;
  /// For each node, the buffers live through all of its steps, and those that start in one of them.
  std::vector<AddressSet> throughout_, within_;
};

std::int64_t tightest_gap(const std::vector<AddressRange>& taken, std::int64_t bytes) {
  std::int64_t top = 0, best = -1, best_size = std::numeric_limits<std::int64_t>::max();
  for (const AddressRange& range : taken) {
    const std::int64_t size = range.begin - top;
    if (size >= bytes && size < best_size) {
      best = top;
      best_size = size;
    }
    top = std::max(top, range.end);
  }
  return best >= 0 ? best : top;
}

/// The buffers with their sizes aligned, and their steps counted from 0.
struct PackingProblem {
  std::vector<BufferLife> buffers;
  std::vector<std::int64_t> live_at_step{0};

  std::int64_t peak() const { return *std::max_element(live_at_step.begin(), live_at_step.end()); }
};

PackingProblem packing_problem(std::span<const BufferLife> buffers, std::int64_t alignment) {
  std::vector<int> starts;
  std::int64_t total = 0;
  for (const BufferLife& life : buffers) {
    ensure(life.bytes >= 0 && life.first <= life.last, "a buffer has a negative size or life");
    if (life.bytes > (std::int64_t{1} << 61) - total)
      bad_input("size-overflow", "the model's tensors need more memory than can be addressed",
                "check the shapes");
    total += life.bytes;
    starts.push_back(life.first);
  }
  // Only the steps at which a buffer starts can tell two lives apart.
  std::sort(starts.begin(), starts.end());
  const auto step_at = [&](int step) {
    return static_cast<int>(std::upper_bound(starts.begin(), starts.end(), step) - starts.begin()) - 1;
  };
  PackingProblem problem;
  problem.live_at_step.resize(starts.size() + 1);
  for (const BufferLife& life : buffers) {
    const BufferLife aligned{round_up(life.bytes, alignment), step_at(life.first), step_at(life.last)};
    problem.live_at_step[aligned.first] += aligned.bytes;
    problem.live_at_step[aligned.last + 1] -= aligned.bytes;
    problem.buffers.push_back(aligned);
  }
  std::partial_sum(problem.live_at_step.begin(), problem.live_at_step.end(), problem.live_at_step.begin());
  return problem;
}

MemoryPlan pack_in_order(const PackingProblem& problem, const std::vector<int>& order) {
  MemoryPlan plan{.offsets = Ints(order.size()), .live_bytes = problem.peak()};
  ArenaOccupancy occupancy(static_cast<int>(problem.live_at_step.size()));
  for (const int index : order) {
    const BufferLife& life = problem.buffers[index];
    if (life.bytes == 0) continue;
    const std::int64_t offset = tightest_gap(occupancy.taken_during(life), life.bytes);
    occupancy.take(life, {offset, offset + life.bytes});
    plan.offsets[index] = offset;
    plan.arena_bytes = std::max(plan.arena_bytes, offset + life.bytes);
  }
  return plan;
}

/// Higher goes first.
using PackingPriority = double (*)(const BufferLife&);
constexpr std::array<PackingPriority, 3> kPackingPriorities{
    [](const BufferLife& life) { return static_cast<double>(life.bytes); },
    [](const BufferLife& life) { return static_cast<double>(life.bytes) * (life.last - life.first + 1); },
    [](const BufferLife& life) { return static_cast<double>(life.last - life.first); },
};

/// How often an order is tried, each time with the buffers that stuck out above the peak moved to its front.
constexpr int kPackingAttempts = 6;
constexpr std::size_t kManyBuffers = 1000;

/// Where hundreds of buffers are live at once, only placing them by length of life keeps the address sets
/// small.
std::array<PackingPriority, 3> priorities_for(const PackingProblem& problem) {
  std::size_t steps_lived = 0;
  for (const BufferLife& life : problem.buffers) steps_lived += life.last - life.first;
  std::array priorities = kPackingPriorities;
  if (steps_lived > 200 * problem.buffers.size()) std::reverse(priorities.begin(), priorities.end());
  return priorities;
}

}  // namespace

MemoryPlan plan_memory(std::span<const BufferLife> buffers, std::int64_t alignment) {
  const PackingProblem problem = packing_problem(buffers, alignment);
  // Each attempt on a large graph takes noticeable time, so there a little slack is accepted.
  const std::int64_t good_enough = problem.peak() + (buffers.size() > kManyBuffers ? problem.peak() / 8 : 0);
  MemoryPlan best{.arena_bytes = std::numeric_limits<std::int64_t>::max()};
  for (const PackingPriority priority : priorities_for(problem)) {
    std::vector<int> order(buffers.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) {
      return priority(problem.buffers[a]) > priority(problem.buffers[b]);
    });
    for (int attempt = 0; attempt < kPackingAttempts; ++attempt) {
      MemoryPlan plan = pack_in_order(problem, order);
      if (plan.arena_bytes <= good_enough) return plan;
      std::stable_partition(order.begin(), order.end(), [&](int index) {
        return plan.offsets[index] + problem.buffers[index].bytes > plan.live_bytes;
      });
      if (plan.arena_bytes < best.arena_bytes) best = std::move(plan);
    }
  }
  return best;
}

MemoryPlan plan_guarded_memory(std::span<const BufferLife> buffers, std::int64_t alignment) {
  const PackingProblem problem = packing_problem(buffers, alignment);
  const std::int64_t guard = round_up(kGuardBytes, alignment);
  MemoryPlan plan{.arena_bytes = guard, .live_bytes = problem.peak()};
  for (const BufferLife& life : problem.buffers) {
    plan.offsets.push_back(plan.arena_bytes);
    plan.arena_bytes += life.bytes + guard;
  }
  return plan;
}

}  // namespace pumice
