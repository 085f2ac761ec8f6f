#include "onnx/arrays.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "onnx/limits.h"
#include "onnx/open_broadcast.h"

namespace pumice::onnx {
namespace {

std::string shape_in(const Builder& builder, const Shape& shape) {
  return printable(shape_text(shape, builder.import().symbols));
}

/// Whether sizes that are not proved equal may still be meant to be.
bool may_agree(const Builder& builder, const Dim& a, const Dim& b) {
  return builder.least(a - b) <= 0 && builder.most(a - b) >= 0;
}

/// A copy of `x` as `shape`, which has its rank. An axis of 1 in `x` is repeated if `broadcasts`.
Array checked_copy(Array x, const Shape& shape, bool broadcasts) {
  Builder& builder = *x.builder;
  Formula f(x);
  Scalars at = f.coordinates(x.rank());
  std::optional<Scalar> agrees;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim size = x.dim(axis);
    if (size == shape[axis]) continue;
    if (broadcasts && size == 1) {
      at[axis] = 0;
      continue;
    }
    const bool may_repeat = broadcasts && may_agree(builder, size, 1);
    if (!may_repeat && !may_agree(builder, size, shape[axis])) {
      reject(fmt::format("a tensor that is {} must be {}", x.text(), shape_in(builder, shape)));
    }
    Scalar fits = equal(f.size(size), f.size(shape[axis]));
    if (may_repeat) {
      fits = fits | equal(f.size(size), 1);
      at[axis] = min(at[axis], f.size(size - 1));
    }
    agrees = agrees ? *agrees & fits : fits;
  }
  const Scalar element = f.at(x, at);
  return builder.store_as(f.loops(shape, agrees ? checked(element, *agrees, RunCheck::SizesAgree) : element),
                          x.type());
}

}  // namespace

int Formula::input_for(Array x) {
  x = builder_.capture(x);
  const auto found = std::find(inputs_.begin(), inputs_.end(), x);
  if (found != inputs_.end()) return static_cast<int>(found - inputs_.begin());
  inputs_.push_back(x);
  return static_cast<int>(inputs_.size()) - 1;
}

Scalar Formula::operator()(Array x) { return operand(input_for(x), x.computed_as()); }

Scalar Formula::at(Array x, Scalars coordinates) {
  if (std::ssize(coordinates) != x.rank()) {
    reject(fmt::format("a tensor that is {} must have rank {}", x.text(), coordinates.size()));
  }
  for (Scalar& coordinate : coordinates) {
    if (!coordinate.builder) coordinate = integer(static_cast<std::int64_t>(coordinate.number));
  }
  return load(input_for(x), x.computed_as(), coordinates);
}

Scalar Formula::only(Array x) { return at(to_scalar(x), {}); }

Scalar Formula::is_inside(Scalar index, const Dim& size) {
  return (index >= 0) & (index < this->size(size, index.type()));
}

Scalar Formula::checked_index(Scalar index, const Dim& size) {
  index = select(index < 0, index + this->size(size, index.type()), index);
  return apply(ScalarOp::Checked, {index, is_inside(index, size)});
}

Array Formula::pointwise(Scalar result) {
  return builder_.add(Pointwise{finish(result)}, stretch_open_sizes(inputs_));
}

Array Formula::loops(Shape shape, Scalar body) { return loops(std::move(shape), {}, Reducer::Sum, body); }

Array Formula::loops(Shape shape, Shape reduced, Reducer reducer, Scalar body) {
  return builder_.add(Loops{std::move(shape), std::move(reduced), reducer, finish(body)}, inputs_);
}

Array unary(ScalarOp op, Array x) {
  Formula f(x);
  return f.pointwise(apply(op, {f(x)}));
}

Array binary(ScalarOp op, Array a, Array b) {
  Formula f(a);
  return f.pointwise(apply(op, {f(a), f(b)}));
}

Array convert(Array x, DataType type) {
  const Type wanted{type};
  if (wanted.computed_as() == DataType::Float32 && x.builder->float_forms.contains(x.id)) {
    x = x.builder->float_forms.at(x.id);
  }
  if (x.computed_as() != wanted.computed_as()) {
    Formula f(x);
    x = f.pointwise(cast(f(x), wanted.computed_as()));
  }
  return x.builder->store_as(x, wanted);
}

Array filled(Builder& builder, const Shape& shape, double value, DataType type) {
  const Type wanted{type, shape};
  constexpr std::int64_t kLargestStored = 1 << 16;
  Formula f(builder);
  if (is_static(shape)) {
    check_size(static_sizes(shape), size_of(type), "its result");
    if (wanted.count().value() <= kLargestStored) {
      const Tensor values(DataType::Float64, static_sizes(shape));
      std::fill_n(values.elements<double>().begin(), values.count(), value);
      return builder.constant(values.cast(type));
    }
  }
  return builder.store_as(f.loops(shape, f.real(value, type)), wanted);
}

Array int64_scalar(Builder& builder, const Dim& value) { return builder.from_dims({value}, {}); }

Array reshape(Array x, const Shape& shape) {
  return shape == x.shape() ? x : x.builder->add(Reshape{shape}, {x});
}

Array to_scalar(Array x) {
  if (x.type().count() != 1) reject(fmt::format("a tensor that is {} must have one element", x.text()));
  return reshape(x, {});
}

Array insert_axis(Array x, int axis) {
  return reshape(x, sub_shape(x.shape(), 0, axis) + Shape{1} + sub_shape(x.shape(), axis, x.rank()));
}

