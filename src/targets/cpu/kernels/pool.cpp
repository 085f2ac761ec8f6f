// Pools, across the channels of each pixel. oneDNN 2's own take about three times as long with channels last.
#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "base/vectorised.h"
#include "targets/cpu/kernels/kernels.h"
#include "targets/cpu/loops/parallel.h"

namespace pumice::cpu {
namespace {

/// The taps of one window that lie in the image.
struct PoolSpan {
  std::int64_t offset = 0, taps = 1;
  /// Those that count towards a mean.
  std::int64_t counted = 1;
};

/// The default stands for an axis that the pool lacks.
struct PoolAxis {
  std::vector<PoolSpan> spans{PoolSpan{}};
  std::int64_t tap_stride = 0, result_stride = 0;
};

struct PoolPlan {
  View data, result;
  std::array<PoolAxis, 3> axes;
};

PoolAxis pool_axis(const KernelBuilder& k, const Pool& op, const PoolPlan& plan, int index) {
  const std::int64_t length = plan.data.sizes[index + 2], stride = plan.data.strides[index + 2];
  const std::int64_t dilation = op.window.dilations[index];
  const std::int64_t before = k.evaluate(op.window.pads_begin)[index],
                     after = k.evaluate(op.window.pads_end)[index];
  PoolAxis axis{{}, dilation * stride, plan.result.strides[index + 2]};
  for (std::int64_t i = 0; i < plan.result.sizes[index + 2]; ++i) {
    const std::int64_t start = i * op.window.strides[index] - before;
    const auto taps_before = [&](std::int64_t limit) {
      return std::min(ceil_div(std::max<std::int64_t>(limit - start, 0), dilation), op.filter[index]);
    };
    const std::int64_t taps = taps_before(length) - taps_before(0);
    axis.spans.push_back({(start + taps_before(0) * dilation) * stride, taps,
                          op.mean_counts_padding ? taps_before(length + after) : taps});
  }
  return axis;
}

template <class T, int Lanes, bool IsMax>
void pool_channels(const T* data, T* result, const std::array<PoolSpan, 3>& spans,
                   const std::array<std::int64_t, 3>& strides) {
  using Vector [[gnu::vector_size(Lanes * sizeof(T))]] = T;
  using Limits = std::numeric_limits<T>;
  Vector total{}, value;
  if constexpr (IsMax) total += T{Limits::has_infinity ? -Limits::infinity() : Limits::lowest()};
  // A maximum instruction drops a NaN, so they are looked for apart.
  auto is_ordered = total == total;  // NOLINT(misc-redundant-expression)
  for (std::int64_t d = 0; d < spans[0].taps; ++d) {
    for (std::int64_t h = 0; h < spans[1].taps; ++h) {
      for (std::int64_t w = 0; w < spans[2].taps; ++w) {
        std::memcpy(&value, data + d * strides[0] + h * strides[1] + w * strides[2], sizeof(value));
        total = !IsMax ? total + value : value > total ? value : total;
        if constexpr (IsMax && Limits::has_quiet_NaN)
          is_ordered &= value == value;  // NOLINT(misc-redundant-expression)
      }
    }
  }
  if constexpr (IsMax && Limits::has_quiet_NaN) total = is_ordered ? total : Vector{} + Limits::quiet_NaN();
  if constexpr (!IsMax)
    total /=
        static_cast<T>(std::max<std::int64_t>(spans[0].counted * spans[1].counted * spans[2].counted, 1));
  std::memcpy(result, &total, sizeof(total));
}

/// Rows count through the images and the first two of the three axes. There are `Lanes` channels or more.
template <class T, int Lanes, bool IsMax>
void pool_rows(const PoolPlan& plan, std::int64_t begin, std::int64_t end) {
  const PoolAxis &depth = plan.axes[0], &height = plan.axes[1], &width = plan.axes[2];
  const std::array strides{depth.tap_stride, height.tap_stride, width.tap_stride};
  const std::int64_t channels = plan.data.sizes[1], heights = std::ssize(height.spans),
                     depths = std::ssize(depth.spans);
  for (std::int64_t row = begin; row < end; ++row) {
    const std::int64_t h = row % heights, d = row / heights % depths, image = row / heights / depths;
    std::array spans{depth.spans[d], height.spans[h], PoolSpan{}};
    const T* data = plan.data.data<T>() + image * plan.data.strides[0] + spans[0].offset + spans[1].offset;
    T* result = plan.result.data<T>() + image * plan.result.strides[0] + d * depth.result_stride +
                h * height.result_stride;
    for (const PoolSpan& span : width.spans) {
      spans[2] = span;
      for (std::int64_t first = 0; first < channels; first += Lanes) {
        const std::int64_t channel = std::min(first, channels - Lanes);
        pool_channels<T, Lanes, IsMax>(data + span.offset + channel, result + channel, spans, strides);
      }
      result += width.result_stride;
    }
  }
}

using PoolRows = void (*)(const PoolPlan&, std::int64_t, std::int64_t);

/// Null for what is left to the general loops, which do better with few channels.
PoolRows pool_function(const Pool& op, const View& data) {
  const bool is_max = op.reducer == Reducer::Max;
  if (data.holds(DataType::Float32) && data.sizes[1] >= 8)
    return is_max ? vectorised<pool_rows<float, 8, true>>() : vectorised<pool_rows<float, 8, false>>();
  if (!is_max || data.sizes[1] < 16) return nullptr;
  if (data.element == DataType::Int8) return vectorised<pool_rows<std::int8_t, 16, true>>();
  return data.element == DataType::UInt8 ? pool_rows<std::uint8_t, 16, true> : nullptr;
}

}  // namespace

void add_kernel(KernelBuilder& k, const Pool& op) {
  const View input = k.input(0);
  const int spatial_axes = static_cast<int>(op.filter.size());
  const PoolRows pool =
      input.is_stored_like(k.output()) && spatial_axes <= 3 ? pool_function(op, input) : nullptr;
  if (pool == nullptr) return add_general_loops(k);
  k.set_name("vector pool");
  const AxisOrder order = channels_last(input.rank());
  const View data = input.strides[1] == 1 ? input : k.readable(input.codes(), input.element, order);
  const auto pool_into = [&](const View& result) {
    PoolPlan plan{data, result};
    for (int i = 0; i < spatial_axes; ++i) plan.axes[3 - spatial_axes + i] = pool_axis(k, op, plan, i);
    const std::int64_t rows =
        result.sizes[0] * std::ssize(plan.axes[0].spans) * std::ssize(plan.axes[1].spans);
    k.then([plan, pool, rows, cost = result.count() / rows * element_count(op.filter)] {
      parallel_for(rows, cost, [&](std::int64_t begin, std::int64_t end) { pool(plan, begin, end); });
    });
  };
  k.output().strides[1] == 1 ? pool_into(k.output())
                             : k.write_dense(k.output().codes(), input.element, order, pool_into);
}

}  // namespace pumice::cpu
