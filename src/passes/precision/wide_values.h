// Which floats FP16 cannot be trusted to hold.
#pragma once

#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "ir/half_range.h"
#include "pumice/options.h"

namespace pumice {

struct WidthNeed {
  /// In rising order of concern.
  enum class Kind : std::uint8_t {
    None,
    Stored,  ///< The value itself must be wide, but what is computed from it need not be.
    Digits,  ///< A product that reads it must not round it, for the sake of what the product feeds.
    Index,   ///< Whole numbers that FP16 would round. It passes through arithmetic with constants.
    Range,   ///< It may overflow or vanish, and so may sums and multiples of it.
  };
  Kind kind = Kind::None;
  /// Follows "it": "holds squares".
  std::string_view why;
  /// It follows from a constant or from real data, and is no precaution. So no --layer-precision overrides
  /// it.
  bool is_certain = false;
  /// FP16 has too few digits for it. Otherwise only the range is in question, and TF32 will do.
  bool needs_digits = false;

  /// Rounding it to FP16, even inside a product, is not safe.
  bool binds_products() const { return kind >= Kind::Digits; }
};

struct KnownRanges {
  // NOLINTNEXTLINE(google-explicit-constructor)
  KnownRanges(const TensorNumbers& measured, const TensorNumbers* seeded = nullptr)
      : measured(measured), seeded(seeded) {}

  /// The measured range if there is one, or else the seeded one.
  std::optional<float> of(const Graph& graph, ValueId value) const;

  /// On real data, and on seeded inputs, which say less.
  const TensorNumbers& measured;
  const TensorNumbers* seeded;
};

/// For each value, by its id.
std::vector<WidthNeed> find_wide_values(const Graph& graph, const KnownRanges& ranges);

}  // namespace pumice
