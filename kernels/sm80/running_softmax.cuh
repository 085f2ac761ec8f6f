// The softmax of attention, over one tile of keys after another. A warp has RowTiles tiles of 16 queries.
// Their scores and sums lie as the results of mma.sync and of wgmma do: lane 4g + t holds columns 2t and
// 2t + 1 of each group of 8, in rows g and g + 8.
//
// With kHasSpans, keys that the mask hides from all of a team's queries are skipped. The mask is then read
// only for tiles in which it does more than hide the ends of rows.
#pragma once

#include "generic/hidden_rows.cuh"
#include "generic/mask_spans.cuh"
#include "ptx/mma_sync.cuh"

namespace sm80 {

// Some queries see only keys from `begin` to `end`, and their mask is zero from `clear_begin` to `clear_end`.
struct KeyRange {
  int begin, end, clear_begin, clear_end;
  // The mask of each is zero wherever it does not hide the ends of its row.
  bool is_band;
};

template <class P>
DEVICE u32 row_of_query(const P& p, u32 head, int query) {
  return head * p.queries + minimum<int>(query, p.queries - 1);
}

// A whole warp calls it.
template <int Queries, class P>
DEVICE KeyRange keys_seen(const P& p, u32 head, int first_query) {
  if constexpr (P::kHasSpans) {
    const float all = p.keys;
    float joined[kMaskSpans] = {all, all, 0, 0}, is_band = 1;
#pragma unroll
    for (int i = 0; i < Queries; i += 32) {
      float spans[kMaskSpans];
      p.read_spans(spans, row_of_query(p, head, first_query + (i + threadIdx.x % 32) % Queries), 0,
                   kMaskSpans, 0);
#pragma unroll
      for (int s = 0; s < kMaskSpans; ++s)
        joined[s] = s < kMarkedBefore ? fminf(joined[s], spans[s]) : fmaxf(joined[s], spans[s]);
      if (spans[kMarkedBefore] != spans[kHiddenBefore] || spans[kMarkedAfter] != spans[kHiddenAfter])
        is_band = 0;
    }
    const auto least = [](float count) { return int(warp_min(count)); };
    return {least(joined[kHiddenBefore]), p.keys - least(joined[kHiddenAfter]),
            -least(-joined[kMarkedBefore]), p.keys + least(-joined[kMarkedAfter]), least(is_band) != 0};
  } else {
    return {0, int(p.keys), 0, int(p.keys), true};
  }
}

template <class P, int RowTiles, int ValueGroups>
struct RunningSoftmax {
  using Element = typename P::Element;
  static constexpr float kLog2E = 1.4426950408889634f;
  // A row's largest score is only noted anew once a weight would pass 2 to this power. Most tiles then need
  // no work on the sums.
  static constexpr float kHeadroom = 8;

  const P& p;
  const u32 head;
  const int first_query;
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  u32 sums[RowTiles][ValueGroups][4] = {};
  // A thread's row r is the warp's row 8r + g. The totals are of this thread's columns only.
  float largest[2 * RowTiles], totals[2 * RowTiles] = {};

  DEVICE RunningSoftmax(const P& p, u32 head, int first_query) : p(p), head(head), first_query(first_query) {
#pragma unroll
    for (float& score : largest) score = lowest<float>();
  }

  DEVICE int query_of(int r) const { return first_query + 8 * r + g; }
  DEVICE float sum_at(int r, int i) const { return __uint_as_float(sums[r / 2][i / 2][r % 2 * 2 + i % 2]); }
  DEVICE void set_sum(int r, int i, float sum) {
    sums[r / 2][i / 2][r % 2 * 2 + i % 2] = __float_as_uint(sum);
  }

