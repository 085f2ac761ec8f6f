// Evaluates a scalar expression at every point of a loop nest, on all threads.
//
// Two of the axes are cut into tiles of about a thousand elements, and the expression is evaluated a term at
// a time over a tile, by vectorised loops. A term is evaluated only along the axes that it depends on, and
// only when one of those has moved: so a resize computes its source pixel once for all channels.
#pragma once

#include <functional>
#include <string>

#include "ir/expr.h"
#include "targets/cpu/loops/view.h"

namespace pumice::cpu {

struct LoopNest {
  /// The output's axes, then any that are reduced.
  Ints extents;
  /// Without an Accumulator.
  Expr expr;
  std::vector<View> inputs;
  View output;
  /// Add, Mul, Min or Max: each value is combined with the output's element instead of replacing it.
  std::optional<ScalarOp> fold;
  /// Of Size terms.
  Ints symbol_values;
  /// Names the layer if a Checked fails.
  std::string layer;
};

/// It may be run again and again.
std::function<void()> compile_loops(const LoopNest& nest);

[[noreturn]] void index_out_of_range(const std::string& layer);

}  // namespace pumice::cpu
