// Running totals, and the positions of what is true. Each thread takes a stretch of a row, and goes over it
// again once it knows what lies before.
#pragma once

#include "generic/block.cuh"

template <class P>
DEVICE void cumulative(const P& p) {
  using Reducer = typename P::Reducer;
  let_next_kernel_start();
  const u32 row = blockIdx.x * (blockDim.x / P::kTeamThreads) + threadIdx.x / P::kTeamThreads;
  const Share share(row < p.rows ? p.length : 0, threadIdx.x % P::kTeamThreads, P::kTeamThreads);
  auto position = [&](int i) { return P::kReverse ? p.length - 1 - i : i; };
  wait_for_previous_kernel();

  Reducer total;
  total.start();
  for (int i = share.begin; P::kTeamThreads > 1 && i < share.end; ++i)
    total.take(p.x_at(row, position(i)), 0);
  total = merge_of_earlier<P::kTeamThreads>(total);
  for (int i = share.begin; i < share.end; ++i) {
    const auto before = total.result(0);
    total.take(p.x_at(row, position(i)), 0);
    p.set_y(row, position(i), P::kExclusive ? before : total.result(0));
  }
}

// One block.
template <class P>
DEVICE void non_zero(const P& p) {
  let_next_kernel_start();
  const Share share(p.length, threadIdx.x, P::kThreads);
  wait_for_previous_kernel();
  Sum<i64> found{0};
  for (int i = share.begin; i < share.end; ++i) found.total += p.x[i];
  found = merge_of_earlier<P::kThreads>(found);
  for (int i = share.begin; i < share.end; ++i)
    if (p.x[i]) p.positions[found.total++] = i;
  if (threadIdx.x == P::kThreads - 1) *p.count = found.total;
}
