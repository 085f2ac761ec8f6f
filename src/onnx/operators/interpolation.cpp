#include "onnx/operators/interpolation.h"

namespace pumice::onnx {
namespace {

Scalar interpolate_from(Formula& f, Array x, const std::vector<Taps>& axes, Scalars& at) {
  if (at.size() == axes.size()) return f.at(x, at);
  std::optional<Scalar> sum;
  for (const Tap& tap : axes[at.size()]) {
    at.push_back(tap.index);
    Scalar value = interpolate_from(f, x, axes, at);
    at.pop_back();
    if (tap.weight) value = cast(value, tap.weight->type()) * *tap.weight;
    sum = sum ? *sum + value : value;
  }
  return *sum;
}

Scalar inner_cubic(Scalar d, double a) { return (d * (a + 2) - (a + 3)) * d * d + 1; }
Scalar outer_cubic(Scalar d, double a) { return (((d - 5) * d + 8) * d - 4) * a; }

/// Far enough outside any tensor to read nothing, and near enough that adding a tap cannot overflow.
Scalar index_below(Scalar position) {
  constexpr double kFar = 1 << 30;
  return cast(clamp(apply(ScalarOp::Floor, {position}), -kFar, kFar), DataType::Int32);
}

}  // namespace

Taps linear_taps(Scalar position) {
  const Scalar t = position - apply(ScalarOp::Floor, {position});
  return {{index_below(position), 1 - t}, {index_below(position) + 1, t}};
}

Taps cubic_taps(Scalar position, double coefficient) {
  const Scalar t = position - apply(ScalarOp::Floor, {position});
  const Scalar index = index_below(position);
  return {{index - 1, outer_cubic(t + 1, coefficient)},
          {index, inner_cubic(t, coefficient)},
          {index + 1, inner_cubic(1 - t, coefficient)},
          {index + 2, outer_cubic(2 - t, coefficient)}};
}

Scalar cubic_weight(Scalar distance, double coefficient) {
  return select(distance <= 1, inner_cubic(distance, coefficient),
                select(distance < 2, outer_cubic(distance, coefficient), 0));
}

Scalar interpolate(Formula& f, Array x, const std::vector<Taps>& axes) {
  constexpr std::size_t kMostLoads = 256;
  std::size_t loads = 1;
  for (const Taps& taps : axes) {
    loads *= taps.size();
    if (loads > kMostLoads)
      refuse("it interpolates along too many axes at once", "resample a few axes at a time");
  }
  Scalars at;
  return interpolate_from(f, x, axes, at);
}

}  // namespace pumice::onnx
