// Between how values are stored and how they are computed.
#include <algorithm>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "base/errors.h"
#include "base/vectorised.h"
#include "targets/cpu/loops/each_lane.h"
#include "targets/cpu/loops/vector_math.h"

namespace pumice::cpu {
namespace {

template <class Code>
void dequantize_lanes(const Lanes& lanes, const LaneParameters& parameters) {
  using Wide = std::conditional_t<sizeof(Code) < 4, std::int32_t, std::int64_t>;
  each_lane<float, Code>(lanes, [scale = parameters.scale, zero = Wide{parameters.zero_point}](Code code) {
    return static_cast<float>(code - zero) * scale;
  });
}

template <class Code>
void quantize_lanes(const Lanes& lanes, const LaneParameters& parameters) {
  const float scale = parameters.scale;
  const std::int32_t zero = parameters.zero_point;
  const auto low = static_cast<float>(std::numeric_limits<Code>::min() - zero);
  const auto high = static_cast<float>(std::numeric_limits<Code>::max() - zero);
  each_lane<Code, float>(lanes, [=](float x) {
    namespace math = vector_math;
    const float steps = x / scale;
    const float shifted = math::clamp(std::isnan(steps) ? 0 : steps, low, high) + math::kRounder;
    return math::bits_of(shifted) - math::bits_of(math::kRounder) + zero;
  });
}

void quantize_to_int32(const Lanes& lanes, const LaneParameters& parameters) {
  each_lane<std::int32_t, float>(lanes, [&](float x) {
    const double steps = std::rint(x / parameters.scale);
    return std::clamp((std::isnan(steps) ? 0 : steps) + parameters.zero_point, -0x1p31, 0x1p31 - 1);
  });
}

void widen_halves(const Lanes& lanes, const LaneParameters& /*parameters*/) {
  each_lane<float, std::uint16_t>(lanes,
                                  [](std::uint32_t bits) { return vector_math::from_half_bits(bits); });
}

/// The smallest number that rounds to FP16's infinity.
constexpr float kFirstBeyondHalf = 65520;

void note_overflow(const Lanes& lanes, const LaneParameters& parameters) {
  const auto overflows = [](float x) { return std::fabs(x) >= kFirstBeyondHalf && std::isfinite(x); };
  if (parameters.overflowed != nullptr &&
      std::any_of(lanes.argument<float>(0), lanes.argument<float>(0) + lanes.count, overflows))
    *parameters.overflowed = true;
}

void narrow_to_halves(const Lanes& lanes, const LaneParameters& parameters) {
  each_lane<std::uint16_t, float>(lanes, [](float x) { return vector_math::half_bits(x); });
  note_overflow(lanes, parameters);
}

#if defined(__x86_64__)
/// The processor's own conversion saves more than the test for an overflow costs.
[[gnu::target("avx,f16c")]] void narrow_with_f16c(const Lanes& lanes, const LaneParameters& parameters) {
  constexpr int kWidth = 8;
  const float* in = lanes.argument<float>(0);
  auto* out = static_cast<std::uint16_t*>(lanes.out);
  const int rest = lanes.count % kWidth;
  __m256 beyond = _mm256_setzero_ps();
#pragma GCC unroll 4
  for (const float* end = in + (lanes.count - rest); in != end; in += kWidth, out += kWidth) {
    const __m256 values = _mm256_loadu_ps(in);
    const __m256 sizes = _mm256_andnot_ps(_mm256_set1_ps(-0.0F), values);
    beyond = _mm256_or_ps(beyond, _mm256_cmp_ps(sizes, _mm256_set1_ps(kFirstBeyondHalf), _CMP_GE_OQ));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
  if (_mm256_movemask_ps(beyond) != 0) note_overflow(lanes, parameters);
  narrow_to_halves({out, {in}, rest}, parameters);
}
#endif

LaneFunction half_encoder() {
#if defined(__x86_64__)
  // Every processor with AVX2 has F16C.
  if (__builtin_cpu_supports("avx2")) return narrow_with_f16c;
#endif
  return narrow_to_halves;
}

void widen_bfloats(const Lanes& lanes, const LaneParameters& /*parameters*/) {
  each_lane<std::uint32_t, std::uint16_t>(lanes, [](std::uint32_t bits) { return bits << 16; });
}

void narrow_to_bfloats(const Lanes& lanes, const LaneParameters& /*parameters*/) {
  each_lane<std::uint16_t, float>(lanes, [](float x) { return vector_math::bfloat_bits(x); });
}

template <class Coordinate>
void offset_lanes(const Lanes& lanes, const LaneParameters& parameters) {
  each_lane<std::int64_t, Coordinate>(
      lanes, [stride = parameters.stride, first = parameters.first, end = parameters.end](std::int64_t i) {
        return i >= first && i < end ? i * stride : 2 * kOutsideOffsets;
      });
}

}  // namespace

LaneFunction decoder(DataType stored) {
  switch (stored) {
    case DataType::Float16: return vectorised<widen_halves>();
    case DataType::BFloat16: return widen_bfloats;
    case DataType::Int8: return vectorised<dequantize_lanes<std::int8_t>>();
    case DataType::UInt8: return vectorised<dequantize_lanes<std::uint8_t>>();
    case DataType::Int16: return dequantize_lanes<std::int16_t>;
    case DataType::UInt16: return dequantize_lanes<std::uint16_t>;
    case DataType::Int32: return dequantize_lanes<std::int32_t>;
    default: internal_error(fmt::format("{} cannot hold quantized values", name_of(stored)));
  }
}

LaneFunction encoder(DataType stored) {
  switch (stored) {
    case DataType::Float16: return half_encoder();
    case DataType::BFloat16: return narrow_to_bfloats;
    case DataType::Int8: return vectorised<quantize_lanes<std::int8_t>>();
    case DataType::UInt8: return vectorised<quantize_lanes<std::uint8_t>>();
    case DataType::Int16: return quantize_lanes<std::int16_t>;
    case DataType::UInt16: return quantize_lanes<std::uint16_t>;
    case DataType::Int32: return quantize_to_int32;
    default: internal_error(fmt::format("{} cannot hold quantized values", name_of(stored)));
  }
}

LaneFunction offset_function(DataType coordinate) {
  return coordinate == DataType::Int32 ? vectorised<offset_lanes<std::int32_t>>()
                                       : offset_lanes<std::int64_t>;
}

}  // namespace pumice::cpu