  // With kFoldsScale, scores and `largest` have yet to be scaled, so that a weight costs one product less.
  DEVICE float full_slope() const { return (P::kFoldsScale ? p.scale : 1) * kLog2E; }
  // A weight is 2 to the power score * slope - shift. The shift's rounding is common to a row, and cancels.
  // Where that would take the weights out of FP16's range, only the largest score counts anyway, and a slope
  // that is a power of 2 needs no rounding.
  DEVICE float slope_of(int r) const {
    const float slope = full_slope();
    return fabs(largest[r] * slope) < 0x1p26f ? slope : __uint_as_float(__float_as_uint(slope) & 0x7f800000);
  }
  // While every key has been masked there is nothing to subtract.
  DEVICE float shift_of(int r) const {
    return largest[r] == lowest<float>() ? 0 : __fmul_rn(largest[r], slope_of(r));
  }
  // It takes sums that were made under the largest score `earlier` to the row's present one.
  DEVICE float factor_from(int r, float earlier) const {
    return fast_exp2(__fmul_rn(earlier, slope_of(r)) - shift_of(r));
  }

  // Gives what the row's sums are then to be multiplied by.
  DEVICE float raise_largest(int r, float score) {
    const float before = largest[r];
    largest[r] = fmaxf(before, score);
    const float factor = factor_from(r, before);
    totals[r] *= factor;
    return factor;
  }
  DEVICE void scale_sums(int r, float factor) {
#pragma unroll
    for (int i = 0; i < 2 * ValueGroups; ++i) set_sum(r, i, sum_at(r, i) * factor);
  }

  DEVICE float with_mask(float score, float mask) const {
    if constexpr (!P::kFoldsScale) return masked_score(score * p.scale, mask);
    // A mask that is finite, or that does not hide its key, must stay so.
    const float unscaled =
        mask <= kHiddenScore ? mask : maximum(mask * fast_reciprocal(p.scale), kHiddenScore / 2);
    return mask <= kReplacingMask ? unscaled : score + unscaled;
  }

  // A Ragged tile may reach past `end`. Without Masked, it is the spans that hide keys in it.
  template <bool Ragged, bool Masked, int Groups>
  DEVICE void mask_row(u32 (&scores)[Groups][4], int r, int start, int end) const {
    const u32 row = row_of_query(p, head, query_of(r));
    int begin = 0;
    if constexpr (P::kHasSpans && Ragged && !Masked) {
      const auto spans = p.load_spans(row, 0, kMaskSpans);
      begin = spans.get(kHiddenBefore);
      end = p.keys - int(spans.get(kHiddenAfter));
    }
    const int first_key = start + 2 * t;
    const u32 visible = maximum(end - begin, 0);
#pragma unroll
    for (int i = 0; i < Groups; ++i) {
      float mask[2] = {};
      if constexpr (Masked) {
        // Loads that need no branch are all on their way at once, so one past the last key is moved back.
        const int key = Ragged ? minimum<int>(first_key + 8 * i, (p.keys - 1) & ~1) : first_key + 8 * i;
        p.read_mask(mask, row, key, Ragged && key + 1 == p.keys ? 1 : 2, 0);
      }
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        float score = __uint_as_float(scores[i][r % 2 * 2 + j]);
        if constexpr (Masked || !P::kFoldsScale) score = with_mask(score, mask[j]);
        if (Ragged && u32(first_key - begin + 8 * i + j) >= visible) score = lowest<float>();
        scores[i][r % 2 * 2 + j] = __float_as_uint(score);
      }
    }
  }

  template <int Groups>
  DEVICE void mask_tile(u32 (&scores)[Groups][4], int tile, int start, const KeyRange& own) const {
    constexpr bool kReadsMask = P::kMasked && !P::kHasSpans;
    if (start >= own.clear_begin && start + 8 * Groups <= own.clear_end) {
#pragma unroll
      for (int h = 0; h < 2; ++h) mask_row<false, kReadsMask>(scores, 2 * tile + h, start, own.end);
    } else if (!P::kHasSpans || own.is_band) {
#pragma unroll
      for (int h = 0; h < 2; ++h) mask_row<true, kReadsMask>(scores, 2 * tile + h, start, own.end);
    } else if constexpr (P::kHasSpans) {
#pragma unroll
      for (int h = 0; h < 2; ++h) mask_row<true, true>(scores, 2 * tile + h, start, own.end);
    }
  }

