#include "ir/type.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/errors.h"

namespace pumice {
namespace {

/// Calls `visit(first, last, scale)` for each run of elements that share a scale.
template <class Visit>
void for_each_scale_run(const Tensor& tensor, const Quantization& quantization, Visit visit) {
  const auto scale_count = static_cast<std::int64_t>(quantization.scales.size());
  std::int64_t run = tensor.count();
  if (scale_count != 1) {
    ensure(quantization.axis < tensor.rank() && tensor.shape()[quantization.axis] == scale_count,
           "the scales do not match their axis");
    run = element_count(std::span(tensor.shape()).subspan(quantization.axis + 1));
  }
  for (std::int64_t first = 0, index = 0; first < tensor.count(); first += run, ++index)
    visit(first, first + run, quantization.scales[index % scale_count]);
}

template <class Code>
void dequantize_codes(const Tensor& stored, const Quantization& quantization, const Tensor& result) {
  const std::span<const Code> codes = stored.elements<Code>();
  const std::span<float> values = result.elements<float>();
  for_each_scale_run(stored, quantization, [&](std::int64_t first, std::int64_t last, float scale) {
    for (std::int64_t i = first; i < last; ++i)
      values[i] = static_cast<float>(std::int64_t{codes[i]} - quantization.zero_point) * scale;
  });
}

template <class Code>
void quantize_values(const Tensor& reals, const Quantization& quantization, const Tensor& result) {
  const std::span<const float> values = reals.elements<float>();
  const std::span<Code> codes = result.elements<Code>();
  for_each_scale_run(reals, quantization, [&](std::int64_t first, std::int64_t last, float scale) {
    for (std::int64_t i = first; i < last; ++i) {
      const double steps = std::rint(values[i] / scale);
      const double code = (std::isnan(steps) ? 0 : steps) + quantization.zero_point;
      codes[i] = static_cast<Code>(
          std::clamp<double>(code, std::numeric_limits<Code>::min(), std::numeric_limits<Code>::max()));
    }
  });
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
  const bool widens = quantization || element == DataType::Float16 || element == DataType::BFloat16;
  return widens ? DataType::Float32 : element;
}

Tensor decode(const Tensor& stored, const Type& type) {
  if (!type.quantization) return stored.cast(type.computed_as());
  Tensor result(DataType::Float32, stored.shape());
  with_code_type(type.element,
                 [&]<class Code>(Code) { dequantize_codes<Code>(stored, *type.quantization, result); });
  return result;
}

Tensor encode(const Tensor& values, const Type& type) {
  if (!type.quantization) return values.cast(type.element);
  const Tensor reals = values.cast(DataType::Float32);
  Tensor result(type.element, values.shape());
  with_code_type(type.element,
                 [&]<class Code>(Code) { quantize_values<Code>(reals, *type.quantization, result); });
  return result;
}

}  // namespace pumice
