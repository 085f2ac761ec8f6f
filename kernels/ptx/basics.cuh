// Instructions that every family uses. PUMICE_SM is the target, which may be older than the GPU compiled for.
// Shared memory is named by its 32-bit address.
#pragma once

#include "ptx/types.cuh"

DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return memory;
}
DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// A kernel may start while the one before still runs. It must wait before it touches any activation.
DEVICE void wait_for_previous_kernel() {
  if constexpr (PUMICE_SM >= 90) asm volatile("griddepcontrol.wait;" ::: "memory");
}
DEVICE void let_next_kernel_start() {
  if constexpr (PUMICE_SM >= 90) asm volatile("griddepcontrol.launch_dependents;");
}

DEVICE float half_to_float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
DEVICE u16 float_to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// NaN if either is.
DEVICE float maximum(float a, float b) {
  if constexpr (PUMICE_SM < 80)
    return a > b || a != a ? a : b;
  else
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE float minimum(float a, float b) {
  if constexpr (PUMICE_SM < 80)
    return a < b || a != a ? a : b;
  else
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Of each half of two words.
DEVICE u32 maximum_of_halves(u32 a, u32 b) {
  if constexpr (PUMICE_SM < 80)
    return float_to_half(maximum(half_to_float(a), half_to_float(b))) |
           u32(float_to_half(maximum(half_to_float(a >> 16), half_to_float(b >> 16)))) << 16;
  else
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
DEVICE u32 maximum_of_shorts(u32 a, u32 b) { return __vmaxs2(a, b); }

// Within two units in the last place, and 0 below the normal numbers.
DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// It is one instruction, and good to about five digits.
DEVICE float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

template <bool Relu>
DEVICE u32 pack_halves(float low, float high) {
  u32 word;
  if constexpr (PUMICE_SM < 80) {
    word = float_to_half(Relu ? maximum(low, 0.0f) : low) |
           u32(float_to_half(Relu ? maximum(high, 0.0f) : high)) << 16;
  } else if constexpr (Relu) {
    asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  }
  return word;
}

// These need sm_80 and sm_89. The FP8 saturates.
DEVICE u32 pack_bfloats(float low, float high) {
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  return word;
}
DEVICE u16 pack_float8s(float low, float high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  return pair;
}

// Of two pairs of halves. NaN if either is.
DEVICE u32 minimum_of_halves(u32 a, u32 b) {
  if constexpr (PUMICE_SM < 80)
    return pack_halves<false>(minimum(half_to_float(a), half_to_float(b)),
                              minimum(half_to_float(a >> 16), half_to_float(b >> 16)));
  else
    asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// Saturates each to a signed byte.
DEVICE u32 pack_signed_bytes(int a, int b, int c, int d) {
  u32 word;
  asm("{ .reg .b32 high; cvt.pack.sat.s8.s32.b32 high, %4, %3, 0; cvt.pack.sat.s8.s32.b32 %0, %2, %1, high; }"
      : "=r"(word)
      : "r"(a), "r"(b), "r"(c), "r"(d));
  return word;
}

// Each nibble of `picks` names one of the eight bytes; its top bit spreads that byte's sign instead.
DEVICE u32 permute_bytes(u32 low, u32 high, u32 picks) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(picks));
  return low;
}

// Past the multiprocessor's own cache, for what another block of the same kernel wrote.
DEVICE Words<4> load_from_l2(const Words<4>* from) {
  Words<4> r;
  asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(r.word[0]), "=r"(r.word[1]), "=r"(r.word[2]), "=r"(r.word[3])
               : "l"(from)
               : "memory");
  return r;
}
