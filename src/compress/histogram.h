// The magnitudes of one tensor, and the range that each method chooses from them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pumice/calibrate.h"

namespace pumice {

/// Infinite if any value is not finite.
float largest_magnitude(std::span<const float> values);

/// Its bins are fixed in advance and its counts are integers, so the order of the values cannot matter.
class Histogram {
 public:
  /// No magnitude is above `largest`, which is positive and finite.
  explicit Histogram(float largest);

  void add(std::span<const float> values, std::int64_t weight = 1);
  /// The magnitude that the code 127 should stand for.
  float range(const CalibrationOptions& options) const;

 private:
  float largest_;
  std::vector<std::int64_t> counts_;
};

}  // namespace pumice
