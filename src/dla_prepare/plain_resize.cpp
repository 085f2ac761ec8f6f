// A resize by whole factors, in a form that the DLA has: by scales, or else as a ConvTranspose.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

/// From 23, square deconvolutions are disabled.
constexpr std::int64_t kLargestDeconvolution = 22, kLargestNearestFactor = 32, kLargestLinearFactor = 4;

std::string coordinates_of(const Preparation& p, const EditNode& resize) {
  return resize.is("Upsample") || p.model.opset() < 11
             ? "asymmetric"
             : resize.text("coordinate_transformation_mode", "half_pixel");
}

/// Whether each pixel is simply repeated.
bool repeats_pixels(const Preparation& p, const EditNode& resize, const Ints& factors) {
  const std::string coordinates = coordinates_of(p, resize);
  const Ints& in = p.shape(resize.input(0));
  if (in[2] * in[3] == 1 && coordinates != "tf_crop_and_resize") return true;
  if (resize.text("mode", "nearest") != "nearest") return false;
  const std::string rounding = resize.is("Upsample") || p.model.opset() < 11
                                   ? "floor"
                                   : resize.text("nearest_mode", "round_prefer_floor");
  if (coordinates == "half_pixel" || coordinates == "pytorch_half_pixel")
    return rounding.starts_with("round");
  if (coordinates == "tf_half_pixel_for_nn") return rounding == "floor";
  return coordinates == "asymmetric" &&
         (rounding == "floor" || (rounding == "round_prefer_floor" && std::max(factors[0], factors[1]) <= 2));
}

/// Scales such as 2.01 may give a whole multiple of the size, and yet other coordinates.
bool has_whole_scales(const Preparation& p, const EditNode& resize) {
  if (!resize.input(3).empty()) return resize.text("keep_aspect_ratio_policy", "stretch") == "stretch";
  std::vector<float> scales = resize.reals("scales");
  if (!resize.has("scales")) {
    const std::optional<Tensor> given =
        p.known(resize.input(resize.is("Upsample") || p.model.opset() < 11 ? 1 : 2));
    if (!given) return false;
    scales = to_floats(*given);
  }
  return std::all_of(scales.begin(), scales.end(), [](float scale) { return scale == std::round(scale); });
}

std::string add_resize(Preparation& p, Replacement& r, const EditNode& resize, const Ints& factors,
                       bool repeats) {
  const std::vector<float> scales{1, 1, static_cast<float>(factors[0]), static_cast<float>(factors[1])};
  Attributes attributes{{"mode", repeats ? "nearest" : "linear"}};
  const std::int64_t opset = p.model.opset();
  if (opset < 9) {
    attributes["scales"] = scales;
    return r.add("Upsample", {resize.input(0)}, attributes);
  }
  const std::string given = p.model.add_constant(resize.name + "_scales", float_tensor({4}, scales));
  if (opset < 11) return r.add(opset == 9 ? "Upsample" : "Resize", {resize.input(0), given}, attributes);
  attributes["coordinate_transformation_mode"] = repeats ? "asymmetric" : "half_pixel";
  if (repeats) attributes["nearest_mode"] = "floor";
  const std::string region = opset < 13 ? p.model.add_constant(resize.name + "_roi", Tensor()) : "";
  return r.add("Resize", {resize.input(0), region, given}, attributes);
}

Outcome repeat_by_deconvolution(Preparation& p, const EditNode& resize, const Ints& factors) {
  const std::int64_t channels = p.shape(resize.input(0))[1], taps = factors[0] * factors[1];
  if (std::max(factors[0], factors[1]) > kLargestDeconvolution ||
      channels * channels * taps > kMostMadeWeights)
    return p.decline(
        resize,
        fmt::format("its equal is a ConvTranspose of {} channels with a filter of {}x{}, which is too large",
                    channels, factors[0], factors[1]));
  std::vector<float> weights(channels * channels * taps);
  for (std::int64_t c = 0; c < channels; ++c)
    std::fill_n(weights.begin() + (c * channels + c) * taps, taps, 1.0f);
  Replacement r(p, resize);
  r.finish(r.add("ConvTranspose",
                 {resize.input(0), r.floats({channels, channels, factors[0], factors[1]}, weights)},
                 {{"kernel_shape", factors}, {"strides", factors}}));
  return "it becomes a ConvTranspose with fixed weights";
}

Outcome plain_resize(Preparation& p, const EditNode& resize) {
  if (!is_one_of(resize, {"Resize", "Upsample"}) || !p.falls_back(resize) || !p.is_image(resize.input(0)))
    return std::nullopt;
  const Ints &in = p.shape(resize.input(0)), &out = p.shape(resize.output());
  if (in[0] != out[0] || in[1] != out[1] || element_count(in) == 0 || out[2] % in[2] != 0 ||
      out[3] % in[3] != 0 || !has_whole_scales(p, resize))
    return std::nullopt;
  const Ints factors{out[2] / in[2], out[3] / in[3]};
  const bool repeats = repeats_pixels(p, resize, factors);
  if (!p.takes("Resize")) return repeats ? repeat_by_deconvolution(p, resize, factors) : std::nullopt;
  const std::string coordinates = coordinates_of(p, resize);
  if (!repeats && (resize.text("mode") != "linear" ||
                   (coordinates != "half_pixel" && coordinates != "pytorch_half_pixel")))
    return std::nullopt;
  if (std::max(factors[0], factors[1]) > (repeats ? kLargestNearestFactor : kLargestLinearFactor) ||
      (!p.falls_back(resize, "dla-resize") && !p.falls_back(resize, "dla-limit")))
    return std::nullopt;
  Replacement r(p, resize);
  r.finish(add_resize(p, r, resize, factors, repeats));
  return fmt::format("it becomes a {} resize by the scales {} and {}", repeats ? "nearest" : "linear",
                     factors[0], factors[1]);
}

}  // namespace

const DlaRewrite kPlainResize{{"prepare-resize",
                               "A resize by whole factors is given scales, and a mode that the DLA has. "
                               "Where the DLA has no resize, one that "
                               "repeats pixels becomes a ConvTranspose."},
                              plain_resize};

}  // namespace pumice::prepare