Array remove_axes(Array x, const Ints& axes) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end()) shape.push_back(x.dim(axis));
  }
  return reshape(x, shape);
}

Array along_axis(Array x, int axis, int rank) {
  require(axis < rank, "its input has too few axes");
  return reshape(x, with_size(Shape(rank - axis, 1), 0, x.type().count()));
}

Array transpose(Array x, const Ints& order) {
  Ints sorted = order;
  std::sort(sorted.begin(), sorted.end());
  if (sorted != axis_range(0, x.rank())) {
    reject(fmt::format("the order of axes does not name each of the {} axes once", x.rank()));
  }
  return order == sorted ? x : x.builder->add(Transpose{order}, {x});
}

Array move_axis(Array x, int from, int to) {
  require(from >= 0 && to >= 0 && from < x.rank() && to < x.rank(), "an input has too few axes");
  Ints order = axis_range(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Array slice_axis(Array x, int axis, const Dim& start, const Dim& size, std::int64_t step) {
  if (size == x.dim(axis) && start == 0 && step == 1) return x;
  Slice slice{with_size(Shape(x.rank()), axis, size == 0 ? 0 : start), with_size(x.shape(), axis, size),
              Ints(x.rank(), 1)};
  slice.steps[axis] = step;
  return x.builder->add(slice, {x});
}

Array reverse_axis(Array x, int axis) {
  return x.dim(axis) == 1 ? x : slice_axis(x, axis, x.dim(axis) - 1, x.dim(axis), -1);
}

Array concat(const Arrays& parts, int axis) {
  require(!parts.empty(), "it has nothing to join");
  Arrays joined;
  for (const Array& part : parts) {
    // Exporters leave empty parts whose other sizes do not match.
    if (part.type().count() == 0 && (part.rank() <= axis || part.dim(axis) == 0)) continue;
    joined.push_back(part);
  }
  if (joined.size() <= 1) return joined.empty() ? parts.front() : joined.front();
  return parts.front().builder->add(Concat{axis}, joined);
}

Array stack(const Arrays& parts, int axis) {
  Arrays slabs;
  for (const Array& part : parts) slabs.push_back(insert_axis(part, axis));
  return concat(slabs, axis);
}

Array gather(Array x, Array indices, int axis) { return x.builder->add(Gather{axis}, {x, indices}); }

Array expand(Array x, const Shape& shape) {
  if (x.rank() > std::ssize(shape)) {
    reject(
        fmt::format("a tensor that is {} does not broadcast to {}", x.text(), shape_in(*x.builder, shape)));
  }
  x = reshape(x, Shape(shape.size() - x.rank(), 1) + x.shape());
  return x.shape() == shape ? x : checked_copy(x, shape, true);
}

Array conform(Array x, const Shape& shape) {
  if (x.rank() != std::ssize(shape)) {
    reject(fmt::format("a tensor that is {} must be {}", x.text(), shape_in(*x.builder, shape)));
  }
  return x.shape() == shape ? x : checked_copy(x, shape, false);
}

Array reduce(Array x, Reducer reducer, Ints axes) {
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes.empty() ? x : x.builder->add(Reduce{reducer, axes}, {x});
}

Array matmul(Array a, Array b, std::optional<Array> bias) {
  Arrays inputs = stretch_open_sizes({a, a.builder->capture(b)}, 2);
  inputs.push_back(bias ? *bias : filled(*a.builder, {1}, 0, a.computed_as()));
  return a.builder->add(MatMul{}, inputs);
}

Array true_positions(Array x) {
  Builder& builder = *x.builder;
  if (builder.positions_of_masks.contains(x.id)) return builder.positions_of_masks.at(x.id);
  const Array mask = convert(x, DataType::Bool);
  if (const std::optional<Tensor> known = builder.constant_value(mask)) {
    const Ints flags = to_ints(*known);
    Ints positions;
    for (std::int64_t i = 0; i < std::ssize(flags); ++i) {
      if (flags[i] != 0) positions.push_back(i);
    }
    return builder.constant(int64_tensor({std::ssize(positions)}, positions));
  }
  const Dim count = builder.size_from_data("count", builder.most(mask.type().count()));
  return builder.positions_of_masks[x.id] = builder.add(NonZero{count}, {mask});
}

Array provided_that(Array x, Array holds, RunCheck check) {
  Formula f(x);
  return x.builder->store_as(f.pointwise(checked(f(x), f(to_scalar(holds)), check)), x.type());
}

Ints axis_range(int first, int end) {
  Ints axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape sub_shape(const Shape& shape, int first, int end) {
  require(first >= 0 && first <= end && end <= std::ssize(shape), "an input has too few axes");
  return {shape.begin() + first, shape.begin() + end};
}

Shape with_size(Shape shape, int axis, const Dim& size) {
  require(axis >= 0 && axis < std::ssize(shape), "an input has too few axes");
  shape[axis] = size;
  return shape;
}

Scalar position_in(Formula& f, const Scalars& coordinates, const Shape& shape) {
  Scalar position = f.integer(0, DataType::Int64);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    position = position * f.size(shape[axis], DataType::Int64) + cast(coordinates[axis], DataType::Int64);
  }
  return position;
}

Scalars coordinates_in(Formula& f, Scalar position, const Shape& shape) {
  Scalars coordinates(shape.size(), position);
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    const Scalar size = f.size(shape[axis], position.type());
    coordinates[axis] = coordinates[0] % size;
    coordinates[0] = coordinates[0] / size;
  }
  return coordinates;
}

}  // namespace pumice::onnx
