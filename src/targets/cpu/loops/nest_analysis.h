// What each term of a loop nest depends on, and how much of each read strides alone can follow.
#pragma once

#include "targets/cpu/loops/loop_nest.h"
#include "targets/cpu/loops/tiling.h"

namespace pumice::cpu {

/// An Operand or a Load.
struct NestRead {
  /// A term that is evaluated to find the element. It is out of range unless it is in [first, end).
  struct Computed {
    int term;
    std::int64_t stride, first, end;
  };

  View view;
  AccessPattern pattern;
  std::vector<Computed> computed;
};

class NestAnalysis {
 public:
  explicit NestAnalysis(const LoopNest& nest);

  /// For each term: the axes on which it depends, and its entry in `reads` or -1.
  std::vector<AxisSet> axes;
  std::vector<int> read_of;
  /// Not so for a coordinate that strides follow.
  std::vector<bool> is_evaluated;
  std::vector<NestRead> reads;
  /// The axes whose coordinates are evaluated.
  AxisSet counted = 0;

 private:
  /// Both ends included, and within Int32.
  struct Range {
    std::int64_t low, high;
  };

  std::optional<Range> range_of(const Term& term) const;
  AxisSet analyse(int index);
  NestRead split_operand(const Term& term) const;
  NestRead split_load(const Term& term) const;
  void add_coordinate(NestRead& read, int index, std::int64_t stride) const;
  void add_computed(NestRead& read, NestRead::Computed computed) const;
  void mark_arguments(int index);

  const LoopNest& nest_;
  /// For the integer terms that are known never to wrap.
  std::vector<std::optional<Range>> ranges_;
};

}  // namespace pumice::cpu
