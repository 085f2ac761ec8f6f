// The two kinds of 8-bit codes that a model is calibrated and quantized for.
#pragma once

#include <algorithm>
#include <string_view>

#include "base/float8.h"
#include "pumice/options.h"

namespace pumice {

struct Codes {
  Precision precision;
  DataType type;
  /// The code that a tensor's range maps to.
  float largest;
  std::string_view name;

  bool is_float() const { return precision == Precision::Fp8; }
  /// The code nearest to a value that has been divided by its scale.
  float nearest(float steps) const {
    return is_float() ? float8_to_float(float_to_float8(steps))
                      : std::clamp(std::nearbyint(steps), -largest, largest);
  }
};

constexpr Codes kInt8Codes{Precision::Int8, DataType::Int8, 127, "INT8"};
constexpr Codes kFp8Codes{Precision::Fp8, DataType::Float8, kLargestFloat8, "FP8"};

/// FP8 if the build asks for that and for no INT8.
inline Codes codes_for(const BuildOptions& build) {
  const auto asks_for = [&](Precision precision) {
    return build.precision == precision ||
           std::ranges::count(build.layer_precisions, precision, &LayerPrecision::precision) > 0;
  };
  return asks_for(Precision::Fp8) && !asks_for(Precision::Int8) ? kFp8Codes : kInt8Codes;
}

}  // namespace pumice
