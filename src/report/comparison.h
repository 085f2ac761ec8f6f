// Two engines side by side: where the difference in their times comes from.
#pragma once

#include <array>

#include "report/explanation.h"

namespace pumice::report {

/// Layers of the two engines that stand for the same nodes. Either side may be empty.
struct LayerMatch {
  std::string name;
  std::array<std::vector<std::size_t>, 2> layers;
  std::array<double, 2> time_ms{};
  /// The main thing that differs: "device", "precision", "sparsity", "widths", "shapes", "fusion", "kernel",
  /// "only in first", "only in second" or "same kernel".
  std::string cause;
  std::string detail;

  double difference_ms() const { return time_ms[1] - time_ms[0]; }
};

struct Comparison {
  Explanation first, second;
  /// Every layer is in exactly one, so their differences add up to the engines'. The largest come first.
  std::vector<LayerMatch> matches;
};

Comparison compare(Explanation first, Explanation second);

std::string comparison_text(const Comparison& comparison, const std::array<std::string, 2>& titles);
std::string comparison_json(const Comparison& comparison);

}  // namespace pumice::report