  // It is false only if raise_for_tile() has nothing to do. Positive floats compare as their bits
  // do, and Hopper takes the largest of three integers in one instruction.
  template <int Groups>
  DEVICE bool may_raise(const u32 (&scores)[Groups][4]) const {
    bool may = false;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      int most = 0;
#pragma unroll
      for (int i = 0; i < Groups; ++i)
        most = maximum(maximum(most, int(scores[i][2 * h])), int(scores[i][2 * h + 1]));
      may |= !((__uint_as_float(most) - largest[h]) * full_slope() <= kHeadroom);
    }
    return __any_sync(~0u, may);
  }

  // If it gives true, the sums so far must be multiplied by `factors` before this tile's weights add to them.
  template <int Groups>
  DEVICE bool raise_for_tile(const u32 (&scores)[Groups][4], int tile, float (&factors)[2]) {
    float most[2];
    bool is_too_large = false;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      // Two chains halve the wait for each result.
      float halves[2] = {__uint_as_float(scores[0][2 * h]), __uint_as_float(scores[0][2 * h + 1])};
#pragma unroll
      for (int i = 2; i < 2 * Groups; ++i)
        halves[i % 2] = fmaxf(halves[i % 2], __uint_as_float(scores[i / 2][2 * h + i % 2]));
      most[h] = fmaxf(halves[0], halves[1]);
      is_too_large |= (most[h] - largest[2 * tile + h]) * full_slope() > kHeadroom;
    }
    const bool raises = __any_sync(~0u, is_too_large);
    if (raises) {
#pragma unroll
      for (int h = 0; h < 2; ++h) factors[h] = raise_largest(2 * tile + h, team_max<4>(most[h]));
    }
    return raises;
  }

  // Turns masked scores into weights, in their place.
  template <int Groups>
  DEVICE void weigh_tile(u32 (&scores)[Groups][4], int tile) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float slope = slope_of(2 * tile + h), shift = shift_of(2 * tile + h);
