#include "targets/cuda/codegen/loops_schedule.h"

#include <algorithm>
#include <bit>

namespace pumice::cuda {
namespace {

/// A bit for each loop axis along which the largest input's neighbours in memory are read.
std::uint64_t axes_read_in_order(const LoopsProblem& problem, const Storage& storage) {
  const Expr& body = problem.loops.body;
  const int rank = problem.output.rank();
  const std::vector<std::uint64_t> axes = axes_of_terms(body, rank);
  std::int64_t largest = -1;
  std::uint64_t found = 0;
  for (const Term& term : body.terms) {
    if (term.op != ScalarOp::Load && term.op != ScalarOp::Operand) continue;
    const View& input = problem.inputs[term.index];
    std::int64_t bytes = input.element_bytes();
    std::uint64_t in_order = 0;
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (input.strides[axis] != Dim(0)) bytes *= storage.optimum(input.type.shape[axis]);
      if (input.strides[axis] == Dim(1) && input.type.shape[axis] != Dim(1))
        in_order = term.op == ScalarOp::Load ? axes[term.args[axis]]
                                             : std::uint64_t{1} << (axis + rank - input.rank());
    }
    if (bytes > largest) largest = bytes, found = in_order;
  }
  // An input that is much smaller than the output comes from the cache, so the order of the writes matters
  // more.
  constexpr int kMuchSmaller = 8;
  const bool is_small =
      problem.loops.reduced.empty() && largest * kMuchSmaller <= storage.optimum(problem.output.type.bytes());
  return is_small ? 0 : found;
}

int widest_lanes(const LoopsProblem& problem, int axis, const Storage& storage) {
  const View& output = problem.output;
  int narrowest = output.element_bytes();
  for (const View& input : problem.inputs)
    if (storage.optimum(input.type.count()) >= storage.optimum(output.type.count()))
      narrowest = std::min(narrowest, input.element_bytes());
  int lanes = std::min(8, kVectorBytes / narrowest);
  const Dim extent = output.writable(axis);
  if (extent.is_static()) {
    // With a whole run in one thread, what depends on the place in it is worked out by the compiler.
    const auto whole = static_cast<int>(
        std::bit_ceil(static_cast<std::uint64_t>(std::min<std::int64_t>(extent.value(), 32))));
    if (whole < lanes || (whole <= 16 && whole * output.element_bytes() <= 32)) lanes = whole;
  }
  while (lanes > 1 && !output.is_vector_axis(axis, std::min(kVectorBytes, lanes * output.element_bytes())))
    lanes /= 2;
  return lanes;
}

}  // namespace

std::vector<std::uint64_t> axes_of_terms(const Expr& expr, int output_rank) {
  std::vector<std::uint64_t> axes;
  for (const Term& term : expr.terms) {
    std::uint64_t mine = term.op == ScalarOp::Coordinate ? std::uint64_t{1} << term.index : 0;
    if (term.op == ScalarOp::Accumulator) mine = (std::uint64_t{1} << output_rank) - 1;
    for (const int arg : term.args) mine |= axes[arg];
    axes.push_back(mine);
  }
  return axes;
}

Shape LoopsSchedule::vector_counts(const Shape& shape) const {
  Shape counts;
  for (const std::int64_t axis : order)
    counts.push_back(axis == vector_axis ? ceil_div(shape[axis], Dim(lanes)) : shape[axis]);
  return counts;
}

LoopsSchedule schedule_loops(const LoopsProblem& problem, const Storage& storage, const Target& target) {
  const Shape& shape = problem.output.type.shape;
  const int rank = problem.output.rank();
  const std::uint64_t in_order = axes_read_in_order(problem, storage);
  const std::int64_t reduced = storage.optimum(product(problem.loops.reduced));

  LoopsSchedule schedule{.order = layout_of(problem.output, storage.symbols).order};
  schedule.parts_are_neighbours =
      in_order != 0 && in_order % (std::uint64_t{1} << rank) == 0 && reduced >= 16;
  if (rank > 0 && !schedule.parts_are_neighbours) {
    schedule.vector_axis = static_cast<int>(schedule.order.back());
    schedule.lanes = widest_lanes(problem, schedule.vector_axis, storage);
    // In a transposition, a thread writes one vector and its neighbours read side by side.
    const auto read_axis =
        std::find(schedule.order.begin(), schedule.order.end(), std::countr_zero(in_order));
    if (read_axis != schedule.order.end() && schedule.lanes > 1 &&
        (in_order >> schedule.vector_axis & 1) == 0)
      std::rotate(read_axis, read_axis + 1, schedule.order.end());
  }

  // More parts, while the GPU has room and each still has a few terms.
  const std::int64_t vectors = storage.optimum(product(schedule.vector_counts(shape)));
  const std::int64_t room = std::int64_t{target.multiprocessors} * 1024;
  const int most_parts = vectors < target.multiprocessors && schedule.lanes == 1 ? 1024 : 256;
  auto wants_more = [&] {
    return 2 * vectors * schedule.parts <= room || (schedule.parts_are_neighbours && schedule.parts < 32);
  };
  while (schedule.parts < most_parts && reduced >= 16 && 4 * 2 * schedule.parts <= reduced && wants_more())
    schedule.parts *= 2;
  schedule.threads = std::max(schedule.parts, vectors * schedule.parts < room / 8 ? 128 : 256);
  return schedule;
}

}  // namespace pumice::cuda
