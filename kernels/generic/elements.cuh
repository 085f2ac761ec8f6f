// Stored elements, a few at a time: loading, widening, narrowing and storing them.
#pragma once

#include "ptx/basics.cuh"

DEVICE u16 float_to_bfloat(float value) {
  const u32 bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class T>
DEVICE T widen(T value) {
  return value;
}
DEVICE float widen(Half value) { return half_to_float(value.bits); }
DEVICE float widen(BFloat value) { return __uint_as_float(u32(value.bits) << 16); }
// Its bits are those of an FP16 number that is 256 times smaller, but for its NaN.
DEVICE float widen(Float8 value) {
  const u32 magnitude = value.bits & 0x7f;
  return 256 * half_to_float((value.bits & 0x80) << 8 | (magnitude == 0x7f ? 0x7fff : magnitude << 7));
}

template <class T, class Value>
DEVICE T narrow(Value value) {
  if constexpr (kSame<T, Half>)
    return {float_to_half(value)};
  else if constexpr (kSame<T, BFloat>)
    return {float_to_bfloat(value)};
  else if constexpr (kSame<T, Float8>)
    return {u8(pack_float8s(value, 0))};
  else
    return value;
}

template <class T>
DEVICE bool is_finite(T value) {
  return fabs(value) < __uint_as_float(0x7f800000);
}
DEVICE bool overflows_half(float value) { return fabs(value) >= 65520.0f && is_finite(value); }

// Neighbouring elements, as they lie in memory. Words keep narrow ones out of registers of their own.
template <class T, int Lanes>
struct Packed {
  static constexpr int kSize = sizeof(T), kBytes = kSize * Lanes, kWords = (kBytes + 3) / 4;
  static constexpr int kWordsAtOnce = kWords < 4 ? kWords : 4;
  using Piece = Words<kWordsAtOnce>;

  u32 word[kWords] = {};

  // The address is aligned to the whole, or to 16 bytes.
  DEVICE void load(const T* from) {
    if constexpr (kBytes == 1)
      word[0] = *reinterpret_cast<const u8*>(from);
    else if constexpr (kBytes == 2)
      word[0] = *reinterpret_cast<const u16*>(from);
    else
#pragma unroll
      for (int i = 0; i < kWords; i += kWordsAtOnce) {
        const Piece piece = reinterpret_cast<const Piece*>(from)[i / kWordsAtOnce];
#pragma unroll
        for (int j = 0; j < kWordsAtOnce; ++j) word[i + j] = piece.word[j];
      }
  }
  DEVICE void store(T* to) const {
    if constexpr (kBytes == 1)
      *reinterpret_cast<u8*>(to) = word[0];
    else if constexpr (kBytes == 2)
      *reinterpret_cast<u16*>(to) = word[0];
    else
#pragma unroll
      for (int i = 0; i < kWords; i += kWordsAtOnce) {
        Piece piece;
#pragma unroll
        for (int j = 0; j < kWordsAtOnce; ++j) piece.word[j] = word[i + j];
        reinterpret_cast<Piece*>(to)[i / kWordsAtOnce] = piece;
      }
  }

  // The first `count` lanes, at any alignment and stride.
  DEVICE void gather(const T* from, i64 stride, int count) {
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane)
      if (lane < count) put(lane, from[lane * stride]);
  }
  DEVICE void scatter(T* to, i64 stride, int count) const {
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane)
      if (lane < count) to[lane * stride] = get(lane);
  }

  // The same for neighbours, in aligned pieces of whole words. `count` is a multiple of their lanes.
  template <int PieceLanes>
  DEVICE void load_pieces(const T* from, int count) {
    constexpr int kPieceWords = PieceLanes * kSize / 4;
#pragma unroll
    for (int lane = 0; lane < Lanes; lane += PieceLanes)
      if (lane < count) {
        const auto piece = *reinterpret_cast<const Words<kPieceWords>*>(from + lane);
#pragma unroll
        for (int i = 0; i < kPieceWords; ++i) word[lane * kSize / 4 + i] = piece.word[i];
      }
  }
  template <int PieceLanes>
  DEVICE void store_pieces(T* to, int count) const {
    constexpr int kPieceWords = PieceLanes * kSize / 4;
#pragma unroll
    for (int lane = 0; lane < Lanes; lane += PieceLanes) {
      Words<kPieceWords> piece;
#pragma unroll
      for (int i = 0; i < kPieceWords; ++i) piece.word[i] = word[lane * kSize / 4 + i];
      if (lane < count) *reinterpret_cast<Words<kPieceWords>*>(to + lane) = piece;
    }
  }

  DEVICE T get(int lane) const {
    if constexpr (kSize == 8) {
      return bit_cast<T>(word[2 * lane] | u64(word[2 * lane + 1]) << 32);
    } else {
      const u32 bits = word[lane * kSize / 4] >> lane * kSize % 4 * 8;
      if constexpr (kSize == 4)
        return bit_cast<T>(bits);
      else if constexpr (kSize == 2)
        return bit_cast<T>(u16(bits));
      else if constexpr (kSame<T, Float8>)
        return {u8(bits)};
      else
        return T(u8(bits));
    }
  }
  // Into a lane that is still zero.
  DEVICE void put(int lane, T value) {
    if constexpr (kSize == 8) {
      const u64 bits = bit_cast<u64>(value);
      word[2 * lane] = u32(bits), word[2 * lane + 1] = u32(bits >> 32);
    } else if constexpr (kSize == 4) {
      word[lane] = bit_cast<u32>(value);
    } else if constexpr (kSize == 2) {
      word[lane / 2] |= u32(bit_cast<u16>(value)) << lane % 2 * 16;
    } else {
      word[lane / 4] |= u32(bit_cast<u8>(value)) << lane % 4 * 8;
    }
  }

  // Whether the first `count` lanes, which are floats, are all finite.
  DEVICE bool has_finite(int count) const {
    bool finite = true;
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) finite &= lane >= count || is_finite(widen(get(lane)));
    return finite;
  }

  // A quantized lane, less its zero point. Bytes go through the mantissa of 2^23, to stay off the slow
  // conversion unit.
  DEVICE float centred(int lane, float zero_point) const {
    if constexpr (kSame<T, Float8>) {
      return widen(get(lane));
    } else if constexpr (kSize == 1) {
      constexpr u32 kToUnsigned = kSame<T, i8> ? 0x80808080 : 0;
      const u32 bits = permute_bytes(word[lane / 4] ^ kToUnsigned, 0x4b000000, 0x7650 + lane % 4);
      return __uint_as_float(bits) - ((kSame<T, i8> ? 8388736.0f : 8388608.0f) + zero_point);
    } else {
      return float(get(lane)) - zero_point;
    }
  }
};

