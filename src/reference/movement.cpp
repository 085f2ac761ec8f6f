// The primitives that move elements about.
#include <algorithm>
#include <array>
#include <cstring>

#include "ir/scalar_math.h"
#include "reference/primitives.h"

namespace pumice::reference {
namespace {

void copy_elements(const Tensor& to, std::int64_t at, const Tensor& from, std::int64_t first,
                   std::int64_t count) {
  const std::int64_t size = size_of(from.type());
  std::copy_n(from.bytes().data() + first * size, count * size, to.bytes().data() + at * size);
}

Tensor strided_copy(const Tensor& data, const Ints& shape, const Ints& strides, std::int64_t start) {
  Tensor result(data.type(), shape);
  const std::int64_t size = size_of(data.type()), total = result.count();
  std::array<std::int64_t, 1024> block{};
  for (std::int64_t first = 0; first < total; first += std::ssize(block)) {
    const std::span offsets = std::span(block).first(std::min(std::ssize(block), total - first));
    strided_offsets(shape, strides, first, offsets);
    for (std::int64_t i = 0; i < std::ssize(offsets); ++i)
      std::memcpy(result.bytes().data() + (first + i) * size,
                  data.bytes().data() + (start + offsets[i]) * size, size);
  }
  return result;
}

/// -1 where the fill is read.
std::int64_t pad_source(Pad::Mode mode, std::int64_t index, std::int64_t length) {
  if (index >= 0 && index < length) return index;
  if (mode == Pad::Mode::Constant || length == 0) return -1;
  if (mode == Pad::Mode::Edge || length == 1) return index < 0 ? 0 : length - 1;
  if (mode == Pad::Mode::Wrap) return (index % length + length) % length;
  while (index < 0 || index >= length) index = index < 0 ? -index : 2 * (length - 1) - index;
  return index;
}

}  // namespace

Tensor pick(const Call& call, const Reshape& /*op*/, const Tensor& data) {
  return data.reshaped(call.output_shape());
}

Tensor pick(const Call& call, const Transpose& op, const Tensor& data) {
  const Ints source = row_major_strides(data.shape());
  Ints strides;
  for (const std::int64_t axis : op.order) strides.push_back(source[axis]);
  return strided_copy(data, call.output_shape(), strides, 0);
}

Tensor pick(const Call& call, const Slice& op, const Tensor& data) {
  const Ints shape = call.output_shape();
  if (element_count(shape) == 0) return {data.type(), shape};
  Ints strides = row_major_strides(data.shape());
  std::int64_t start = 0;
  for (int axis = 0; axis < data.rank(); ++axis) {
    const std::int64_t step = shape[axis] > 1 ? op.steps[axis] : 0;
    const std::int64_t first = op.starts[axis].evaluate(call.symbols),
                       last = first + (shape[axis] - 1) * step;
    if (std::min(first, last) < 0 || std::max(first, last) >= data.shape()[axis]) call.index_out_of_range();
    start += first * strides[axis];
    strides[axis] *= step;
  }
  return strided_copy(data, shape, strides, start);
}

Tensor pick(const Call& call, const Gather& op, const Tensor& data) {
  Tensor result(data.type(), call.output_shape());
  const AxisSplit split(data.shape(), op.axis);
  const Ints indices = to_ints(call.stored[1]);
  std::int64_t at = 0;
  for (std::int64_t outer = 0; outer < split.outer; ++outer) {
    for (const std::int64_t index : indices) {
      if (index < -split.length || index >= split.length) call.index_out_of_range();
      const std::int64_t row = outer * split.length + (index < 0 ? index + split.length : index);
      copy_elements(result, at, data, row * split.inner, split.inner);
      at += split.inner;
    }
  }
  return result;
}

Tensor compute(const Call& call, const Concat& op) {
  Tensor result = call.new_output();
  const AxisSplit whole(result.shape(), op.axis);
  std::int64_t offset = 0;
  for (int input = 0; input < std::ssize(call.stored); ++input) {
    const Tensor part = call.input(input);
    const std::int64_t run = part.shape()[op.axis] * whole.inner;
    for (std::int64_t outer = 0; outer < whole.outer; ++outer)
      copy_elements(result, outer * whole.length * whole.inner + offset, part, outer * run, run);
    offset += run;
  }
  return result;
}

Tensor compute(const Call& call, const Pad& op) {
  const Tensor x = call.input(0);
  Tensor result = call.new_output();
  const Ints begin = evaluate(op.begin, call.symbols);
  const Number fill = is_float(x.type()) ? Number{.real = op.fill}
                                         : Number{.integer = scalar_math::real_to_integer(op.fill, x.type())};
  const Elements in(x), out(result);
  Ints index(x.rank());
  for (std::int64_t i = 0, total = result.count(); i < total; ++i, advance(index, result.shape())) {
    std::int64_t position = 0;
    for (int axis = 0; axis < x.rank() && position >= 0; ++axis) {
      const std::int64_t source = pad_source(op.mode, index[axis] - begin[axis], x.shape()[axis]);
      position = source < 0 ? -1 : position * x.shape()[axis] + source;
    }
    out.set(i, position < 0 ? fill : in.get(position));
  }
  return result;
}

Tensor compute(const Call& call, const Scatter& op) {
  Tensor result = call.input(0).clone();
  const Tensor updates = call.input(2);
  const Elements in(updates), out(result);
  std::int64_t i = 0;
  for (const std::int64_t position : call.stored[1].elements<std::int64_t>()) {
    if (position < 0 || position >= result.count()) call.index_out_of_range();
    Number value = in.get(i++);
    if (op.combine) {
      Reduction both(*op.combine, result.type());
      both.add(out.get(position));
      both.add(value);
      value = both.result();
    }
    out.set(position, value);
  }
  return result;
}

}  // namespace pumice::reference
