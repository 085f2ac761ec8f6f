// Softmax and layer norm. A team of threads holds a whole row in its registers, so memory is read once.
//
// P has a reader or a writer for each tensor, as codegen/matrix_access.h describes.
#pragma once

#include "generic/block.cuh"

template <class P>
struct Row {
  static constexpr int kLanes = P::kLanes, kTeam = P::kTeamThreads;

  const P& p;
  u32 row;
  bool exists;
  float values[P::kVectors][kLanes];

  DEVICE static int start_of(int vector) { return (vector * kTeam + threadIdx.x % kTeam) * kLanes; }

  // Past the row's end it holds `padding`.
  DEVICE Row(const P& p, float padding) : p(p), row(blockIdx.x * (blockDim.x / kTeam) + threadIdx.x / kTeam) {
    exists = row < p.rows;
    wait_for_previous_kernel();
#pragma unroll
    for (int v = 0; v < P::kVectors; ++v)
      p.read_x(values[v], row, start_of(v), exists ? p.length - start_of(v) : 0, padding);
  }

  DEVICE void for_each(auto&& visit) {
#pragma unroll
    for (int v = 0; v < P::kVectors; ++v)
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) visit(values[v][lane], start_of(v) + lane < p.length);
  }

  DEVICE void write(auto&& finish) {
#pragma unroll
    for (int v = 0; v < P::kVectors; ++v) {
      if (!exists || start_of(v) >= p.length) continue;
      finish(values[v], v);
      if constexpr (P::kWritesY) p.write_y(values[v], row, start_of(v), p.length - start_of(v));
      if constexpr (P::kWritesCodes) {
        const auto stored = pack<typename P::Unquantized>(values[v]);
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) values[v][lane] = widen(stored.get(lane));
        p.write_codes(values[v], row, start_of(v), p.length - start_of(v));
      }
    }
  }
};

template <class P>
DEVICE void softmax(const P& p) {
  let_next_kernel_start();
  Row<P> row(p, lowest<float>());
  float largest = lowest<float>(), sum = 0;
  row.for_each([&](float x, bool) { largest = fmaxf(largest, x); });
  largest = team_max<P::kTeamThreads>(largest);
  row.for_each([&](float& x, bool) {
    const float power = expf(x - largest);
    sum += power, x = P::kLogarithm ? x - largest : power;
  });
  sum = team_sum<P::kTeamThreads>(sum);
  const float last = P::kLogarithm ? logf(sum) : 1 / sum;
  row.write([&](auto& values, int) {
    for (float& x : values) x = P::kLogarithm ? x - last : x * last;
  });
}

template <class P>
DEVICE void layer_norm(const P& p) {
  float scale[P::kVectors][P::kLanes], bias[P::kVectors][P::kLanes] = {};
  auto read_weights = [&](u32 row, int v) {
    const int start = Row<P>::start_of(v);
    p.read_scale(scale[v], row, start, p.length - start, 0);
    if constexpr (P::kHasBias) p.read_bias(bias[v], row, start, p.length - start, 0);
  };
  let_next_kernel_start();
  // Constants that all rows share can arrive while the kernel before still runs.
  if constexpr (P::kReadsWeightsFirst)
#pragma unroll
    for (int v = 0; v < P::kVectors; ++v) read_weights(0, v);
  Row<P> row(p, 0);
  float sum = 0, squares = 0;
  if constexpr (P::kSubtractsMean) {
    row.for_each([&](float x, bool) { sum += x; });
    const float mean = team_sum<P::kTeamThreads>(sum) / p.length;
    row.for_each([&](float& x, bool inside) { x = inside ? x - mean : 0; });
  }
  row.for_each([&](float x, bool) { squares += x * x; });
  const float inverse = 1 / sqrtf(team_sum<P::kTeamThreads>(squares) / p.length + p.epsilon);
  row.write([&](auto& values, int v) {
    if constexpr (!P::kReadsWeightsFirst) read_weights(row.row, v);
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane)
      values[lane] = values[lane] * inverse * scale[v][lane] + bias[v][lane];
  });
}
