// The random operators. An element's bits are a hash of the seed, the run's number, the node, the trips of
// the loops around it and the element's position. So no state is kept, and every device draws the same
// numbers.
#include <bit>
#include <cmath>
#include <numbers>

#include "ir/draw_symbols.h"
#include "onnx/operator_table.h"

namespace pumice::onnx {
namespace {

constexpr DataType kWord = DataType::UInt64;

Scalar word(Formula& f, std::uint64_t value) { return f.integer(static_cast<std::int64_t>(value), kWord); }

/// Output number `count` of the generator SplitMix64, started from `state`.
Scalar split_mix(Formula& f, Scalar state, Scalar count) {
  const auto folded = [&](Scalar x, int shift) {
    return apply(ScalarOp::Xor, {x, apply(ScalarOp::ShiftRight, {x, word(f, shift)})});
  };
  Scalar x = state + (cast(count, kWord) + word(f, 1)) * word(f, 0x9e3779b97f4a7c15);
  x = folded(x, 30) * word(f, 0xbf58476d1ce4e5b9);
  x = folded(x, 27) * word(f, 0x94d049bb133111eb);
  return folded(x, 31);
}

/// Dropout gives its seed as an integer, and the others give theirs as a float.
std::uint64_t own_seed(const Call& c) {
  if (c.node.op_type == "Dropout") return c.integer("seed");
  return std::bit_cast<std::uint32_t>(c.real("seed"));
}

/// The state from which this node draws in this run and trip. It is a node of its own, so that only one small
/// kernel depends on the run's number.
Array stream_of(const Call& c) {
  Import& import = c.builder.import();
  Formula f(c.builder);
  const auto symbol = [&](std::string_view name) {
    return cast(f.size(draw_symbol(import.symbols, name), DataType::Int64), kWord);
  };
  // A node with a seed of its own draws the same whatever the user's seed and the other nodes are.
  const bool has_seed = c.attribute("seed") != nullptr;
  const Scalar seed = has_seed ? word(f, own_seed(c)) : symbol(kSeedSymbol);
  const std::uint64_t earlier = import.streams[has_seed ? &c.node : nullptr]++;
  Scalar state = split_mix(f, seed, word(f, 2 * earlier + (has_seed ? 1 : 0)));
  state = split_mix(f, state, symbol(kRunSymbol));
  for (const Array& trip : c.builder.trip_numbers()) state = split_mix(f, state, f.at(trip, {}));
  return f.loops({}, state);
}

/// 64 random bits for each element of a result of `shape`.
Scalar random_bits(const Call& c, Formula& f, const Shape& shape) {
  const Scalar position = position_in(f, f.coordinates(static_cast<int>(shape.size())), shape);
  return split_mix(f, f.at(stream_of(c), {}), position);
}

/// In [0, 1), from the highest `digits` of `bits`.
Scalar fraction_of(Formula& f, Scalar bits, int digits, DataType type) {
  const Scalar whole = apply(ScalarOp::ShiftRight, {bits, word(f, 64 - digits)});
  return cast(cast(whole, DataType::Int64), type) * std::ldexp(1.0, -digits);
}

/// As many as the type holds exactly, so that no fraction is rounded up to 1.
int significant_bits(DataType type) {
  if (type == DataType::Float64) return 53;
  if (type == DataType::Float32) return 24;
  return type == DataType::Float16 ? 11 : 8;
}

Scalar uniform_from(const Call& c, Formula& f, Scalar bits, const Type& type) {
  const double low = c.real("low", 0);
  const double width = c.real("high", 1) - low;
  return fraction_of(f, bits, significant_bits(type.element), type.computed_as()) * width + low;
}

/// Box and Muller's transform, of a fraction from each half of the bits.
Scalar normal_from(const Call& c, Formula& f, Scalar bits, const Type& type) {
  const DataType real = type.computed_as();
  const int digits = std::min(significant_bits(real), 32);
  const Scalar above_zero = 1 - fraction_of(f, bits, digits, real);
  const Scalar turn = fraction_of(f, apply(ScalarOp::ShiftLeft, {bits, word(f, 32)}), digits, real);
  const Scalar radius =
      apply(ScalarOp::Sqrt, {apply(ScalarOp::Abs, {apply(ScalarOp::Log, {above_zero})}) * 2});
  const Scalar normal = radius * apply(ScalarOp::Cos, {turn * (2 * std::numbers::pi)});
  return normal * c.real("scale", 1) + c.real("mean", 0);
}

using Distribution = Scalar (*)(const Call&, Formula&, Scalar bits, const Type&);

Array drawn(const Call& c, Distribution distribution, const Type& type) {
  require(is_float(type.element), "its result must be of a float type");
  Formula f(c.builder);
  return convert(f.loops(type.shape, distribution(c, f, random_bits(c, f, type.shape), type)), type.element);
}

template <Distribution kDistribution>
Results lower_random(Call& c) {
  require(c.attribute("shape") != nullptr, "it needs the attribute \"shape\"");
  const Ints shape = c.list("shape");
  check_size(shape, 1, "its result");
  return drawn(c, kDistribution, {c.element("dtype", DataType::Float32), to_shape(shape)});
}

template <Distribution kDistribution>
Results lower_random_like(Call& c) {
  const Array x = c.stored(0);
  return drawn(c, kDistribution, {c.element("dtype", x.element()), x.shape()});
}

Results lower_bernoulli(Call& c) {
  const Array chance = c.floats(0);
  const DataType real = chance.computed_as();
  Formula f(c.builder);
  const Scalar uniform = fraction_of(f, random_bits(c, f, chance.shape()), significant_bits(real), real);
  const Array is_one = f.loops(chance.shape(), uniform < f.at(chance, f.coordinates(chance.rank())));
  return convert(is_one, c.element("dtype", chance.element()));
}

/// Whether a Dropout is in training mode, with a ratio that may be above 0.
bool drops_elements(const Call& c) {
  if (c.opset < 12 || !c.has(2) || c.known_int(2) == 0) return false;
  const std::optional<Tensor> ratio = c.has(1) ? c.builder.constant_value(c.floats(1)) : std::nullopt;
  return !ratio || to_floats(*ratio) != std::vector<float>{0};
}

Results lower_dropout(Call& c) {
  const Array x = c.floats(0);
  if (!drops_elements(c)) {
    if (!c.wants(1)) return x;
    // Before opset 12 the standard gives the mask no meaning at inference, and ONNX Runtime gives zeros.
    const double kept = c.opset < 12 ? 0 : 1;
    return Arrays{x, filled(c.builder, x.shape(), kept, c.opset < 10 ? x.element() : DataType::Bool)};
  }
  c.builder.import().notify(fmt::format(
      "{} is in training mode, so it drops elements at random; if that is not meant, export the model in "
      "evaluation mode",
      describe(c.node)));
  const DataType real = x.computed_as();
  const Array ratio = c.has(1) ? convert(to_scalar(c.floats(1)), real) : filled(c.builder, {}, 0.5, real);
  Formula draw(c.builder);
  const Scalar uniform = fraction_of(draw, random_bits(c, draw, x.shape()), significant_bits(real), real);
  const Array mask = draw.loops(x.shape(), uniform >= draw.only(ratio));
  Formula f(c.builder);
  return Arrays{convert(f.pointwise(f(x) * cast(f(mask), real) / (1 - f(ratio))), x.element()), mask};
}

/// The class whose logit is the largest after Gumbel noise is added has the softmax's distribution.
Results lower_multinomial(Call& c) {
  const Array logits = c.of_rank(c.floats(0), 2);
  const DataType result = c.element("dtype", DataType::Int32);
  require(result == DataType::Int32 || result == DataType::Int64, "its result must be int32 or int64");
  const Shape shape{logits.dim(0), c.count("sample_size", 1), logits.dim(1)};
  constexpr int kDigits = 23;
  Formula f(c.builder);
  const Scalar inside =
      fraction_of(f, random_bits(c, f, shape), kDigits, logits.computed_as()) + std::ldexp(0.5, -kDigits);
  const Scalar noise = -apply(ScalarOp::Log, {-apply(ScalarOp::Log, {inside})});
  const Scalar noisy = f.at(logits, {f.coordinate(0), f.coordinate(2)}) + noise;
  return convert(f.loops(sub_shape(shape, 0, 2), {shape[2]}, Reducer::ArgMax, noisy), result);
}

}  // namespace

Operators random_operators() {
  constexpr OperatorKind kConversion = OperatorKind::Conversion;
  return {
      {"Bernoulli", 15, lower_bernoulli, kConversion},
      {"Dropout", 7, lower_dropout, OperatorKind::Control, {2}},
      {"Multinomial", 7, lower_multinomial, OperatorKind::Exact},
      {"RandomNormal", 1, lower_random<normal_from>, kConversion},
      {"RandomNormalLike", 1, lower_random_like<normal_from>, kConversion},
      {"RandomUniform", 1, lower_random<uniform_from>, kConversion},
      {"RandomUniformLike", 1, lower_random_like<uniform_from>, kConversion},
  };
}

}  // namespace pumice::onnx
