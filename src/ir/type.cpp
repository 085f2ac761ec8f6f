#include "ir/type.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "base/errors.h"
#include "base/numbers.h"

namespace pumice {
namespace {

/// Calls `visit(first, last, scale)` for each stretch of elements that share a scale.
template <class Visit>
void for_each_scale_stretch(const Tensor& tensor, const Quantization& quantization, Visit visit) {
  const auto scale_count = static_cast<std::int64_t>(quantization.scales.size());
  std::int64_t stretch = tensor.count();
  if (scale_count != 1) {
    ensure(quantization.axis < tensor.rank() && tensor.shape()[quantization.axis] == scale_count,
           "the scales do not match their axis");
    stretch = element_count(std::span(tensor.shape()).subspan(quantization.axis + 1));
  }
  for (std::int64_t first = 0, index = 0; first < tensor.count(); first += stretch, ++index)
    visit(first, first + stretch, quantization.scales[index % scale_count]);
}

template <class Code>
void dequantize_codes(const Tensor& stored, const Quantization& quantization, const Tensor& result) {
  const std::span<const Code> codes = stored.elements<Code>();
  const std::span<float> values = result.elements<float>();
  for_each_scale_stretch(stored, quantization, [&](std::int64_t first, std::int64_t last, float scale) {
    for (std::int64_t i = first; i < last; ++i)
      values[i] = static_cast<float>(std::int64_t{codes[i]} - quantization.zero_point) * scale;
  });
}

template <class Code>
void quantize_values(const Tensor& reals, const Quantization& quantization, const Tensor& result) {
  const std::span<const float> values = reals.elements<float>();
  const std::span<Code> codes = result.elements<Code>();
  for_each_scale_stretch(reals, quantization, [&](std::int64_t first, std::int64_t last, float scale) {
    for (std::int64_t i = first; i < last; ++i) {
      const double steps = std::rint(values[i] / scale);
      const double code = (std::isnan(steps) ? 0 : steps) + quantization.zero_point;
      codes[i] = static_cast<Code>(
          std::clamp<double>(code, std::numeric_limits<Code>::min(), std::numeric_limits<Code>::max()));
    }
  });
}

/// Gives convert(number, scale, zero point) for each element of a matrix that is quantized in blocks.
template <class From, class To, class Convert>
Tensor by_blocks(const Tensor& from, DataType type, const Quantization& quantization, Convert convert) {
  Tensor result(type, from.shape());
  const std::int64_t columns = from.shape()[1],
                     blocks = ceil_div(from.shape()[quantization.axis], quantization.block);
  const From* number = from.elements<From>().data();
  To* converted = result.elements<To>().data();
  for (std::int64_t row = 0; row < from.shape()[0]; ++row) {
    const std::int64_t block_of_row = row / quantization.block;
    for (std::int64_t column = 0; column < columns; ++column) {
      const std::int64_t at = quantization.axis == 0 ? column * blocks + block_of_row
                                                     : row * blocks + column / quantization.block;
      *converted++ = convert(*number++, quantization.scales[at], quantization.block_zero_points[at]);
    }
  }
  return result;
}

/// FP8 codes are floats, so they are only scaled.
template <class Scale>
Tensor with_scales(const Tensor& numbers, const Quantization& quantization, Scale apply_scale) {
  Tensor result = numbers.cast(DataType::Float32).clone();
  const std::span<float> values = result.elements<float>();
  for_each_scale_stretch(result, quantization, [&](std::int64_t first, std::int64_t last, float scale) {
    for (std::int64_t i = first; i < last; ++i) values[i] = apply_scale(values[i], scale);
  });
  return result;
}

template <class Visit>
void with_code_type(DataType type, Visit visit) {
  switch (type) {
    case DataType::Int8: return visit(std::int8_t{});
    case DataType::UInt8: return visit(std::uint8_t{});
    case DataType::Int16: return visit(std::int16_t{});
    case DataType::UInt16: return visit(std::uint16_t{});
    case DataType::Int32: return visit(std::int32_t{});
    default: internal_error(fmt::format("{} cannot hold quantized values", name_of(type)));
  }
}

}  // namespace

DataType Type::computed_as() const {
  const bool widens = quantization || element == DataType::Float16 || element == DataType::BFloat16 ||
                      element == DataType::Float8;
  return widens ? DataType::Float32 : element;
}

Tensor decode(const Tensor& stored, const Type& type) {
  if (!type.quantization) return stored.cast(type.computed_as());
  if (type.quantization->block > 0)
    return by_blocks<std::int8_t, float>(
        stored, DataType::Float32, *type.quantization,
        [](int code, float scale, int zero) { return static_cast<float>(code - zero) * scale; });
  if (type.element == DataType::Float8) return with_scales(stored, *type.quantization, std::multiplies());
  Tensor result(DataType::Float32, stored.shape());
  with_code_type(type.element,
                 [&]<class Code>(Code) { dequantize_codes<Code>(stored, *type.quantization, result); });
  return result;
}

Tensor encode(const Tensor& values, const Type& type) {
  if (!type.quantization) return values.cast(type.element);
  if (type.element == DataType::Float8)
    return with_scales(values, *type.quantization, std::divides()).cast(type.element);
  const Tensor reals = values.cast(DataType::Float32);
  if (type.quantization->block > 0)
    return by_blocks<float, std::int8_t>(
        reals, type.element, *type.quantization, [](float real, float scale, int zero) {
          return static_cast<std::int8_t>(std::clamp(
              (scale == 0 ? 0 : std::rint(real / scale)) + static_cast<float>(zero), -128.0F, 127.0F));
        });
  Tensor result(type.element, values.shape());
  with_code_type(type.element,
                 [&]<class Code>(Code) { quantize_values<Code>(reals, *type.quantization, result); });
  return result;
}

}  // namespace pumice
