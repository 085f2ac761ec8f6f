// Packs buffers into one arena, so that those never live together share memory.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace pumice {

struct BufferLife {
  std::int64_t bytes = 0;
  /// The steps that first write it and last read it, both included.
  int first = 0, last = 0;
};

struct MemoryPlan {
  std::vector<std::int64_t> offsets;
  std::int64_t arena_bytes = 0;
  /// The most that is live at one step: no arena can be smaller.
  std::int64_t live_bytes = 0;
};

MemoryPlan plan_memory(std::span<const BufferLife> buffers, std::int64_t alignment);

/// For BuildOptions::check_bounds, the arena is filled with this byte: NaN in every float type.
constexpr std::uint8_t kGuardByte = 0xff;
constexpr std::int64_t kGuardBytes = 4096;

/// Nothing is shared, and at least kGuardBytes lie before and after each buffer.
MemoryPlan plan_guarded_memory(std::span<const BufferLife> buffers, std::int64_t alignment);

}  // namespace pumice
