#include "targets/cpu/loops/view.h"

#include <algorithm>
#include <numeric>

namespace pumice::cpu {
namespace {

/// The ends of the shortest runs of axes, from those given, that hold equally many elements.
std::pair<std::size_t, std::size_t> equal_run_ends(const Shape& a, std::size_t a_first, const Shape& b,
                                                   std::size_t b_first) {
  Dim held = 1;
  for (std::size_t i = a_first; i < a.size(); ++i) {
    held = held * a[i];
    Dim wanted = 1;
    for (std::size_t j = b_first; j < b.size(); ++j) {
      wanted = wanted * b[j];
      if (held == wanted) return {i + 1, j + 1};
    }
  }
  return {a.size(), b.size()};
}

}  // namespace

AxisOrder row_major(int rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder channels_last(int rank) { return rank < 3 ? row_major(rank) : with_axis_last(row_major(rank), 1); }

AxisOrder with_axis_last(AxisOrder order, int axis) {
  std::erase(order, axis);
  order.push_back(axis);
  return order;
}

AxisOrder order_of_strides(const Ints& strides) {
  AxisOrder order = row_major(static_cast<int>(strides.size()));
  std::stable_sort(order.begin(), order.end(), [&](std::int64_t a, std::int64_t b) {
    return std::abs(strides[a]) > std::abs(strides[b]);
  });
  return order;
}

Shape dense_strides(const Shape& sizes, const AxisOrder& order) {
  Shape strides(sizes.size());
  Dim stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride = stride * sizes[order[i]];
  }
  return strides;
}

bool is_dense(const Shape& sizes, const Shape& strides, const AxisOrder& order) {
  const Shape dense = dense_strides(sizes, order);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    if (sizes[axis] != 1 && strides[axis] != dense[axis]) return false;
  return true;
}

std::optional<Shape> reshaped_strides(const Shape& sizes, const Shape& strides, const Shape& to) {
  if (product(to) == 0) return dense_strides(to, row_major(static_cast<int>(to.size())));
  Shape from, from_strides;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    from.push_back(sizes[axis]);
    from_strides.push_back(strides[axis]);
  }
  // Each run of axes must be one stretch of evenly spaced elements, which the new axes then divide.
  Shape result(to.size(), 1);
  for (std::size_t first = 0, to_first = 0; first < from.size();) {
    const auto [end, to_end] = equal_run_ends(from, first, to, to_first);
    for (std::size_t axis = first; axis + 1 < end; ++axis)
      if (from_strides[axis] != from_strides[axis + 1] * from[axis + 1]) return std::nullopt;
    Dim stride = from_strides[end - 1];
    for (std::size_t axis = to_end; axis-- > to_first;) {
      result[axis] = stride;
      stride = stride * to[axis];
    }
    first = end;
    to_first = to_end;
  }
  return result;
}

View View::codes() const {
  View view = *this;
  view.quantization.reset();
  return view;
}

View View::sliced(int axis, std::int64_t start, std::int64_t size, std::int64_t step) const {
  View view = *this;
  view.byte_offset += start * strides[axis] * size_of(element);
  view.sizes[axis] = size;
  view.strides[axis] *= size > 1 ? step : 1;
  return view;
}

View View::transposed(const Ints& order) const {
  View view = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    view.sizes[axis] = sizes[order[axis]];
    view.strides[axis] = strides[order[axis]];
  }
  return view;
}

std::optional<View> View::reshaped(const Ints& to) const {
  const std::optional<Shape> found = reshaped_strides(to_shape(sizes), to_shape(strides), to_shape(to));
  if (!found) return std::nullopt;
  View view = *this;
  view.sizes = to;
  view.strides = static_sizes(*found);
  return view;
}

View View::broadcast(const Ints& to) const {
  View view = *this;
  for (int axis = 0; axis < rank(); ++axis)
    if (sizes[axis] == 1) view.strides[axis] = 0;
  view.strides.insert(view.strides.begin(), to.size() - sizes.size(), 0);
  view.sizes = to;
  return view;
}

View View::unsqueezed(int axis) const {
  View view = *this;
  view.sizes.insert(view.sizes.begin() + axis, 1);
  view.strides.insert(view.strides.begin() + axis, 0);
  return view;
}

std::int64_t offset_of(const View& view, int rank, std::int64_t position) {
  std::int64_t offset = 0;
  for (int axis = rank; axis-- > 0; position /= view.sizes[axis])
    offset += position % view.sizes[axis] * view.strides[axis];
  return offset;
}

}  // namespace pumice::cpu
