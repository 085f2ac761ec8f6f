#include "targets/nvdla/compiler/lookup.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "targets/nvdla/compiler/assembler.h"
#include "targets/nvdla/simulator/lut.h"

namespace pumice::nvdla {
namespace {

constexpr int kFineSegments = 256, kCoarseSegments = 64;
constexpr double kHopeless = std::numeric_limits<double>::infinity();

struct Probe {
  double x = 0, exact = 0, unit = 1;
};

/// A table that might be chosen, with its error at each probe.
struct TableDraft {
  bool is_exponential = false;
  /// A linear table steps by 2^offset, and an exponential one starts there.
  int offset = 0;
  double start = 0, end = 0, slope_below = 0, slope_above = 0;
  std::vector<double> entries, errors;

  double input_of(int entry) const {
    return is_exponential ? std::ldexp(1, offset + entry) : start + std::ldexp(entry, offset);
  }
  bool covers(double x) const { return x >= start && x < end; }

  double at(double x) const {
    if (x <= input_of(0)) return entries.front() + (x - input_of(0)) * slope_below;
    if (x >= end) return entries.back() + (x - end) * slope_above;
    const int entry =
        is_exponential ? std::ilogb(x) - offset : static_cast<int>(std::ldexp(x - start, -offset));
    return std::lerp(entries[entry], entries[entry + 1],
                     (x - input_of(entry)) / (input_of(entry + 1) - input_of(entry)));
  }
};

template <std::size_t Entries>
void store(const TableDraft& draft, bool is_integer, LutTable<Entries>& table) {
  const Format format{is_integer ? Precision::Int16 : Precision::Fp16};
  const auto input = [&](double x) -> Field {
    constexpr double kLargestInteger = 0x1p37 - 1;
    return is_integer ? static_cast<Field>(std::min(x, kLargestInteger))
                      : std::bit_cast<std::uint32_t>(static_cast<float>(x));
  };
  for (std::size_t i = 0; i < Entries; ++i) table.entries[i] = stored_bits(draft.entries[i], format);
  table.offset = draft.offset;
  table.start = input(draft.start);
  table.end = input(draft.end);
  table.underflow.scale = stored_bits(draft.slope_below, format);
  table.overflow.scale = stored_bits(draft.slope_above, format);
}

/// Zero, and the magnitudes of a float of 11 bits that is subnormal below 2^lowest_octave. Of integers, which
/// have far more octaves, it takes 256 in each: still two in the finest segment of any table.
void for_each_magnitude(int lowest_octave, double end, bool is_integer, const auto& visit) {
  for (double x = 0; x < end;) {
    visit(x);
    const int octave = std::max(std::ilogb(x), lowest_octave);
    x += std::ldexp(1, is_integer ? std::max(octave - 8, 0) : octave - 10);
  }
}

double as_half(double x) { return half_to_float(stored_bits(x, {})); }

class LutFitter {
 public:
  explicit LutFitter(const Curve& curve) : curve_(curve) {
    // An irrational step keeps the probes off the tables' entries, where every table is right.
    for (double octave = curve.lowest_octave; octave < curve.highest_octave;
         octave += std::numbers::pi / 80) {
      const double x = curve.is_integer ? std::round(std::exp2(octave)) : std::exp2(octave);
      probes_.push_back(probe_at(x));
      if (curve.is_for_sdp) probes_.push_back(probe_at(-x));
    }
  }

  FittedLut fit() const {
    // A table of integers cannot step by less than 1.
    const int first = curve_.is_integer ? 8 : curve_.lowest_octave + 4;
    std::vector<TableDraft> fine, coarse;
    for (int octave = first; octave <= std::max(first, curve_.highest_octave); ++octave) {
      fine.push_back(linear(octave, kFineSegments));
      coarse.push_back(linear(octave, kCoarseSegments));
    }
    if (!curve_.is_for_sdp)
      coarse.push_back(filled({.is_exponential = true, .offset = curve_.lowest_octave}, kCoarseSegments));

    FittedLut best{.error = kHopeless, .worst_input = probes_[0].x};
    const TableDraft *best_fine = &fine.back(), *best_coarse = &coarse.back();
    for (const TableDraft& inner : fine) {
      for (const TableDraft& outer : coarse) {
        if (outer.end < inner.end) continue;
        double worst = 0, where = 0;
        for (std::size_t i = 0; i < probes_.size() && worst < best.error; ++i) {
          const double error = (inner.covers(probes_[i].x) ? inner : outer).errors[i];
          if (error > worst) {
            worst = error;
            where = probes_[i].x;
          }
        }
        if (worst >= best.error) continue;
        best.error = worst;
        best.worst_input = where;
        best_fine = &inner;
        best_coarse = &outer;
      }
    }
    store(*best_fine, curve_.is_integer, best.lut.lo);
    store(*best_coarse, curve_.is_integer, best.lut.le);
    best.lut.le_is_linear = !best_coarse->is_exponential;
    best.lut.hybrid_priority = LutChoice::Lo;
    if (!curve_.is_for_sdp) best.lut.underflow_priority = LutChoice::Lo;
    check_densely(best);
    return best;
  }

 private:
  void check_densely(FittedLut& fitted) const {
    const auto check = [&](double x) {
      const double error = error_at(probe_at(x), simulated(fitted.lut, x));
      if (error <= fitted.error) return;
      fitted.error = error;
      fitted.worst_input = x;
    };
    for_each_magnitude(curve_.lowest_octave, std::exp2(curve_.highest_octave), curve_.is_integer,
                       [&](double x) {
                         check(x);
                         if (curve_.is_for_sdp) check(-x);
                       });
  }

