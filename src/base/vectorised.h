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

/// `Function`, with all that it calls inlined, for the widest vectors of this processor.
template <auto Function>
auto vectorised() -> decltype(Function) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq"))
    return VectorVariants<Function>::avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return VectorVariants<Function>::avx2;
#endif
  return VectorVariants<Function>::baseline;
}

}  // namespace pumice
