#include "targets/cpu/loops/nest_analysis.h"

#include <algorithm>
#include <limits>

namespace pumice::cpu {

NestAnalysis::NestAnalysis(const LoopNest& nest)
    : axes(nest.expr.terms.size()), read_of(axes.size(), -1), is_evaluated(axes.size()), nest_(nest) {
  for (const Term& term : nest.expr.terms) {
    const std::optional<Range> range = term.type == DataType::Int32 ? range_of(term) : std::nullopt;
    using Limits = std::numeric_limits<std::int32_t>;
    ranges_.push_back(range && range->low >= Limits::min() && range->high <= Limits::max() ? range
                                                                                           : std::nullopt);
  }
  for (std::size_t i = 0; i < axes.size(); ++i) axes[i] = analyse(static_cast<int>(i));
  is_evaluated.back() = true;
  for (std::size_t i = axes.size(); i-- > 0;)
    if (is_evaluated[i]) mark_arguments(static_cast<int>(i));
}

std::optional<NestAnalysis::Range> NestAnalysis::range_of(const Term& term) const {
  if (term.op == ScalarOp::Constant) return Range{term.integer, term.integer};
  if (term.op == ScalarOp::Coordinate) return Range{0, nest_.extents[term.index] - 1};
  if (term.op == ScalarOp::Size)
    return Range{term.size.evaluate(nest_.symbol_values), term.size.evaluate(nest_.symbol_values)};
  if (term.args.size() != 2 || !ranges_[term.args[0]] || !ranges_[term.args[1]]) return std::nullopt;
  const Range a = *ranges_[term.args[0]], b = *ranges_[term.args[1]];
  if (term.op == ScalarOp::Add) return Range{a.low + b.low, a.high + b.high};
  if (term.op == ScalarOp::Sub) return Range{a.low - b.high, a.high - b.low};
  if (term.op == ScalarOp::Mul) {
    const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    return Range{low, high};
  }
  if (a.low < 0 || b.low <= 0) return std::nullopt;
  if (term.op == ScalarOp::Div) return Range{a.low / b.high, a.high / b.low};
  if (term.op == ScalarOp::Rem) return Range{0, std::min(a.high, b.high - 1)};
  return std::nullopt;
}

AxisSet NestAnalysis::analyse(int index) {
  const Term& term = nest_.expr.terms[index];
  if (term.op == ScalarOp::Coordinate) return axis_bit(term.index);
  AxisSet used = 0;
  if (term.op != ScalarOp::Operand && term.op != ScalarOp::Load) {
    for (const int arg : term.args) used |= axes[arg];
    return used;
  }
  read_of[index] = static_cast<int>(reads.size());
  const NestRead& read =
      reads.emplace_back(term.op == ScalarOp::Load ? split_load(term) : split_operand(term));
  for (int axis = 0; axis < std::ssize(nest_.extents); ++axis)
    if (read.pattern.strides[axis] != 0) used |= axis_bit(axis);
  return used | read.pattern.computed;
}

NestRead NestAnalysis::split_operand(const Term& term) const {
  NestRead read{nest_.inputs[term.index].broadcast(nest_.output.sizes)};
  read.pattern.strides = read.view.strides;
  read.pattern.strides.resize(nest_.extents.size());
  return read;
}

NestRead NestAnalysis::split_load(const Term& term) const {
  NestRead read{nest_.inputs[term.index], {Ints(nest_.extents.size())}};
  for (int axis = 0; axis < read.view.rank(); ++axis) {
    const int coordinate = term.args[axis];
    const std::optional<Range>& range = ranges_[coordinate];
    const std::int64_t stride = read.view.strides[axis], extent = read.view.sizes[axis];
    if (range && range->low >= 0 && range->high < extent) {
      add_coordinate(read, coordinate, stride);
    } else {
      add_computed(read, {coordinate, stride, 0, extent});
    }
  }
  return read;
}

/// A coordinate that is always in range needs no check, so its sums and multiples can be taken apart.
void NestAnalysis::add_coordinate(NestRead& read, int index, std::int64_t stride) const {
  constexpr std::size_t kMostComputedParts = 16;
  const Term& term = nest_.expr.terms[index];
  const Range range = *ranges_[index];
  const auto is_fixed = [&](int side) {
    return ranges_[term.args[side]]->low == ranges_[term.args[side]]->high;
  };
  if (range.low == range.high) {
    read.view.byte_offset += range.low * stride * size_of(read.view.element);
  } else if (term.op == ScalarOp::Coordinate) {
    read.pattern.strides[term.index] += stride;
  } else if ((term.op == ScalarOp::Add || term.op == ScalarOp::Sub) &&
             read.computed.size() < kMostComputedParts) {
    add_coordinate(read, term.args[0], stride);
    add_coordinate(read, term.args[1], term.op == ScalarOp::Add ? stride : -stride);
  } else if (term.op == ScalarOp::Mul && (is_fixed(0) || is_fixed(1))) {
    const int fixed = is_fixed(0) ? 0 : 1;
    add_coordinate(read, term.args[1 - fixed], stride * ranges_[term.args[fixed]]->low);
  } else {
    add_computed(read, {index, stride, range.low, range.high + 1});
  }
}

void NestAnalysis::add_computed(NestRead& read, NestRead::Computed computed) const {
  read.computed.push_back(computed);
  read.pattern.computed |= axes[computed.term];
}

void NestAnalysis::mark_arguments(int index) {
  const Term& term = nest_.expr.terms[index];
  if (term.op == ScalarOp::Coordinate) counted |= axis_bit(term.index);
  if (read_of[index] >= 0) {
    for (const NestRead::Computed& computed : reads[read_of[index]].computed)
      is_evaluated[computed.term] = true;
  } else {
    for (const int arg : term.args) is_evaluated[arg] = true;
  }
}

}  // namespace pumice::cpu
