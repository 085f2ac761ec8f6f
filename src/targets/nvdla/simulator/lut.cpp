#include "targets/nvdla/simulator/lut.h"

#include "targets/nvdla/simulator/numbers.h"

namespace pumice::nvdla::sim {
namespace {

constexpr int kFractionBits = 35;
constexpr Field kWhole = Field{1} << kFractionBits;

enum class Reach : std::uint8_t { Under, Hit, Over };

/// Where a value falls in one table, with all that is needed to finish there.
struct TablePlace {
  Reach reach = Reach::Under;
  /// The entry at or before it, and the next.
  std::int16_t entry = 0, next = 0;
  Field fraction = 0;
  /// Outside the table: where its slope starts, but for 2^bias_exponent if `has_bias`.
  Field origin = 0, bias_exponent = 0;
  bool has_bias = false;
  Slope slope;
};

/// `distance` is from the table's start. A double holds it exactly, whether it was an integer or a float.
TablePlace locate(const auto& table, bool is_linear, double distance) {
  const Field last = std::ssize(table.entries) - 1;
  double position = -1;
  if (distance > 0 && is_linear) {
    position = std::ldexp(distance, static_cast<int>(-table.offset));
  } else if (distance > 0) {
    position = static_cast<double>(std::ilogb(distance) - table.offset);
  }
  if (position < 0) {
    return {.entry = table.entries[0],
            .origin = table.start,
            .bias_exponent = table.offset,
            .has_bias = !is_linear,
            .slope = table.underflow};
  }
  if (position >= static_cast<double>(last))
    return {.reach = Reach::Over, .entry = table.entries[last], .origin = table.end, .slope = table.overflow};
  const auto index = static_cast<Field>(position);
  const double fraction =
      is_linear ? position - static_cast<double>(index) : std::ldexp(distance, -std::ilogb(distance)) - 1;
  return {Reach::Hit, table.entries[index], table.entries[index + 1], static_cast<Field>(fraction * kWhole)};
}

TablePlace choose(const Lut& lut, const auto& distance_from) {
  const TablePlace le = locate(lut.le, lut.le_is_linear, distance_from(lut.le.start));
  const TablePlace lo = locate(lut.lo, true, distance_from(lut.lo.start));
  if ((le.reach == Reach::Hit) != (lo.reach == Reach::Hit)) return le.reach == Reach::Hit ? le : lo;
  const LutChoice choice = le.reach != lo.reach || le.reach == Reach::Hit ? lut.hybrid_priority
                           : le.reach == Reach::Under                     ? lut.underflow_priority
                                                                          : lut.overflow_priority;
  return choice == LutChoice::Le ? le : lo;
}

TablePlace choose_integer(const Lut& lut, Field x, int bits) {
  return choose(lut, [&](Field start) { return static_cast<double>(x - wrap(start, bits)); });
}

TablePlace choose_float(const Lut& lut, float x) {
  return choose(lut, [&](Field start) { return subtract32(x, float_of(start)); });
}

Field integer_slope_term(const TablePlace& place, Field x, int bits, Field least_bias_exponent) {
  const bool has_bias =
      place.has_bias && place.bias_exponent >= least_bias_exponent && place.bias_exponent < bits;
  const Field bias = has_bias ? Field{1} << place.bias_exponent : 0;
  const Field product = (x - wrap(place.origin, bits) - bias) * place.slope.scale;
  const Field shift = place.slope.shifter;
  return saturate(shift >= 0 ? round_shift(product, shift) : saturate(product, 32) << -shift, 32);
}

float float_slope_term(const TablePlace& place, float x) {
  const bool has_bias = place.has_bias && place.bias_exponent > -127;
  const float bias = has_bias ? std::ldexp(1.0F, static_cast<int>(place.bias_exponent)) : 0;
  const float distance = subtract32(x, add32(float_of(place.origin), bias));
  return multiply17(to_fp17(distance), half_to_fp17(place.slope.scale));
}

float fraction17(Field fraction) { return round17(static_cast<double>(fraction) / kWhole); }

}  // namespace

std::int64_t look_up_for_sdp(const Lut& lut, std::int64_t x) {
  const TablePlace place = choose_integer(lut, x, 32);
  if (place.reach != Reach::Hit) return saturate(place.entry + integer_slope_term(place, x, 32, 1), 32);
  return round_shift(place.entry * (kWhole - place.fraction) + place.next * place.fraction, kFractionBits);
}

std::int64_t look_up_for_cdp(const Lut& lut, std::int64_t x) {
  const TablePlace place = choose_integer(lut, x, 38);
  if (place.reach != Reach::Hit) return saturate(place.entry + integer_slope_term(place, x, 38, 0), 16);
  return place.entry + round_shift((place.next - place.entry) * (place.fraction >> (kFractionBits - 16)), 16);
}

float look_up_for_sdp(const Lut& lut, float x) {
  const TablePlace place = choose_float(lut, x);
  if (place.reach != Reach::Hit) return add17(half_to_fp17(place.entry), float_slope_term(place, x));
  return add17(multiply17(fraction17(kWhole - place.fraction), half_to_fp17(place.entry)),
               multiply17(fraction17(place.fraction), half_to_fp17(place.next)));
}

float look_up_for_cdp(const Lut& lut, float x) {
  const TablePlace place = choose_float(lut, x);
  if (place.reach != Reach::Hit) return add17(float_slope_term(place, x), half_to_fp17(place.entry));
  const float rise = to_fp17(subtract32(from_half(place.next), from_half(place.entry)));
  const Field coarse = place.fraction >> (kFractionBits - 16) << (kFractionBits - 16);
  return add17(multiply17(rise, fraction17(coarse)), half_to_fp17(place.entry));
}

}  // namespace pumice::nvdla::sim
