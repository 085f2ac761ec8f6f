#include "targets/cpu/loops/tiling.h"

#include <algorithm>

#include "targets/cpu/loops/view.h"

namespace pumice::cpu {
namespace {

/// Long enough to hide the cost of dispatching a term, while a few of them still fit the L1 cache.
constexpr std::int64_t kTileElements = 1024;
/// A tile that transposes uses each cache line that it touches in full.
constexpr std::int64_t kTransposedRows = 16;

using Accesses = std::vector<AccessPattern>;

/// The output's axes in the order of its memory, then the reduced axes in that of the inputs'.
AxisOrder walking_order(int rank, int first_reduced, const Accesses& accesses) {
  Ints strides = accesses.back().strides;
  for (int axis = first_reduced; axis < rank; ++axis)
    for (const AccessPattern& access : accesses)
      strides[axis] = std::max(strides[axis], std::abs(access.strides[axis]));
  AxisOrder order = order_of_strides(strides);
  std::stable_partition(order.begin(), order.end(), [&](std::int64_t axis) { return axis < first_reduced; });
  return order;
}

std::vector<TiledLoop> merged_loops(const Ints& extents, int first_reduced, AxisSet counted,
                                    const Accesses& accesses) {
  std::vector<TiledLoop> loops;
  for (const std::int64_t index : walking_order(static_cast<int>(extents.size()), first_reduced, accesses)) {
    const auto axis = static_cast<int>(index);
    if (extents[axis] == 1) continue;
    TiledLoop loop{axis, axis_bit(axis), extents[axis], 1, axis >= first_reduced};
    const auto continues = [&](const AccessPattern& access) {
      return loops.back().stride(access) == loop.stride(access) * loop.extent;
    };
    if (!loops.empty() && loops.back().is_reduced == loop.is_reduced &&
        ((loops.back().axes | loop.axes) & counted) == 0 &&
        std::all_of(accesses.begin(), accesses.end(), continues)) {
      loop.axes |= loops.back().axes;
      loop.extent *= loops.back().extent;
      loops.pop_back();
    }
    loops.push_back(loop);
  }
  while (loops.size() < 2) loops.insert(loops.begin(), TiledLoop{});
  return loops;
}

bool is_scattered(const TiledLoop& loop, const AccessPattern& access) {
  return (access.computed & loop.axes) != 0 || (loop.stride(access) != 0 && loop.stride(access) != 1);
}

/// Rough cycles for each element, if the loop runs along the rows of a tile.
double cost_as_columns(const TiledLoop& loop, const Accesses& accesses) {
  const double for_each_row = 6 / static_cast<double>(loop.extent);
  double cost = loop.is_reduced ? 3 * for_each_row : 0;
  for (const AccessPattern& access : accesses) {
    // Offsets that vary along this loop alone, as of chosen channels, serve every row.
    const bool is_computed = (access.computed & loop.axes) != 0 && (access.computed & ~loop.axes) != 0;
    cost += for_each_row + (is_computed ? 2 : is_scattered(loop, access) ? 1 : 0);
  }
  // Scattered reads cost less than scattered writes.
  return cost + (is_scattered(loop, accesses.back()) ? 0.25 : 0);
}

bool transposes(const TiledLoop& rows, const TiledLoop& columns, const Accesses& accesses) {
  return std::any_of(accesses.begin(), accesses.end(), [&](const AccessPattern& access) {
    return rows.stride(access) == 1 && std::abs(columns.stride(access)) > 1;
  });
}

/// The index of the loop with the highest score, and the innermost of several.
int best_loop(const std::vector<TiledLoop>& loops, int excluded, auto score) {
  int best = -1;
  for (int i = 0; i < std::ssize(loops); ++i)
    if (i != excluded && (best < 0 || score(loops[i]) >= score(loops[best]))) best = i;
  return best;
}

}  // namespace

Tiling choose_tiling(const Ints& extents, int first_reduced, AxisSet counted, const Accesses& accesses) {
  std::vector<TiledLoop> loops = merged_loops(extents, first_reduced, counted, accesses);
  const int column =
      best_loop(loops, -1, [&](const TiledLoop& loop) { return -cost_as_columns(loop, accesses); });
  TiledLoop columns = loops[column];
  const int row = best_loop(loops, column, [&](const TiledLoop& loop) {
    const std::int64_t filled = std::min(loop.extent * columns.extent, kTileElements / 4);
    return (transposes(loop, columns, accesses) ? 4 : loop.is_reduced ? 2 : 3) * filled;
  });
  TiledLoop rows = loops[row];
  const std::int64_t least_rows =
      transposes(rows, columns, accesses) ? std::min(rows.extent, kTransposedRows) : 1;
  columns.step = std::min(columns.extent, kTileElements / least_rows);
  rows.step = std::min(rows.extent, kTileElements / columns.step);

  Tiling tiling;
  for (const bool reduced : {false, true}) {
    for (int i = 0; i < std::ssize(loops); ++i)
      if (i != row && i != column && loops[i].is_reduced == reduced) tiling.loops.push_back(loops[i]);
    if (rows.is_reduced == reduced) {
      tiling.row_loop = static_cast<int>(tiling.loops.size());
      tiling.loops.push_back(rows);
    }
    if (columns.is_reduced == reduced) {
      tiling.column_loop = static_cast<int>(tiling.loops.size());
      tiling.loops.push_back(columns);
    }
  }
  return tiling;
}

}  // namespace pumice::cpu
