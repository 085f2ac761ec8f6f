// The reducers of ir/ops.h, and their combination across the threads of a block.
#pragma once

#include "generic/scalar_math.cuh"

template <class T>
DEVICE T lowest() {
  if constexpr (kIsFloat<T>)
    return -__uint_as_float(0x7f800000);
  else if constexpr (kSame<T, bool>)
    return false;
  else
    return T(-1) < T(0) ? T(1ull << (8 * sizeof(T) - 1)) : T(0);
}
template <class T>
DEVICE T highest() {
  if constexpr (kIsFloat<T>)
    return -lowest<T>();
  else
    return inverted(lowest<T>());
}

// Each has start(), take(value, position), merge(other) and result(count).
template <class T>
struct Sum {
  T total;
  DEVICE void start() { total = 0; }
  DEVICE void take(T value, i64) {
    if constexpr (kIsFloat<T>)
      total += value;
    else
      total = wrapping_add(total, value);
  }
  DEVICE void merge(const Sum& other) { take(other.total, 0); }
  DEVICE T result(i64) const { return total; }
};

template <class T>
struct Mean : Sum<T> {
  DEVICE T result(i64 count) const { return quotient(this->total, T(count)); }
};

template <class T>
struct Product {
  T total;
  DEVICE void start() { total = 1; }
  DEVICE void take(T value, i64) {
    if constexpr (kIsFloat<T>)
      total *= value;
    else
      total = wrapping_mul(total, value);
  }
  DEVICE void merge(const Product& other) { take(other.total, 0); }
  DEVICE T result(i64) const { return total; }
};

template <class T, bool Largest>
struct Extreme {
  T best;
  DEVICE void start() { best = Largest ? lowest<T>() : highest<T>(); }
  DEVICE void take(T value, i64) { best = Largest ? maximum(best, value) : minimum(best, value); }
  DEVICE void merge(const Extreme& other) { take(other.best, 0); }
  DEVICE T result(i64) const { return best; }
};
template <class T>
using Max = Extreme<T, true>;
template <class T>
using Min = Extreme<T, false>;

// A NaN is the most extreme of all, as in NumPy.
template <class T, bool Largest>
struct PositionOfExtreme {
  T best;
  i64 position;
  DEVICE void start() { best = 0, position = -1; }
  DEVICE void take(T value, i64 at) {
    const bool ties = value == best || (value != value && best != best);
    const bool beats = (Largest ? value > best : value < best) || (value != value && best == best);
    if (position < 0 || beats || (ties && at < position)) best = value, position = at;
  }
  DEVICE void merge(const PositionOfExtreme& other) {
    if (other.position >= 0) take(other.best, other.position);
  }
  DEVICE i64 result(i64) const { return position < 0 ? 0 : position; }
};
template <class T>
using ArgMax = PositionOfExtreme<T, true>;
template <class T>
using ArgMin = PositionOfExtreme<T, false>;

// Merges the `Parts` threads that lie `Stride` apart into the first of them. Every thread of the block calls
// it.
template <int Parts, int Stride, class Reducer, int Lanes>
DEVICE void merge_threads(Reducer (&mine)[Lanes], int part) {
  Reducer* all = reinterpret_cast<Reducer*>(shared_memory()) + threadIdx.x;
#pragma unroll
  for (int distance = Parts / 2; distance > 0; distance /= 2) {
    if (part >= distance && part < 2 * distance)
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) all[lane * blockDim.x] = mine[lane];
    __syncthreads();
    if (part < distance)
#pragma unroll
      for (int lane = 0; lane < Lanes; ++lane) mine[lane].merge(all[lane * blockDim.x + distance * Stride]);
  }
}