#pragma unroll
      for (int i = 0; i < 2 * Groups; ++i) {
        u32& score = scores[i / 2][2 * h + i % 2];
        const float weight = fast_exp2(fmaf(__uint_as_float(score), slope, -shift));
        totals[2 * tile + h] += weight;
        score = __float_as_uint(weight);
      }
    }
  }

  // As operand A of the second product, in 16 bits.
  template <int Groups>
  DEVICE static void pack_weights(u32 (&packed)[Groups / 2][4], const u32 (&weights)[Groups][4]) {
#pragma unroll
    for (int i = 0; i < 2 * Groups; ++i) {
      const float pair[2] = {__uint_as_float(weights[i / 2][i % 2 * 2]),
                             __uint_as_float(weights[i / 2][i % 2 * 2 + 1])};
      packed[i / 4][i % 4] = pack<Element>(pair).word[0];
    }
  }

  // Where Parts teams have taken different keys for the same queries, the first gathers all the sums through
  // `scratch`. `member` is the thread's place among the Members of its team, and sync() is a barrier for them
  // all.
  template <int Parts, int Members>
  DEVICE void merge_parts(float* scratch, int part, int member, auto&& sync) {
    constexpr int kWords = 2 * ValueGroups + 2;
    const auto word = [&](int of_part, int r, int i) -> float& {
      return scratch[(((of_part - 1) * 2 * RowTiles + r) * kWords + i) * Members + member];
    };
    sync();
#pragma unroll
    for (int r = 0; r < 2 * RowTiles; ++r) {
      if (part == 0) break;
      word(part, r, 0) = largest[r];
      word(part, r, 1) = totals[r];
#pragma unroll
      for (int i = 0; i < 2 * ValueGroups; ++i) word(part, r, 2 + i) = sum_at(r, i);
    }
    sync();
    if (part > 0) return;
#pragma unroll
    for (int r = 0; r < 2 * RowTiles; ++r) {
      float most = lowest<float>();
#pragma unroll
      for (int other = 1; other < Parts; ++other) most = fmaxf(most, word(other, r, 0));
      scale_sums(r, raise_largest(r, most));
#pragma unroll
      for (int other = 1; other < Parts; ++other) {
        const float factor = factor_from(r, word(other, r, 0));
        totals[r] += word(other, r, 1) * factor;
#pragma unroll
        for (int i = 0; i < 2 * ValueGroups; ++i)
          set_sum(r, i, fmaf(word(other, r, 2 + i), factor, sum_at(r, i)));
      }
    }
  }

  // For blocks that share their queries, a thread's state is so many vectors, Members apart.
  static constexpr int kSavedVectors = RowTiles * (ValueGroups + 1);

  template <int Members>
  DEVICE void save(Words<4>* to) const {
#pragma unroll
    for (int tile = 0; tile < RowTiles; ++tile) {
      *to = {__float_as_uint(largest[2 * tile]), __float_as_uint(largest[2 * tile + 1]),
             __float_as_uint(totals[2 * tile]), __float_as_uint(totals[2 * tile + 1])};
      to += Members;
#pragma unroll
      for (const u32(&group)[4] : sums[tile]) {
        *to = {group[0], group[1], group[2], group[3]};
        to += Members;
      }
    }
  }

  // It drops its own state for the merger of Parts that were saved one after another.
  template <int Parts, int Members>
  DEVICE void restore(const Words<4>* from) {
#pragma unroll
    for (int tile = 0; tile < RowTiles; ++tile) {
      Words<4> saved[Parts][ValueGroups + 1];
#pragma unroll
      for (int i = 0; i < Parts * (ValueGroups + 1); ++i) {
        const int part = i / (ValueGroups + 1), vector = i % (ValueGroups + 1);
        saved[part][vector] =
            load_from_l2(from + (part * kSavedVectors + tile * (ValueGroups + 1) + vector) * Members);
      }
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const int r = 2 * tile + h;
        largest[r] = lowest<float>();
#pragma unroll
        for (int part = 0; part < Parts; ++part)
          largest[r] = fmaxf(largest[r], __uint_as_float(saved[part][0].word[h]));
#pragma unroll
        for (int part = 0; part < Parts; ++part) {
          const float factor = factor_from(r, __uint_as_float(saved[part][0].word[h]));
          totals[r] = fmaf(__uint_as_float(saved[part][0].word[2 + h]), factor, part > 0 ? totals[r] : 0);
#pragma unroll
          for (int i = 0; i < 2 * ValueGroups; ++i)
            set_sum(r, i,
                    fmaf(__uint_as_float(saved[part][1 + i / 2].word[2 * h + i % 2]), factor,
                         part > 0 ? sum_at(r, i) : 0));
        }
      }
    }
  }

  // With kStagesResults they leave in whole vectors, through the warp's own rows of `staging`.
  DEVICE void write_results(const auto& staging, int first_row) const {
#pragma unroll
    for (int r = 0; r < 2 * RowTiles; ++r) {
      const float total = softmax_divisor<P>(team_sum<4>(totals[r]), largest[r]);
      const float inverse = p.keys > 0 ? fast_reciprocal(total) : 0;
#pragma unroll
      for (int n = 0; n < ValueGroups; ++n) {
        float results[2] = {sum_at(r, 2 * n) * inverse, sum_at(r, 2 * n + 1) * inverse};
        const int column = 8 * n + 2 * t;
        if constexpr (P::kStagesResults)
          pack<Element>(results).store(staging.at(first_row + 8 * r + g, column));
        else if (query_of(r) < p.queries && column < P::kValueSize)
          p.write_y(results, head * p.queries + query_of(r), column, P::kValueSize - column);
      }
    }
    if constexpr (P::kStagesResults) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < (RowTiles * ValueGroups + 1) / 2; ++i) {
        const int vector = 32 * i + threadIdx.x % 32;
        const int row = vector / ValueGroups, column = vector % ValueGroups * 8;
        if (row >= 16 * RowTiles || first_query + row >= p.queries || column >= P::kValueSize) continue;
        const auto staged = load_if<Element, 8>(true, staging.at(first_row + row, column));
        if constexpr (P::kWritesCodes) {
          float results[8];
#pragma unroll
          for (int lane = 0; lane < 8; ++lane) results[lane] = widen(staged.get(lane));
          p.write_y(results, head * p.queries + first_query + row, column, P::kValueSize - column);
        } else {
          p.store_y(staged, head * p.queries + first_query + row, column, P::kValueSize - column);
        }
      }
    }
  }
};

}  // namespace sm80
