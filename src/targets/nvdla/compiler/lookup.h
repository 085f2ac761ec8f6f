// Fits a function to the two tables of SDP or CDP: a fine one where it bends, and a coarse one around that.
#pragma once

#include "targets/nvdla/compiler/steps.h"

namespace pumice::nvdla {

struct Curve {
  /// From what the engine holds, to what an entry holds.
  Function function;
  /// What it costs to give `got` for `exact` at `x`.
  std::function<double(double x, double exact, double got)> error;
  /// The magnitudes of the inputs that matter lie between these powers of two.
  int lowest_octave = 0, highest_octave = 0;
  bool has_negative_inputs = true;
  /// Otherwise inputs and entries are floats, and the ends of the tables go on in straight lines.
  bool is_integer = true;
};

struct FittedLut {
  Lut lut;
  /// The largest that was found, and where.
  double error = 0, worst_input = 0;
};

FittedLut fit_lut(const Curve& curve);

/// Gives, exactly, the code in `to` of `function` of each code in `from`.
Lut code_table(const Function& function, const Format& from, const Format& to);

}  // namespace pumice::nvdla