// Zeros, unless `inside`.
template <class T, int Lanes>
DEVICE Packed<T, Lanes> load_if(bool inside, const T* from) {
  Packed<T, Lanes> packed;
  if (inside) packed.load(from);
  return packed;
}

// A ReLU here costs less than one before.
template <class T, bool Relu = false, class Value, int Lanes>
DEVICE Packed<T, Lanes> pack(const Value (&values)[Lanes]) {
  Packed<T, Lanes> packed;
  if constexpr (kSame<T, Half> && Lanes % 2 == 0) {
#pragma unroll
    for (int i = 0; i < Lanes / 2; ++i) packed.word[i] = pack_halves<Relu>(values[2 * i], values[2 * i + 1]);
  } else if constexpr (kIsOneOf<T, BFloat, Float8> && Lanes % 2 == 0 && PUMICE_SM >= 80) {
#pragma unroll
    for (int lane = 0; lane < Lanes; lane += 2) {
      const float low = Relu ? maximum(values[lane], 0.0f) : values[lane],
                  high = Relu ? maximum(values[lane + 1], 0.0f) : values[lane + 1];
      if constexpr (kSame<T, BFloat>)
        packed.word[lane / 2] = pack_bfloats(low, high);
      else
        packed.word[lane / 4] |= u32(pack_float8s(low, high)) << lane % 4 * 8;
    }
  } else {
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane)
      if constexpr (Relu)
        packed.put(lane, narrow<T>(maximum(values[lane], 0.0f)));
      else
        packed.put(lane, narrow<T>(values[lane]));
  }
  return packed;
}

// The same bits as value / scale, unless that is too small or too large for any code. For a constant scale it
// takes no branch, so the divisions of a vector overlap.
DEVICE float divided_by_scale(float value, float scale) {
  if (!(scale > 0x1p-60f && scale < 0x1p60f)) return value / scale;
  const float inverse = 1 / scale, rough = __fmul_rn(value, inverse);
  return fabs(rough) < 0x1p60f ? fmaf(-fmaf(rough, scale, -value), inverse, rough) : rough;
}

// Rounds values that are already divided by their scale, adds the zero point, and saturates.
// With Relu the zero point must be 0.
template <class T, bool Relu = false, int Lanes>
requires kSame<T, Float8> DEVICE Packed<T, Lanes> quantize(const float (&values)[Lanes], int) {
  return pack<T, Relu>(values);
}
template <class T, bool Relu = false, int Lanes>
DEVICE Packed<T, Lanes> quantize(const float (&values)[Lanes], int zero_point) {
  constexpr bool kSigned = T(-1) < T(0);
  constexpr i64 kRange = 1ll << 8 * sizeof(T);
  constexpr i64 kLowest = kSigned && !Relu ? -kRange / 2 : 0, kHighest = (kSigned ? kRange / 2 : kRange) - 1;
  Packed<T, Lanes> packed;
  if constexpr (kSame<T, i8> && Lanes % 4 == 0) {
    // The conversion saturates at the ends of int, where adding the zero point would wrap.
    auto code = [&](float value) {
      return zero_point == 0 ? __float2int_rn(value)
                             : __float2int_rn(fminf(fmaxf(value, -512.0f), 512.0f)) + zero_point;
    };
#pragma unroll
    for (int i = 0; i < Lanes / 4; ++i) {
      const float* v = values + 4 * i;
      const u32 word = pack_signed_bytes(code(v[0]), code(v[1]), code(v[2]), code(v[3]));
      packed.word[i] = Relu ? word & ~permute_bytes(word, 0, 0xba98) : word;
    }
  } else {
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
      const i64 code = i64(__float2int_rn(values[lane])) + zero_point;
      packed.put(lane, T(code < kLowest ? kLowest : code > kHighest ? kHighest : code));
    }
  }
  return packed;
}
