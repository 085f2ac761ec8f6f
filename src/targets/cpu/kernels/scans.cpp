// Cumulative and Scatter, in which each step depends on the one before.
#include <cstring>
#include <utility>

#include "targets/cpu/kernels/kernels.h"
#include "targets/cpu/loops/lanes.h"
#include "targets/cpu/loops/loop_nest.h"
#include "targets/cpu/loops/parallel.h"

namespace pumice::cpu {
namespace {

template <class T>
void accumulate_row(T* row, std::int64_t length, const Cumulative& op) {
  const bool multiplies = op.reducer == Reducer::Product;
  T total = multiplies ? 1 : 0;
  for (std::int64_t i = 0; i < length; ++i) {
    T& element = row[op.reverse ? length - 1 - i : i];
    const T before = std::exchange(total, multiplies ? total * element : total + element);
    element = op.exclusive ? before : total;
  }
}

}  // namespace

void add_kernel(KernelBuilder& k, const Cumulative& op) {
  k.set_name("running totals");
  const View input = k.input(0);
  const bool is_real = is_float(input.computed_as());
  const View totals = k.temporary(is_real ? DataType::Float64 : DataType::Int64, input.sizes,
                                  with_axis_last(input.order(), op.axis));
  k.copy(input, totals);
  k.then([=, length = totals.sizes[op.axis]] {
    parallel_for(totals.count() / length, 8 * length, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin * length; i < end * length; i += length)
        is_real ? accumulate_row(totals.data<double>() + i, length, op)
                : accumulate_row(totals.data<std::uint64_t>() + i, length, op);
    });
  });
  k.copy(totals, k.output());
}

void add_kernel(KernelBuilder& k, const Scatter& op) {
  k.set_name("scatter");
  const DataType type = k.output().computed_as();
  const auto flat = [&](int input, DataType element) {
    const View view = k.input(input);
    return k.readable(view, element, row_major(view.rank()));
  };
  const View positions = flat(1, DataType::Int64), updates = flat(2, type);
  const LaneParameters parameters{op.combine ? combining_op(*op.combine) : ScalarOp::Add, type, type};
  const LaneFunction combine = op.combine ? lane_function(parameters) : nullptr;
  k.write_dense(k.output(), type, row_major(k.output().rank()), [&](const View& result) {
    k.copy(k.input(0), result);
    k.then([=, width = size_of(type), count = positions.count(), limit = result.count(),
            layer = k.node().origin.name()] {
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t position = positions.data<std::int64_t>()[i];
        if (position < 0 || position >= limit) index_out_of_range(layer);
        std::byte *target = result.data() + position * width, *update = updates.data() + i * width;
        if (combine != nullptr) {
          combine({target, {target, update}, 1}, parameters);
        } else {
          std::memcpy(target, update, width);
        }
      }
    });
  });
}

}  // namespace pumice::cpu
