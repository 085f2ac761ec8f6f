// A block takes one class of one image: it keeps the best box that is left, drops those that overlap it, and
// goes on. A second kernel joins the classes' lists.
#pragma once

#include "generic/block.cuh"

struct Box {
  float low[2], high[2];

  template <class P>
  DEVICE Box(const P& p, u32 row) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = p.boxes_at(row, axis), b = p.boxes_at(row, axis + 2);
      low[axis] = fminf(a, b), high[axis] = fmaxf(a, b);
    }
  }
  DEVICE float area() const { return __fmul_rn(high[0] - low[0], high[1] - low[1]); }
  DEVICE bool overlaps(const Box& other, float threshold) const {
    float sides[2];
    for (int axis = 0; axis < 2; ++axis)
      sides[axis] = fminf(high[axis], other.high[axis]) - fmaxf(low[axis], other.low[axis]);
    const float shared = __fmul_rn(sides[0], sides[1]);
    return sides[0] > 0 && sides[1] > 0 && shared / (area() + other.area() - shared) > threshold;
  }
};

template <class P>
DEVICE void suppress(const P& p) {
  __shared__ int winner;
  let_next_kernel_start();
  wait_for_previous_kernel();
  const u32 list = blockIdx.x, first_box = list / p.classes * p.length;
  bool* alive = p.alive + u64(list) * p.length;
  const float least_score = p.score_threshold_at(0, 0), most_overlap = p.iou_threshold_at(0, 0);
  for (int i = threadIdx.x; i < p.length; i += P::kThreads) alive[i] = p.scores_at(list, i) > least_score;

  int kept = 0;
  for (const i64 most = p.most_per_class_at(0, 0); kept < most; ++kept) {
    ArgMax<float> best[1];
    best[0].start();
    for (int i = threadIdx.x; i < p.length; i += P::kThreads)
      if (alive[i]) best[0].take(p.scores_at(list, i), i);
    merge_threads<P::kThreads, 1>(best, threadIdx.x);
    if (threadIdx.x == 0) winner = best[0].position;
    __syncthreads();
    const int chosen = winner;
    if (chosen < 0) break;
    if (threadIdx.x == 0) p.kept[u64(list) * p.length + kept] = chosen;
    const Box box(p, first_box + chosen);
    for (int i = threadIdx.x; i < p.length; i += P::kThreads)
      if (alive[i] && (i == chosen || box.overlaps(Box(p, first_box + i), most_overlap))) alive[i] = false;
  }
  if (threadIdx.x == 0) p.kept_counts[list] = kept;
}

// One block.
template <class P>
DEVICE void join_kept(const P& p) {
  let_next_kernel_start();
  const Share share(p.lists, threadIdx.x, P::kThreads);
  wait_for_previous_kernel();
  Sum<i64> rows{0};
  for (int list = share.begin; list < share.end; ++list) rows.total += p.kept_counts[list];
  rows = merge_of_earlier<P::kThreads>(rows);
  for (int list = share.begin; list < share.end; ++list)
    for (int i = 0; i < p.kept_counts[list]; ++i, ++rows.total) {
      if (rows.total >= p.capacity) continue;
      i64* row = p.selected + 3 * rows.total;
      row[0] = u32(list) / p.classes, row[1] = u32(list) % p.classes,
      row[2] = p.kept[u64(list) * p.length + i];
    }
  if (threadIdx.x == P::kThreads - 1) *p.count = rows.total;
}
