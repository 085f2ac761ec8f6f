// The scalar operations of ir/expr.h that are not one C operator or function, and index arithmetic.
#pragma once

#include "generic/elements.cuh"

template <class T>
constexpr bool kIsFloat = kSame<T, float> || kSame<T, double>;

template <class T>
DEVICE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
DEVICE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class Index>
DEVICE bool is_within(Index index, int size) {
  return sizeof(Index) > 4 ? u64(index) < u64(size) : u32(index) < u32(size);
}

// A divisor known only at launch, with what turns the division of a number below 2^31 into a product.
struct Divisor {
  u32 value, multiplier, shift;

  DEVICE operator u32() const { return value; }
  friend DEVICE u32 operator/(u32 n, const Divisor& d) { return (__umulhi(n, d.multiplier) + n) >> d.shift; }
  friend DEVICE u32 operator%(u32 n, const Divisor& d) { return n - n / d * d.value; }
};

// Signed overflow is undefined in C++, and ONNX wraps.
template <class T>
DEVICE T wrapping_add(T a, T b) {
  return T(u64(a) + u64(b));
}
template <class T>
DEVICE T wrapping_sub(T a, T b) {
  return T(u64(a) - u64(b));
}
template <class T>
DEVICE T wrapping_mul(T a, T b) {
  return T(u64(a) * u64(b));
}
template <class T>
DEVICE bool is_minus_one(T value) {
  return T(-1) < T(0) && value == T(-1);
}
template <class T>
DEVICE T quotient(T a, T b) {
  if constexpr (kIsFloat<T>)
    return a / b;
  else
    return b == 0 ? T(0) : is_minus_one(b) ? wrapping_sub(T(0), a) : T(a / b);
}
template <class T>
DEVICE T truncated_remainder(T a, T b) {
  if constexpr (kIsFloat<T>)
    return fmod(a, b);
  else
    return b == 0 || is_minus_one(b) ? T(0) : T(a % b);
}
template <class T>
DEVICE T power(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return exponent == T(2) ? base * base : pow(base, exponent);
  } else {
    if (exponent < T(0))
      return base == T(1) ? base : is_minus_one(base) ? (exponent & 1 ? base : T(1)) : T(0);
    T result = 1;
    for (; exponent != 0; exponent >>= 1, base = wrapping_mul(base, base))
      if (exponent & 1) result = wrapping_mul(result, base);
    return result;
  }
}
template <class T>
DEVICE T negated(T x) {
  if constexpr (kIsFloat<T>)
    return -x;
  else
    return wrapping_sub(T(0), x);
}
template <class T>
DEVICE T magnitude(T x) {
  if constexpr (kIsFloat<T>)
    return fabs(x);
  else
    return x < T(0) ? negated(x) : x;
}
template <class T>
DEVICE T sign(T x) {
  return x > T(0) ? T(1) : x < T(0) ? T(-1) : x;
}
template <class T>
DEVICE T inverted(T x) {
  if constexpr (kSame<T, bool>)
    return !x;
  else
    return T(~x);
}
template <class T>
DEVICE T shift_left(T a, T b) {
  return u64(b) >= 8 * sizeof(T) ? T(0) : T(u64(a) << b);
}
template <class T>
DEVICE T shift_right(T a, T b) {
  return u64(b) >= 8 * sizeof(T) ? T(0) : T(a >> b);
}

template <class To, class From>
DEVICE To convert(From x) {
  if constexpr (kIsFloat<From> && !kIsFloat<To> && !kSame<To, bool>) {
    constexpr bool kSigned = To(-1) < To(0);
    constexpr To kLowest = kSigned ? To(1ull << (8 * sizeof(To) - 1)) : To(0), kHighest = To(~kLowest);
    return x != x ? To(0) : x <= From(kLowest) ? kLowest : x >= From(kHighest) ? kHighest : To(x);
  } else {
    return To(x);
  }
}

// The fast exponential and quotient are within a few units in the last place, where this is not flat.
DEVICE float sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(-1.44269504f * x)); }
DEVICE double sigmoid(double x) { return 1 / (1 + exp(-x)); }
template <class T>
DEVICE T softplus(T x) {
  return maximum(x, T(0)) + log1p(exp(-fabs(x)));
}
template <class T>
DEVICE T silu(T x) {
  return x * sigmoid(x);
}
// x Phi(x) is relu(x) - |x| Phi(-|x|), and log2 Phi(-a) is nearly a polynomial. This one is fitted for the
// least error in the result, 1e-7, and takes a third of the instructions that erf does.
DEVICE float gelu(float x) {
  constexpr float kTerms[] = {-7.39873248e-4f, 7.97746055e-3f, -5.32381845e-2f,
                              -0.458915687f,   -1.15114708f,   -1};
  const float a = fminf(fabs(x), 12.0f);
  float logarithm = 2.99240336e-5f;
#pragma unroll
  for (const float term : kTerms) logarithm = fmaf(logarithm, a, term);
  return fmaf(-a, fast_exp2(logarithm), maximum(x, 0.0f));
}
DEVICE double gelu(double x) { return 0.5 * x * (1 + erf(x * 0.7071067811865476)); }
// (1 + tanh(u)) / 2 is sigmoid(2u).
template <class T>
DEVICE T gelu_tanh(T x) {
  return x * sigmoid(x * (T(1.5957691216057308) + T(0.07135481627260025) * x * x));
}
// These three are for results that are rounded to 16 bits or fewer. An activation is most of a narrow layer's
// instructions, and they take half as many. They are within 3e-5 times |x|.
DEVICE float rounded_silu(float x) { return fmaf(0.5f * x, fast_tanh(0.5f * x), 0.5f * x); }
DEVICE float rounded_gelu(float x) {
  const float a = fminf(fabs(x), 8.0f);
  const float logarithm =
      fmaf(fmaf(fmaf(fmaf(4.72622e-3f, a, -4.808451e-2f), a, -0.4620522f), a, -1.15057402f), a, -1);
  return fmaf(-a, fast_exp2(logarithm), maximum(x, 0.0f));
}
DEVICE float rounded_gelu_tanh(float x) {
  return fmaf(0.5f * x, fast_tanh(x * fmaf(x * x, 3.56774081e-2f, 0.797884561f)), 0.5f * x);
}
DEVICE float hard_swish(float x) { return x * __saturatef(fmaf(x, 1.0f / 6, 0.5f)); }
DEVICE double hard_swish(double x) { return x * minimum(maximum(x / 6 + 0.5, 0.0), 1.0); }
template <class T>
DEVICE T leaky_relu(T x, T slope) {
  return x < T(0) ? x * slope : x;
}
