#include "targets/nvdla/compiler/lookup.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "plan/wide_values.h"
#include "targets/nvdla/compiler/assembler.h"

namespace pumice::nvdla {
namespace {

constexpr int kFineSegments = 256, kCoarseSegments = 64;
constexpr double kHopeless = std::numeric_limits<double>::infinity();

struct Probe {
  double x = 0, exact = 0;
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

class LutFitter {
 public:
  explicit LutFitter(const Curve& curve) : curve_(curve) {
    // An irrational step keeps the probes off the tables' entries, where every table is right.
    for (double octave = curve.lowest_octave; octave < curve.highest_octave;
         octave += std::numbers::pi / 80) {
      const double x = curve.is_integer ? std::round(std::exp2(octave)) : std::exp2(octave);
      probes_.push_back({x, value_at(x)});
      if (curve.has_negative_inputs) probes_.push_back({-x, value_at(-x)});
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
    // Beyond the probes, only an exponential table follows a curve that goes on falling.
    if (!curve_.has_negative_inputs) {
      if (!curve_.is_integer) coarse.clear();
      coarse.push_back(
          filled({.is_exponential = true, .offset = std::max(curve_.lowest_octave, -60)}, kCoarseSegments));
    }

    FittedLut best{.error = kHopeless, .worst_input = probes_[0].x};
    const TableDraft *best_fine = &fine.back(), *best_coarse = &coarse.back();
    for (const TableDraft& inner : fine) {
      for (const TableDraft& outer : coarse) {
        if (outer.end < inner.end) continue;
        double worst = 0, where = 0;
        for (std::size_t i = 0; i < probes_.size() && worst < best.error; ++i) {
          const double error = (inner.covers(probes_[i].x) ? inner : outer).errors[i];
          if (error > worst) worst = error, where = probes_[i].x;
        }
        if (worst >= best.error) continue;
        best.error = worst;
        best.worst_input = where;
        best_fine = &inner;
        best_coarse = &outer;
      }
    }
    store(*best_fine, best.lut.lo);
    store(*best_coarse, best.lut.le);
    best.lut.le_is_linear = !best_coarse->is_exponential;
    best.lut.hybrid_priority = LutChoice::Lo;
    if (!curve_.has_negative_inputs) best.lut.underflow_priority = LutChoice::Lo;
    return best;
  }

 private:
  Format entry_format() const { return {curve_.is_integer ? Precision::Int16 : Precision::Fp16}; }

  double value_at(double x) const {
    const double most = curve_.is_integer ? 32767 : kLargestHalf;
    return std::clamp(curve_.function(x), -most, most);
  }

  /// From 0, or from -2^octave, to 2^octave.
  TableDraft linear(int octave, int segments) const {
    const bool both_sides = curve_.has_negative_inputs;
    return filled({.offset = octave + (both_sides ? 1 : 0) - std::ilogb(segments),
                   .start = both_sides ? -std::ldexp(1, octave) : 0},
                  segments);
  }

  TableDraft filled(TableDraft table, int segments) const {
    table.end = table.input_of(segments);
    for (int entry = 0; entry <= segments; ++entry) table.entries.push_back(value_at(table.input_of(entry)));
    if (!curve_.is_integer && curve_.has_negative_inputs) {
      table.slope_below = (table.entries.front() - curve_.function(2 * table.start)) / table.end;
      table.slope_above = (curve_.function(2 * table.end) - table.entries.back()) / table.end;
      for (double* slope : {&table.slope_below, &table.slope_above})
        *slope = half_to_float(stored_bits(*slope, {}));
    }
    for (const Probe& probe : probes_) {
      const double got = std::clamp<double>(table.at(probe.x), -kLargestHalf, kLargestHalf);
      const double error = curve_.error(probe.x, probe.exact, got);
      table.errors.push_back(std::isnan(error) ? kHopeless : error);
    }
    return table;
  }

  template <std::size_t Entries>
  void store(const TableDraft& draft, LutTable<Entries>& table) const {
    const auto input = [&](double x) -> Field {
      constexpr double kLargestInteger = 0x1p37 - 1;
      return curve_.is_integer ? static_cast<Field>(std::min(x, kLargestInteger))
                               : std::bit_cast<std::uint32_t>(static_cast<float>(x));
    };
    for (std::size_t i = 0; i < Entries; ++i)
      table.entries[i] = stored_bits(draft.entries[i], entry_format());
    table.offset = draft.offset;
    table.start = input(draft.start);
    table.end = input(draft.end);
    table.underflow.scale = stored_bits(draft.slope_below, entry_format());
    table.overflow.scale = stored_bits(draft.slope_above, entry_format());
  }

  const Curve& curve_;
  std::vector<Probe> probes_;
};

}  // namespace

FittedLut fit_lut(const Curve& curve) { return LutFitter(curve).fit(); }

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
