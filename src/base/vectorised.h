// One loop, compiled for each vector width that x86 processors have, and chosen when it is first needed.
// Unlike target_clones, this takes templates under both compilers and leaves no resolver for sanitizers.
#pragma once

namespace pumice {

template <auto Function>
struct VectorVariants;

template <class Result, class... Arguments, Result (*Function)(Arguments...)>
struct VectorVariants<Function> {
  [[gnu::flatten]] static Result baseline(Arguments... arguments) { return Function(arguments...); }
#if defined(__x86_64__)
  [[gnu::flatten, gnu::target("avx2,fma")]] static Result avx2(Arguments... arguments) {
    return Function(arguments...);
  }
  [[gnu::flatten, gnu::target("avx2,fma,avx512f,avx512vl,avx512bw,avx512dq")]] static Result avx512(
      Arguments... arguments) {
    return Function(arguments...);
  }
#endif
};

/// How many floats the widest vectors of this processor hold.
inline int vector_floats() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq"))
    return 16;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 8;
#endif
  return 4;
}

/// `Function`, with all that it calls inlined, for those vectors. Each width may have a function of its own.
template <auto Function, auto ForEight = Function, auto ForSixteen = Function>
auto vectorised() -> decltype(Function) {
#if defined(__x86_64__)
  if (vector_floats() == 16) return VectorVariants<ForSixteen>::avx512;
  if (vector_floats() == 8) return VectorVariants<ForEight>::avx2;
#endif
  return VectorVariants<Function>::baseline;
}

}  // namespace pumice
