// A calibration's scales, by value.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "base/disjoint_sets.h"
#include "passes/rewriting.h"
#include "pumice/options.h"

namespace pumice {

/// Tensors that a pool, a view or a Concat joins take the largest of their scales, so that their codes are
/// only moved. The price is coarser steps for the others, so scales that are further apart than this stay
/// apart.
constexpr float kSharedScaleRatio = 3;

class SharedScales {
 public:
  SharedScales(const Graph& graph, const TensorNumbers& scales)
      : shared_(graph.value_count()), ranges_(graph.value_count()) {
    for (int index = 0; index < graph.value_count(); ++index)
      if (const auto found = scales.find(graph.value(ValueId{index}).name);
          found != scales.end() && !found->first.empty())
        ranges_[index] = {found->second, found->second};
    for (const NodeId id : graph.order()) {
      const std::vector<ValueId> parts = selected_inputs(graph, graph.node(id));
      if (parts.empty()) continue;
      const ValueId whole = graph.node(id).output();
      if (!of(whole)) inherit(whole, parts);
      for (const ValueId part : parts) join(whole, part);
    }
  }

  std::optional<float> of(ValueId value) {
    const float largest = static_cast<int>(value) < std::ssize(ranges_) ? ranges_[root(value)].high : 0;
    return largest > 0 ? std::optional(largest) : std::nullopt;
  }

 private:
  struct ScaleRange {
    float low = 0, high = 0;

    ScaleRange with(ScaleRange other) const { return {std::min(low, other.low), std::max(high, other.high)}; }
    bool is_close() const { return low > 0 && high <= low * kSharedScaleRatio; }
  };

  int root(ValueId value) { return shared_.root(static_cast<int>(value)); }

  /// A selection cannot leave the range of what it selects from.
  void inherit(ValueId whole, const std::vector<ValueId>& parts) {
    ScaleRange all = ranges_[root(parts[0])];
    for (const ValueId part : parts) all = all.with(ranges_[root(part)]);
    if (all.is_close()) ranges_[root(whole)] = all;
  }

  void join(ValueId a, ValueId b) {
    const ScaleRange both = ranges_[root(a)].with(ranges_[root(b)]);
    if (!both.is_close()) return;
    shared_.unite(root(a), root(b));
    ranges_[root(b)] = both;
  }

  DisjointSets shared_;
  std::vector<ScaleRange> ranges_;
};

}  // namespace pumice
