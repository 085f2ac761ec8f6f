// Tensor::cast. Elements pass, a chunk at a time, through the wide type that holds them exactly, so there
// are loops for each element type rather than for each pair.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/float8.h"
#include "base/numbers.h"
#include "pumice/tensor.h"

namespace pumice {
namespace {

/// ONNX leaves a float beyond an integer's range undefined. Here it saturates, and NaN is 0.
template <class To, class Wide>
To narrow_element(Wide value) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<Wide>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<Wide>(Limits::min())) return Limits::min();
    if (value >= static_cast<Wide>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

/// Rounds to odd, so that a second rounding to 16 bits gives what a single one would.
template <class Wide>
float float_for_narrowing(Wide value) {
  const auto nearest = static_cast<float>(value);
  if constexpr (!std::is_same_v<Wide, float>) {
    const auto exact = static_cast<double>(value);
    const auto bits = std::bit_cast<std::uint32_t>(nearest);
    if (std::isfinite(nearest) && nearest != exact && bits % 2 == 0)
      return std::bit_cast<float>(std::abs(nearest) > std::abs(exact) ? bits - 1 : bits + 1);
  }
  return nearest;
}

template <class To, class Wide>
void store_plain(std::span<const Wide> chunk, std::byte* out) {
  std::transform(chunk.begin(), chunk.end(), reinterpret_cast<To*>(out),
                 [](Wide value) { return narrow_element<To>(value); });
}

template <class Wide>
void store_chunk(std::span<const Wide> chunk, DataType type, std::byte* out) {
  auto* halves = reinterpret_cast<std::uint16_t*>(out);
  switch (type) {
    case DataType::Float32: return store_plain<float>(chunk, out);
    case DataType::Float64: return store_plain<double>(chunk, out);
    case DataType::Int8: return store_plain<std::int8_t>(chunk, out);
    case DataType::Int16: return store_plain<std::int16_t>(chunk, out);
    case DataType::Int32: return store_plain<std::int32_t>(chunk, out);
    case DataType::Int64: return store_plain<std::int64_t>(chunk, out);
    case DataType::UInt8: return store_plain<std::uint8_t>(chunk, out);
    case DataType::UInt16: return store_plain<std::uint16_t>(chunk, out);
    case DataType::UInt32: return store_plain<std::uint32_t>(chunk, out);
    case DataType::UInt64: return store_plain<std::uint64_t>(chunk, out);
    case DataType::Bool:
      for (const Wide value : chunk) *out++ = static_cast<std::byte>(value != 0);
      return;
    case DataType::Float16:
      for (const Wide value : chunk) *halves++ = float_to_half(float_for_narrowing(value));
      return;
    case DataType::Float8:
      for (const Wide value : chunk) *out++ = std::byte{float_to_float8(float_for_narrowing(value))};
      return;
    case DataType::BFloat16:
      for (const Wide value : chunk) *halves++ = float_to_bfloat(float_for_narrowing(value));
      return;
  }
}

template <class From, class Widen>
void cast_through(const Tensor& from, const Tensor& to, Widen widen) {
  using Wide = decltype(widen(From{}));
  std::array<Wide, 1024> chunk;
  const std::span<const From> source = from.elements<From>();
  const std::size_t step = size_of(to.type());
  for (std::size_t start = 0; start < source.size(); start += chunk.size()) {
    const std::size_t count = std::min(chunk.size(), source.size() - start);
    for (std::size_t i = 0; i < count; ++i) chunk[i] = widen(source[start + i]);
    store_chunk<Wide>({chunk.data(), count}, to.type(), to.bytes().data() + start * step);
  }
}

template <class From, class Wide>
void cast_plain(const Tensor& from, const Tensor& to) {
  cast_through<From>(from, to, [](From value) { return static_cast<Wide>(value); });
}

/// Weights are widened several times in a build, and a table is much the quickest way.
void cast_halves(const Tensor& from, const Tensor& to) {
  constexpr int kHalves = 1 << 16;
  if (from.count() < kHalves) return cast_through<std::uint16_t>(from, to, half_to_float);
  static const std::vector<float> kTable = [] {
    std::vector<float> table(kHalves);
    for (int bits = 0; bits < kHalves; ++bits) table[bits] = half_to_float(static_cast<std::uint16_t>(bits));
    return table;
  }();
  cast_through<std::uint16_t>(from, to, [table = kTable.data()](std::uint16_t bits) { return table[bits]; });
}

}  // namespace

Tensor Tensor::cast(DataType type) const {
  if (type == type_) return *this;
  Tensor to(type, shape_);
  switch (type_) {
    case DataType::Float32: cast_plain<float, float>(*this, to); break;
    case DataType::Float64: cast_plain<double, double>(*this, to); break;
    case DataType::Float16: cast_halves(*this, to); break;
    case DataType::BFloat16: cast_through<std::uint16_t>(*this, to, bfloat_to_float); break;
    case DataType::Float8: cast_through<std::uint8_t>(*this, to, float8_to_float); break;
    case DataType::Int8: cast_plain<std::int8_t, std::int64_t>(*this, to); break;
    case DataType::Int16: cast_plain<std::int16_t, std::int64_t>(*this, to); break;
    case DataType::Int32: cast_plain<std::int32_t, std::int64_t>(*this, to); break;
    case DataType::Int64: cast_plain<std::int64_t, std::int64_t>(*this, to); break;
    case DataType::Bool:
    case DataType::UInt8: cast_plain<std::uint8_t, std::int64_t>(*this, to); break;
    case DataType::UInt16: cast_plain<std::uint16_t, std::int64_t>(*this, to); break;
    case DataType::UInt32: cast_plain<std::uint32_t, std::int64_t>(*this, to); break;
    case DataType::UInt64: cast_plain<std::uint64_t, std::uint64_t>(*this, to); break;
  }
  return to;
}

}  // namespace pumice
