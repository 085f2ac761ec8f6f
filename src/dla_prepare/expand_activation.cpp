// Element-wise operators that a DLA lacks, in terms of Mul, Add, Max, Relu and Clip, which every DLA has.
#include <algorithm>
#include <cmath>
#include <limits>

#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

/// Beyond this, a Clip's bound is as good as none, and scaling by it would lose FP16's digits.
constexpr float kWidestClip = 1e4;

std::optional<float> clip_bound(const Preparation& p, const EditNode& clip, const std::string& name,
                                std::size_t input, float none) {
  if (clip.input(input).empty()) return clip.real(name, none);
  const std::optional<Tensor> bound = p.known(clip.input(input));
  return bound ? std::optional(to_floats(*bound).at(0)) : std::nullopt;
}

/// The constant with `change` applied to each element.
std::string changed_constant(Replacement& r, const Tensor& constant, float (*change)(float)) {
  std::vector<float> values = to_floats(constant);
  std::transform(values.begin(), values.end(), values.begin(), change);
  return r.floats(constant.shape(), values);
}

std::string negated(const Preparation& p, Replacement& r, const std::string& x) {
  const std::optional<Tensor> constant = p.known(x);
  return constant ? changed_constant(r, *constant, [](float value) { return -value; }) : r.times(x, -1);
}

/// The DLA clips only from 0, to a bound of 1 to 127.
std::string expand_clip(const Preparation& p, Replacement& r, const EditNode& clip) {
  const std::optional<float> low = clip_bound(p, clip, "min", 1, -INFINITY),
                             high = clip_bound(p, clip, "max", 2, INFINITY);
  if (!low || !high || !(std::abs(*low) < kWidestClip) || *high <= *low) return {};
  const float range = *high - *low, bound = std::clamp(range, 1.0f, 127.0f);
  if (range > kWidestClip && *high < std::numeric_limits<float>::max()) return {};
  if (*low == 0 && (range == bound || range > kWidestClip)) return {};
  std::string y = *low == 0 ? clip.input(0) : r.plus(clip.input(0), -*low);
  if (range > kWidestClip) {
    y = r.add("Relu", {y});
  } else {
    y = range == bound ? r.clip(y, 0, bound)
                       : r.times(r.clip(r.times(y, bound / range), 0, bound), range / bound);
  }
  return *low == 0 ? y : r.plus(y, *low);
}

std::string expand_slope(Replacement& r, const std::string& x, const Tensor& slope) {
  const std::vector<float> slopes = to_floats(slope);
  const std::string leak = r.add("Mul", {x, r.floats(slope.shape(), slopes)});
  if (*std::max_element(slopes.begin(), slopes.end()) <= 1) return r.add("Max", {x, leak});
  return r.add(
      "Add",
      {leak, r.add("Mul", {r.add("Relu", {x}), changed_constant(r, slope, [](float a) { return 1 - a; })})});
}

std::string expand_division(const Preparation& p, Replacement& r, const EditNode& div) {
  const std::optional<Tensor> divisor = p.known(div.input(1));
  if (!divisor) return {};
  const std::vector<float> values = to_floats(*divisor);
  // The reciprocal must be one that FP16 holds with all its digits.
  if (!std::all_of(values.begin(), values.end(),
                   [](float v) { return std::abs(v) > 0x1p-15f && std::abs(v) < 0x1p14f; }))
    return {};
  return r.add("Mul", {div.input(0), changed_constant(r, *divisor, [](float value) { return 1 / value; })});
}

/// The result, or nothing where there is no such form.
std::string expanded(const Preparation& p, Replacement& r, const EditNode& node) {
  const std::string& x = node.input(0);
  if (node.is("Clip")) return expand_clip(p, r, node);
  if (p.takes(node.op_type)) return {};
  if (node.is("Neg")) return r.times(x, -1);
  if (node.is("Abs")) return r.add("Max", {x, r.times(x, -1)});
  if (node.is("Sub")) return r.add("Add", {x, negated(p, r, node.input(1))});
  if (node.is("Div")) return expand_division(p, r, node);
  if (node.is("LeakyRelu"))
    return expand_slope(r, x, float_tensor({}, std::vector{node.real("alpha", 0.01f)}));
  if (node.is("PRelu"))
    return p.known(node.input(1)) ? expand_slope(r, x, p.known(node.input(1)).value()) : "";
  if (node.is("HardSigmoid"))
    return r.clip(r.plus(r.times(x, node.real("alpha", 0.2f)), node.real("beta", 0.5f)), 0, 1);
  if (node.is("HardSwish")) return r.add("Mul", {x, r.clip(r.plus(r.times(x, 1.0f / 6), 0.5f), 0, 1)});
  if (!node.is("Min")) return {};
  std::vector<std::string> parts;
  for (const std::string& input : node.inputs) parts.push_back(negated(p, r, input));
  return r.times(r.add("Max", parts), -1);
}

Outcome expand_activation(Preparation& p, const EditNode& node) {
  if (!node.domain.empty() || !p.falls_back(node) || !p.is_image(node.output())) return std::nullopt;
  Replacement r(p, node);
  const std::string result = expanded(p, r, node);
  if (result.empty()) return std::nullopt;
  r.finish(result);
  return node.op_type + " is written with Mul, Add, Max, Relu and Clip";
}

}  // namespace

const DlaRewrite kExpandActivation{{"prepare-elementwise",
                                    "Neg, Abs, Sub, Min, Div by a constant, LeakyRelu, PRelu, HardSigmoid, "
                                    "HardSwish and a Clip of other bounds are "
                                    "written with the element-wise operators that the DLA has."},
                                   expand_activation};

}  // namespace pumice::prepare
