// Operators that read or write at indices, or that select by value.
#include "onnx/operator_table.h"

namespace pumice::onnx {
namespace {

Results lower_gather(Call& c) {
  const Array x = c.input(0), indices = c.indices(1);
  const int axis = c.axis(x.rank(), 0);
  const std::optional<Tensor> known = c.builder.constant_value(indices);
  if (!known) return gather(x, indices, axis);
  const std::int64_t size = c.builder.most(x.dim(axis));
  for (const std::int64_t index : to_ints(*known)) {
    if (index < -size || index >= size) {
      reject(fmt::format("index {} is out of range for axis {}, of size {}", index, axis, size));
    }
  }
  // One index is a view, as in x[:, 0].
  const std::int64_t index = known->count() == 1 ? to_ints(*known).front() : size;
  const std::int64_t least = c.builder.least(x.dim(axis));
  if (index >= least || index < -least) return gather(x, indices, axis);
  return reshape(slice_axis(x, axis, index < 0 ? x.dim(axis) + index : index, 1),
                 sub_shape(x.shape(), 0, axis) + indices.shape() + sub_shape(x.shape(), axis + 1, x.rank()));
}

/// The place in `x` that each element of `indices` names: its own place, but for `axis`.
Scalars element_place(Formula& f, Array x, Array indices, int axis) {
  require(indices.rank() == x.rank(), "the indices and the data differ in rank");
  Scalars at = f.coordinates(x.rank());
  const Scalar index = f.at(indices, at);
  for (int other = 0; other < x.rank(); ++other) {
    const Dim excess = indices.dim(other) - x.dim(other);
    if (other == axis || x.builder->most(excess) <= 0) continue;
    require(x.builder->least(excess) <= 0, "the indices are larger than the data along an axis");
    at[other] = f.checked_index(at[other], x.dim(other));
  }
  at[axis] = f.checked_index(index, x.dim(axis));
  return at;
}

Results lower_gather_elements(Call& c) {
  const Array x = c.input(0), indices = c.indices(1);
  Formula f(c.builder);
  return f.loops(indices.shape(), f.at(x, element_place(f, x, indices, c.axis(x.rank(), 0))));
}

/// The slices of `x` that the rows of `indices` name, after `batch_axes` axes that the two share.
struct NamedSlices {
  Shape shape;
  Scalars place;
};

NamedSlices named_slices(Formula& f, Array x, Array indices, std::int64_t batch_axes) {
  const int rows = indices.rank() - 1;
  const std::int64_t named = indices.size(-1);
  require(batch_axes >= 0 && batch_axes <= rows && batch_axes + named <= x.rank(),
          "the indices name more axes than the data has");
  const int batch = static_cast<int>(batch_axes), first_whole = static_cast<int>(batch_axes + named);
  indices = conform(indices, sub_shape(x.shape(), 0, batch) + sub_shape(indices.shape(), batch, rows + 1));
  NamedSlices slices{sub_shape(indices.shape(), 0, rows) + sub_shape(x.shape(), first_whole, x.rank()),
                     f.coordinates(batch)};
  for (int i = 0; i < named; ++i) {
    Scalars at = f.coordinates(rows);
    at.emplace_back(i);
    slices.place.push_back(f.checked_index(f.at(indices, at), x.dim(batch + i)));
  }
  for (const Scalar& whole : f.coordinates(x.rank() - first_whole, rows)) slices.place.push_back(whole);
  return slices;
}

Results lower_gather_nd(Call& c) {
  const Array x = c.input(0);
  Formula f(c.builder);
  const NamedSlices slices = named_slices(f, x, c.indices(1), c.integer("batch_dims", 0));
  return f.loops(slices.shape, f.at(x, slices.place));
}

/// Each element becomes the mean of itself and its updates. Integers round down.
Array scattered_mean(Array x, Array positions, Array updates) {
  Builder& builder = *x.builder;
  require(x.element() != DataType::Bool, "it cannot take a mean of bools");
  const bool is_wide = is_float(x.element()) || x.element() == DataType::UInt64;
  const DataType type = is_wide ? x.computed_as() : DataType::Int64;
  const Scatter add{Reducer::Sum};
  const Array sums = builder.add(add, {convert(x, type), positions, convert(updates, type)});
  const Array counts = builder.add(
      add, {filled(builder, x.shape(), 1, type), positions, filled(builder, updates.shape(), 1, type)});
  Formula f(builder);
  const Scalar sum = f(sums), count = f(counts);
  const Scalar mean = is_wide ? sum / count : select(sum % count < 0, sum / count - 1, sum / count);
  return f.pointwise(cast(mean, x.computed_as()));
}

Array scattered(const Call& c, Array x, Array positions) {
  const std::string_view reduction = c.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  Scatter scatter;
  if (reduction == "add") scatter.combine = Reducer::Sum;
  if (reduction == "mul") scatter.combine = Reducer::Product;
  if (reduction == "max") scatter.combine = Reducer::Max;
  if (reduction == "min") scatter.combine = Reducer::Min;
  const Array updates = conform(c.like(2, x), positions.shape());
  if (positions.type().count() == 0) return x;
  if (reduction == "mean") return scattered_mean(x, positions, updates);
  return c.builder.add(scatter, {x, positions, updates});
}

Results lower_scatter_elements(Call& c) {
  const Array x = c.input(0), indices = c.indices(1);
  Formula f(c.builder);
  const Scalars place = element_place(f, x, indices, c.axis(x.rank(), 0));
  return scattered(c, x, f.loops(indices.shape(), position_in(f, place, x.shape())));
}

Results lower_scatter_nd(Call& c) {
  const Array x = c.input(0);
  Formula f(c.builder);
  const NamedSlices slices = named_slices(f, x, c.indices(1), 0);
  return scattered(c, x, f.loops(slices.shape, position_in(f, slices.place, x.shape())));
}

Results lower_tensor_scatter(Call& c) {
  const Array cache = c.input(0);
  const int axis = c.axis(cache.rank(), -2);
  const Array update = conform(c.like(1, cache), with_size(cache.shape(), axis, c.input(1).dim(axis)));
  Formula f(c.builder);
  Scalars at = f.coordinates(cache.rank());
  Scalar place = cast(at[axis], DataType::Int64);
  if (c.has(2)) place = place + cast(f.at(conform(c.indices(2), {cache.dim(0)}), {at[0]}), DataType::Int64);
  if (c.choice("mode", {"linear", "circular"}) == "circular")
    place = place % f.size(cache.dim(axis), DataType::Int64);
  at[axis] = f.checked_index(place, cache.dim(axis));
  // Only an update that is longer than the cache could wrap round on to itself.
  const bool fits = (cache.dim(axis) - update.dim(axis)).lower_bound(c.builder.import().symbols) >= 0;
  return c.builder.add(Scatter{.has_distinct_positions = fits},
                       {cache, f.loops(update.shape(), position_in(f, at, cache.shape())), update});
}

Results lower_trilu(Call& c) {
  const Array x = c.input(0);
  require(x.rank() >= 2, "its input must have rank 2 or more");
  Formula f(c.builder);
  const Scalars at = f.coordinates(x.rank());
  const Scalar offset = cast(at[x.rank() - 1] - at[x.rank() - 2], DataType::Int64);
  const Scalar k = c.has(1) ? cast(f.only(c.indices(1)), DataType::Int64) : Scalar(0);
  return f.loops(x.shape(), select(c.flag("upper", true) ? offset >= k : offset <= k, f.at(x, at), 0));
}

Results lower_reverse_sequence(Call& c) {
  const Array x = c.input(0);
  const int batch = positive_axis(c.integer("batch_axis", 1), x.rank());
  const int time = positive_axis(c.integer("time_axis", 0), x.rank());
  Formula f(c.builder);
  Scalars at = f.coordinates(x.rank());
  Scalar length = f.at(conform(c.indices(1), {x.dim(batch)}), {at[batch]});
  length = cast(apply(ScalarOp::Checked, {length, f.is_inside(length, x.dim(time) + 1)}), DataType::Int32);
  at[time] = select(at[time] < length, length - 1 - at[time], at[time]);
  return f.loops(x.shape(), f.at(x, at));
}

Results lower_non_zero(Call& c) {
  const Array input = c.input(0);
  const Array x = input.rank() == 0 ? reshape(input, {1}) : input;
  const Array positions = true_positions(x);
  if (x.rank() == 1) return insert_axis(positions, 0);
  Formula f(c.builder);
  const Scalars place = coordinates_in(f, f.at(positions, {f.coordinate(1)}), x.shape());
  Scalar chosen = place.front();
  for (int axis = 1; axis < x.rank(); ++axis)
    chosen = select(equal(f.coordinate(0), axis), place[axis], chosen);
  return f.loops({x.rank(), positions.dim(0)}, chosen);
}

/// The input and the axis of an operator that works on the flattened input when it has no attribute "axis".
std::pair<Array, int> input_and_optional_axis(const Call& c) {
  const Array x = c.input(0);
  if (c.attribute("axis")) return {x, c.axis(x.rank(), {})};
  return {reshape(x, {x.type().count()}), 0};
}

Results lower_compress(Call& c) {
  const auto [x, axis] = input_and_optional_axis(c);
  const Array mask = c.of_rank(c.bools(1), 1);
  return gather(x, true_positions(slice_axis(mask, 0, 0, c.builder.smaller(mask.dim(0), x.dim(axis)))), axis);
}

/// The order that sorts the rows of [count, width], as a dictionary would. Equal rows keep their order.
Array sorting_order(Array rows) {
  constexpr std::int64_t kWidest = 1024;
  if (rows.size(1) > kWidest)
    refuse(fmt::format("its slices have more than {} elements", kWidest), "find them outside the model");
  Formula f(rows);
  Array order = f.loops({rows.dim(0)}, cast(f.coordinate(0), DataType::Int64));
  for (std::int64_t column = rows.size(1) - 1; column >= 0; --column) {
    const Array keys = gather(remove_axes(slice_axis(rows, 1, column, 1), {1}), order, 0);
    order = gather(order, rows.builder->add_node(TopK{0, rows.dim(0), false}, {keys})[1], 0);
  }
  return order;
}

/// The permutation that undoes `order`.
Array inverse_order(Array order) {
  Formula f(order);
  const Array places = f.loops(order.shape(), cast(f.coordinate(0), DataType::Int64));
  return order.builder->add(Scatter{}, {places, order, places});
}

/// Sorts, and then finds where each run of equal slices starts.
Results lower_unique(Call& c) {
  const auto [x, axis] = input_and_optional_axis(c);
  const Dim count = x.dim(axis);
  const Array front = move_axis(x.element() == DataType::Bool ? convert(x, DataType::UInt8) : x, axis, 0);
  const Array rows = reshape(front, {count, product(sub_shape(front.shape(), 1, x.rank()))});
  const Array order = sorting_order(rows), sorted = gather(rows, order, 0);

  Formula f(c.builder);
  const Scalar i = f.coordinate(0), k = f.coordinate(1);
  const Scalar differs = equal(i, 0) | !equal(f.at(sorted, {i, k}), f.at(sorted, {i - 1, k}));
  const Array starts_run = f.loops({count}, {rows.dim(1)}, Reducer::Max, cast(differs, DataType::Int64));
  const Array starts = true_positions(starts_run);

  Formula g(c.builder);
  const Scalar next = g.coordinate(0) + 1;
  const Scalar end =
      select(next < g.size(starts.dim(0)), g.at(starts, {next}), g.size(count, DataType::Int64));
  Array counts = g.loops(starts.shape(), end - g.at(starts, {g.coordinate(0)}));
  Array firsts = gather(order, starts, 0);
  const Array run =
      binary(ScalarOp::Sub, c.builder.add(Cumulative{}, {starts_run}), int64_scalar(c.builder, 1));
  Array inverse = gather(run, inverse_order(order), 0);
  if (!c.flag("sorted", true)) {
    const Arrays by_appearance = c.builder.add_node(TopK{0, starts.dim(0), false}, {firsts});
    firsts = by_appearance[0];
    counts = gather(counts, by_appearance[1], 0);
    inverse = gather(inverse_order(by_appearance[1]), inverse, 0);
  }
  return Arrays{gather(x, firsts, axis), firsts, inverse, counts};
}

}  // namespace

Operators indexing_operators() {
  constexpr OperatorKind kMove = OperatorKind::Move;
  return {
      {"Compress", 9, lower_compress, kMove},
      {"Gather", 1, lower_gather, kMove},
      {"GatherElements", 11, lower_gather_elements, kMove},
      {"GatherND", 11, lower_gather_nd, kMove},
      {"NonZero", 9, lower_non_zero, OperatorKind::Exact},
      {"ReverseSequence", 10, lower_reverse_sequence, kMove},
      {"Scatter", 9, lower_scatter_elements},
      {"ScatterElements", 11, lower_scatter_elements},
      {"ScatterND", 11, lower_scatter_nd},
      {"TensorScatter", 24, lower_tensor_scatter},
      {"Trilu", 14, lower_trilu},
      {"Unique", 11, lower_unique, OperatorKind::Arithmetic, {}, "Slices of up to 1024 elements"},
  };
}

}  // namespace pumice::onnx
