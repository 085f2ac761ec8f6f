// Which floats FP16 cannot be trusted to hold.
#pragma once

#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice {

constexpr float kLargestHalf = 65504;

struct WidthNeed {
  /// In rising order of concern.
  enum class Kind : std::uint8_t {
    None,
    Stored,  ///< The value itself must be wide, but what is computed from it need not be.
    Index,   ///< Whole numbers that FP16 would round. It passes through arithmetic with constants.
    Range,   ///< It may overflow or vanish, and so may sums and multiples of it.
  };
  Kind kind = Kind::None;
  /// Follows "it": "holds squares".
  std::string_view why;

  /// Rounding it to FP16, even inside a product, is not safe.
  bool binds_products() const { return kind >= Kind::Index; }
};

/// For each value, by its id. `ranges` are those measured, if any.
std::vector<WidthNeed> find_wide_values(const Graph& graph, const TensorNumbers& ranges);

}  // namespace pumice