  double simulated(const Lut& lut, double x) const {
    if (!curve_.is_integer) return sim::look_up_for_sdp(lut, static_cast<float>(x));
    const auto whole = static_cast<std::int64_t>(x);
    return static_cast<double>(curve_.is_for_sdp ? sim::look_up_for_sdp(lut, whole)
                                                 : sim::look_up_for_cdp(lut, whole));
  }

  Probe probe_at(double x) const {
    const double exact = std::clamp(value_at(x), curve_.least, curve_.most);
    return {x, exact, curve_.unit(x, exact)};
  }

  double error_at(const Probe& probe, double got) const {
    const double error = std::fabs(std::clamp(got, curve_.least, curve_.most) - probe.exact) / probe.unit;
    return std::isnan(error) ? kHopeless : error;
  }

  double value_at(double x) const {
    const double most = curve_.is_integer ? 32767 : kLargestHalf;
    return std::clamp(curve_.function(x), -most, most);
  }

  /// From 0, or from -2^octave, to 2^octave.
  TableDraft linear(int octave, int segments) const {
    const bool both_sides = curve_.is_for_sdp;
    return filled({.offset = octave + (both_sides ? 1 : 0) - std::ilogb(segments),
                   .start = both_sides ? -std::ldexp(1, octave) : 0},
                  segments);
  }

  TableDraft filled(TableDraft table, int segments) const {
    table.end = table.input_of(segments);
    for (int entry = 0; entry <= segments; ++entry) table.entries.push_back(value_at(table.input_of(entry)));
    if (!curve_.is_integer) {
      // The lines aim at the function's far ends, since an error in a slope grows all the way there.
      constexpr double kFar = 2 * kLargestHalf;
      table.slope_below = (table.entries.front() - curve_.function(-kFar)) / (kFar - table.end);
      table.slope_above = (curve_.function(kFar) - table.entries.back()) / (kFar - table.end);
      for (double* slope : {&table.slope_below, &table.slope_above}) *slope = as_half(*slope);
    }
    for (const Probe& probe : probes_) table.errors.push_back(error_at(probe, table.at(probe.x)));
    return table;
  }

  const Curve& curve_;
  std::vector<Probe> probes_;
};

}  // namespace

FittedLut fit_lut(const Curve& curve) { return LutFitter(curve).fit(); }

ChainedLuts chain_luts(const Function& function, double largest_sum) {
  // A level rises by 1 with each doubling of sum + 2^kFirstOctave, and in a straight line in between. SDP's
  // two tables lie end to end, with eight entries for each level.
  constexpr int kFirstOctave = -3, kFirstLevel = -16, kLevelStep = -3;
  const double shift = std::exp2(kFirstOctave);
  const auto sum_at = [&](double level) {
    const double whole = std::floor(level);
    return std::ldexp(1 + level - whole, static_cast<int>(whole) - kFirstLevel + kFirstOctave) - shift;
  };
  const auto tabulate = [](TableDraft table, int segments, const auto& entry_at, auto& stored) {
    table.end = table.input_of(segments);
    for (int entry = 0; entry <= segments; ++entry) table.entries.push_back(entry_at(entry));
    store(table, false, stored);
  };
  ChainedLuts luts;
  tabulate(
      {.is_exponential = true, .offset = kFirstOctave, .start = -shift}, kCoarseSegments,
      [](int entry) { return kFirstLevel + entry; }, luts.for_cdp.le);
  // No sum is negative, so none falls in this one.
  tabulate(
      {.start = -2 * kFineSegments}, kFineSegments, [](int) { return 0; }, luts.for_cdp.lo);
  luts.for_cdp.le_is_linear = false;

  const double strongest = std::max(std::fabs(function(0)), std::fabs(function(largest_sum)));
  luts.gain = std::exp2(std::clamp(14 - std::ceil(std::log2(strongest)), -14.0, 14.0));
  const auto tabulate_from = [&](double start, int segments, auto& stored) {
    tabulate(
        {.offset = kLevelStep, .start = start}, segments,
        [&](int entry) { return luts.gain * function(sum_at(start + std::ldexp(entry, kLevelStep))); },
        stored);
  };
  tabulate_from(kFirstLevel, kFineSegments, luts.for_sdp.lo);
  tabulate_from(kFirstLevel + std::ldexp(kFineSegments, kLevelStep), kCoarseSegments, luts.for_sdp.le);
  luts.for_sdp.le_is_linear = true;
  luts.for_sdp.hybrid_priority = luts.for_sdp.underflow_priority = LutChoice::Lo;

  for_each_magnitude(-14, largest_sum, false, [&](double sum) {
    const double level = as_half(sim::look_up_for_cdp(luts.for_cdp, static_cast<float>(sum)));
    const double got = as_half(sim::look_up_for_sdp(luts.for_sdp, static_cast<float>(level)));
    const double error = std::fabs(got / luts.gain / function(sum) - 1);
    if (error <= luts.error) return;
    luts.error = std::isnan(error) ? kHopeless : error;
    luts.worst_input = sum;
  });
  return luts;
}

Lut code_table(const Function& function, const Format& from, const Format& to) {
  Lut lut{.hybrid_priority = LutChoice::Lo,
          .underflow_priority = LutChoice::Lo,
          .overflow_priority = LutChoice::Lo,
          .le_is_linear = true};
  lut.lo.start = lut.le.start = -128;
  lut.lo.end = lut.le.end = 128;
  lut.le.offset = 2;
  for (int entry = 0; entry <= kFineSegments; ++entry) {
    const float real = static_cast<float>(entry - 128 - from.zero_point) * from.scale;
    lut.lo.entries[entry] = lut.le.entries[entry / 4] = stored_bits(function(real), to);
  }
  return lut;
}

}  // namespace pumice::nvdla
