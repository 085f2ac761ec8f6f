// Resize, and Upsample before it.
#include <algorithm>
#include <cmath>

#include "onnx/limits.h"
#include "onnx/operator_table.h"
#include "onnx/operators/interpolation.h"
#include "onnx/real_sizes.h"
#include "onnx/sizes_from_data.h"

namespace pumice::onnx {
namespace {

struct ResizedAxis {
  int axis = 0;
  Dim from, to;
  /// Where the model gives none, it is to / from.
  std::optional<RealSize> scale;
  /// Instead of that, a scale that comes from data.
  std::optional<Array> computed_scale;
  float crop_begin = 0, crop_end = 1;

  /// The model's scale, if it gives the same one for all shapes.
  std::optional<double> fixed_scale() const { return scale ? scale->number() : std::nullopt; }
  bool is_cropped() const { return crop_begin != 0 || crop_end != 1; }
};
using ResizedAxes = std::vector<ResizedAxis>;

void set_scale(const Builder& builder, ResizedAxis& a, const RealSize& scale) {
  constexpr DataType kType = DataType::Float32;
  a.scale = scale;
  const double fixed = a.fixed_scale().value_or(1);
  require(fixed > 0 && std::isfinite(fixed), "a scale is not positive");
  a.to = a.fixed_scale() == 1
             ? a.from
             : floor_of(builder, {RealSize::Operation::Multiply, scale, {a.from, kType}, kType});
  require(builder.most(a.to) <= kLongestAxis, "its result is too large");
}

void set_computed_scale(ResizedAxis& a, Array scale, int factors) {
  Builder& builder = *scale.builder;
  a.computed_scale = scale;
  Formula f(builder);
  const Array size = f.pointwise(cast(f(scale) * f.size(a.from, DataType::Float32), DataType::Int64));
  a.to = size_of_value(size, {fmt::format("size{}", a.axis), factors, builder.most(a.from)});
}

void take_scales(const Call& c, int index, ResizedAxes& axes) {
  const Attribute* listed = c.opset < 9 ? c.attribute("scales") : nullptr;
  std::vector<Element> scales;
  if (listed || c.builder.is_constant(c.floats(index))) {
    for (const float scale : listed ? listed->reals : to_floats(c.known_tensor(index)))
      scales.push_back({KnownNumber{.real = RealSize(scale)}});
  } else {
    // Old exporters divide the size that they want by the input's.
    scales = elements_of(c.short_list(index));
  }
  require(scales.size() == axes.size(), "it needs a scale for each axis");
  const auto unknown = std::ranges::count_if(scales, [](const Element& scale) { return !scale.known; });
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (scales[i].known) {
      set_scale(c.builder, axes[i], scales[i].known->real.value());
    } else {
      set_computed_scale(axes[i], scales[i].value_in(c.builder), static_cast<int>(unknown));
    }
  }
}

void take_sizes(const Call& c, ResizedAxes& axes) {
  const std::string_view policy =
      c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  Shape present;
  for (const ResizedAxis& a : axes) present.push_back(a.from);
  const Shape sizes = policy == "stretch" ? c.dims(3, present) : c.known_dims(3);
  require(sizes.size() == axes.size(), "it needs a size for each axis");
  for (std::size_t i = 0; i < axes.size(); ++i) axes[i].to = sizes[i];
  if (policy == "stretch") return;
  std::optional<double> scale;
  for (const ResizedAxis& a : axes) {
    if (!a.from.is_static() || !a.to.is_static())
      refuse("it keeps the aspect ratio of sizes that have a range", "fix the sizes");
    require(a.from != 0 && a.to.value() > 0 && a.to.value() <= kLongestAxis, "a size is out of range");
    const double own = static_cast<double>(a.to.value()) / static_cast<double>(a.from.value());
    if (!scale || (policy == "not_larger" ? own < *scale : own > *scale)) scale = own;
  }
  for (ResizedAxis& a : axes) {
    a.scale = RealSize(static_cast<float>(*scale));
    a.to = std::llround(*scale * static_cast<double>(a.from.value()));
  }
}

class Resizer {
 public:
  explicit Resizer(const Call& c)
      : c_(c),
        mode_(c.choice("mode", {"nearest", "linear", "cubic", "bilinear"})),
        // Before opset 11 there was one way to place the pixels, and one way to round.
        placement_(c.opset < 11 ? "asymmetric"
                                : c.choice("coordinate_transformation_mode",
                                           {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                            "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                            "tf_crop_and_resize"})),
        rounding_(c.opset < 11 ? "floor"
                               : c.choice("nearest_mode",
                                          {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})) {}

  Array resize(Array x) const {
    const ResizedAxes axes = changed_axes(x);
    if (axes.empty()) return x;
    const DataType type = x.computed_as();
    const bool filters = c_.flag("antialias") && mode_ != "nearest";
    c_.builder.keep_attributes({{"mode", mode_},
                                {"coordinate_transformation_mode", placement_},
                                {"nearest_mode", rounding_},
                                {"antialias", filters ? "1" : "0"},
                                {"sized_by", has_sizes() ? "sizes" : "scales"}});
    if (filters || (mode_ == "cubic" && axes.size() > 2)) {
      for (const ResizedAxis& a : axes) x = filters ? filtered(x, a) : sampled(x, {a}, axes);
    } else {
      x = sampled(x, axes, axes);
    }
    if (placement_ == "tf_crop_and_resize") x = extrapolated(x, axes);
    if (x.computed_as() == type) return x;
    Formula f(x);
    const bool rounds = filters || mode_ == "cubic";
    return f.pointwise(cast(rounds ? apply(ScalarOp::Round, {f(x)}) : f(x), type));
  }

 private:
  bool has_sizes() const { return c_.has(3) && c_.input(3).type().count() != 0; }

  ResizedAxes changed_axes(Array x) const {
    ResizedAxes axes;
    for (const std::int64_t axis :
         c_.attribute("axes") ? positive_axes(c_.list("axes"), x.rank()) : axis_range(0, x.rank())) {
      axes.push_back({static_cast<int>(axis), x.dim(axis)});
    }
    if (has_sizes()) {
      take_sizes(c_, axes);
    } else {
      take_scales(c_, c_.opset < 11 ? 1 : 2, axes);
    }
    if (placement_ == "tf_crop_and_resize") {
      const std::vector<float> crop = to_floats(c_.known_tensor(1));
      require(crop.size() == 2 * axes.size(), "its roi needs a start and an end for each axis");
      for (std::size_t i = 0; i < axes.size(); ++i) {
        axes[i].crop_begin = crop[i];
        axes[i].crop_end = crop[axes.size() + i];
      }
    }
    std::erase_if(axes, [](const ResizedAxis& a) {
      return a.from == a.to && (!a.scale || a.fixed_scale() == 1) && !a.is_cropped();
    });
    if (std::all_of(axes.begin(), axes.end(),
                    [](const ResizedAxis& a) { return a.from == a.to && !a.is_cropped(); }))
      return {};
    for (const ResizedAxis& a : axes) require(a.from != 0 || a.to == 0, "it cannot resize an empty axis");
    return axes;
  }

  /// Whether a run leaves all of `axes` as long as they are, in which case they are copied whatever their
  /// scales, as ONNX Runtime and PyTorch do. Nothing if no run can.
  std::optional<Scalar> keeps_sizes(Formula& f, const ResizedAxes& axes) const {
    Scalar keeps = f.integer(1, DataType::Bool);
    for (const ResizedAxis& a : axes) {
      // The bounds of to - from are loose where a float lies between them, so the scale is asked too.
      const double scale = a.fixed_scale().value_or(1);
      const double least_growth = (scale - 1) * static_cast<double>(c_.builder.least(a.from));
      if (a.is_cropped() || c_.builder.least(a.to - a.from) > 0 || c_.builder.most(a.to - a.from) < 0 ||
          least_growth >= 1 || scale < 1)
        return std::nullopt;
      keeps = keeps & equal(f.size(a.to), f.size(a.from));
    }
    return keeps;
  }

  static Scalar scale_in(Formula& f, const ResizedAxis& a) {
    if (a.scale) return scalar_of(f, *a.scale);
    if (a.computed_scale) return f.only(*a.computed_scale);
    if (a.from.is_static() && a.to.is_static()) {
      return f.real(static_cast<float>(a.to.value()) / static_cast<float>(a.from.value()));
    }
    return f.size(a.to, DataType::Float32) / f.size(a.from, DataType::Float32);
  }

  /// Where in the input the output's `index` lies. The arithmetic is ONNX Runtime's, so that ties fall alike.
  Scalar source(Formula& f, const ResizedAxis& a, Scalar index) const {
    const Scalar x = cast(index, DataType::Float32), scale = scale_in(f, a);
    const Scalar from = f.size(a.from, DataType::Float32), to = f.size(a.to, DataType::Float32);
    if (placement_ == "asymmetric") return x / scale;
    if (placement_ == "tf_half_pixel_for_nn") return (x + 0.5) / scale;
    if (placement_ == "align_corners") return select(to > 1, x * (from - 1) / (to - 1), 0);
    if (placement_ == "tf_crop_and_resize") {
      const Scalar along =
          (from - 1) * a.crop_begin + x * (a.crop_end - a.crop_begin) * (from - 1) / (to - 1);
      return select(to > 1, along, (from - 1) * ((a.crop_begin + a.crop_end) / 2));
    }
    const Scalar centred = (x + 0.5) / scale - 0.5;
    if (placement_ == "half_pixel_symmetric") return centred + from / 2 * (1 - to / (scale * from));
    return placement_ == "pytorch_half_pixel" && c_.builder.least(a.to) <= 1 ? select(to > 1, centred, 0)
                                                                             : centred;
  }

  /// The factor by which nearest-neighbour enlarging simply repeats each element, or 0.
  std::int64_t repeat_factor(const ResizedAxis& a) const {
    const std::int64_t factor = c_.builder.most(a.to) / std::max<std::int64_t>(c_.builder.most(a.from), 1);
    const bool centres = placement_ == "half_pixel" || placement_ == "pytorch_half_pixel" ||
                         placement_ == "half_pixel_symmetric";
    const bool floors = placement_ == "asymmetric" || placement_ == "tf_half_pixel_for_nn";
    const bool repeats = (centres && rounding_.starts_with("round")) || (floors && rounding_ == "floor");
    return repeats && a.to == a.from * factor && (!a.scale || a.fixed_scale() == factor) ? factor : 0;
  }

  Scalar nearest_index(Formula& f, const ResizedAxis& a) const {
    if (const std::int64_t factor = repeat_factor(a)) return f.coordinate(a.axis) / f.integer(factor);
    const Scalar x = source(f, a, f.coordinate(a.axis));
    Scalar rounded = apply(ScalarOp::Floor, {x});
    if (rounding_ == "ceil" || (c_.opset < 11 && a.fixed_scale().value_or(1) < 1))
      rounded = apply(ScalarOp::Ceil, {x});
    if (c_.opset < 11 && !a.fixed_scale())
      rounded = select(scale_in(f, a) < 1, apply(ScalarOp::Ceil, {x}), rounded);
    // A position that misses a half only by rounding error is a tie.
    constexpr double kTie = 1e-6;
    if (rounding_ == "round_prefer_floor") rounded = select(x - rounded > 0.5 + kTie, rounded + 1, rounded);
    if (rounding_ == "round_prefer_ceil") rounded = select(x - rounded >= 0.5 - kTie, rounded + 1, rounded);
    return clamp(cast(rounded, DataType::Int32), 0, f.size(a.from - 1));
  }

  Taps taps_along(Formula& f, const ResizedAxis& a, DataType type) const {
    if (mode_ == "nearest") return {{nearest_index(f, a)}};
    const Scalar x = cast(source(f, a, f.coordinate(a.axis)), type);
    Taps taps = mode_ == "cubic" ? cubic_taps(x, c_.real("cubic_coeff_a", -0.75F)) : linear_taps(x);
    if (c_.flag("exclude_outside")) {
      Scalar total = f.real(0, type);
      for (Tap& tap : taps)
        total = total + *(tap.weight = select(f.is_inside(tap.index, a.from), *tap.weight, 0));
      for (Tap& tap : taps) tap.weight = *tap.weight / total;
    }
    for (Tap& tap : taps) tap.index = clamp(tap.index, 0, f.size(a.from - 1));
    return taps;
  }

  static DataType weight_type(Array x) {
    return x.element() == DataType::Float64 ? DataType::Float64 : DataType::Float32;
  }

  /// Along `axes`, which are some or all of `all_axes`.
  Array sampled(Array x, const ResizedAxes& axes, const ResizedAxes& all_axes) const {
    Formula f(x);
    Shape shape = x.shape();
    std::vector<Taps> taps;
    for (const Scalar& own : f.coordinates(x.rank())) taps.push_back({{own}});
    for (const ResizedAxis& a : axes) {
      shape[a.axis] = a.to;
      taps[a.axis] = taps_along(f, a, weight_type(x));
    }
    const Scalar value = interpolate(f, x, taps);
    // The nearest element at a scale of exactly 1 is a copy already.
    const std::optional<Scalar> copies =
        mode_ == "nearest" && has_sizes() ? std::nullopt : keeps_sizes(f, all_axes);
    return f.loops(shape, copied_where(f, copies, x, value));
  }

  static Scalar copied_where(Formula& f, const std::optional<Scalar>& copies, Array x, Scalar otherwise) {
    if (!copies) return otherwise;
    return select(*copies, cast(f.at(x, f.coordinates(x.rank())), otherwise.type()), otherwise);
  }

  /// Antialiasing widens the kernel by as much as the axis shrinks. The weights are a table [to, taps].
  Array filtered(Array x, const ResizedAxis& a) const {
    const double most_shrink =
        a.fixed_scale() ? 1 / *a.fixed_scale()
                        : static_cast<double>(c_.builder.most(a.from)) /
                              static_cast<double>(std::max<std::int64_t>(c_.builder.least(a.to), 1));
    const double radius = (mode_ == "cubic" ? 2 : 1) * std::clamp<double>(most_shrink, 1, kLongestAxis / 4.0);
    const auto reach = static_cast<std::int64_t>(std::ceil(radius));
    const auto tap_index = [&](Formula& f, Scalar index, Scalar tap) {
      return cast(apply(ScalarOp::Floor, {source(f, a, index)}), DataType::Int32) + tap -
             f.integer(reach - 1);
    };
    Formula w(x);
    const Scalar index = tap_index(w, w.coordinate(0), w.coordinate(1));
    const Scalar offset = cast(index, DataType::Float32) - source(w, a, w.coordinate(0));
    const Scalar distance = apply(ScalarOp::Abs, {offset}) * min(scale_in(w, a), 1);
    Scalar weight =
        mode_ == "cubic" ? cubic_weight(distance, c_.real("cubic_coeff_a", -0.75F)) : max(1 - distance, 0);
    if (c_.flag("exclude_outside")) weight = select(w.is_inside(index, a.from), weight, 0);
    const Array raw = w.loops({a.to, 2 * reach}, cast(weight, weight_type(x)));
    const Array weights = binary(ScalarOp::Div, raw, reduce(raw, Reducer::Sum, {1}));

    Formula f(x);
    Scalars at = f.coordinates(x.rank());
    const Scalar own = at[a.axis], tap = f.coordinate(x.rank());
    at[a.axis] = clamp(tap_index(f, own, tap), 0, f.size(a.from - 1));
    const Array y = f.loops(with_size(x.shape(), a.axis, a.to), {2 * reach}, Reducer::Sum,
                            cast(f.at(x, at), weight_type(x)) * f.at(weights, {own, tap}));
    // ONNX Runtime filters no axis that keeps its size, whatever becomes of the others.
    Formula g(x);
    const std::optional<Scalar> copies = keeps_sizes(g, {a});
    return copies ? g.loops(y.shape(), copied_where(g, copies, x, g.at(y, g.coordinates(y.rank())))) : y;
  }

  Array extrapolated(Array y, const ResizedAxes& axes) const {
    Formula f(y);
    Scalar value = f.at(y, f.coordinates(y.rank()));
    for (const ResizedAxis& a : axes) {
      const Scalar x = source(f, a, f.coordinate(a.axis));
      value = select((x < 0) | (x > f.size(a.from - 1, DataType::Float32)), c_.real("extrapolation_value", 0),
                     value);
    }
    return f.loops(y.shape(), value);
  }

  const Call& c_;
  std::string_view mode_, placement_, rounding_;
};

Results lower_resize(Call& c) { return Resizer(c).resize(c.input(0)); }

Results lower_upsample(Call& c) {
  c.opset = std::min<std::int64_t>(c.opset, 9);
  return lower_resize(c);
}

}  // namespace

Operators resize_operators() {
  return {
      {"Resize", 10, lower_resize, OperatorKind::Arithmetic, {1, 2, 3}},
      {"Upsample", 7, lower_upsample, OperatorKind::Arithmetic, {1}},
  };
}

}  // namespace pumice::onnx
