// Fits a function to the two tables of SDP or CDP: a fine one where it bends, and a coarse one around that.
#pragma once

#include "passes/precision/wide_values.h"
#include "targets/nvdla/compiler/steps.h"

namespace pumice::nvdla {

struct Curve {
  /// From what the engine holds, to what an entry holds.
  Function function;
  /// The difference from `exact` at `x` that counts as an error of 1.
  std::function<double(double x, double exact)> unit;
  /// What follows the table saturates at these.
  double least = -kLargestHalf, most = kLargestHalf;
  /// The magnitudes of the inputs that matter lie between these powers of two.
  int lowest_octave = 0, highest_octave = 0;
  /// SDP takes any number. Otherwise the table is for CDP, and its inputs are sums of squares of integers.
  bool is_for_sdp = true;
  /// Otherwise inputs and entries are floats, and the ends of the tables go on in straight lines.
  bool is_integer = true;
};

struct FittedLut {
  Lut lut;
  /// The largest that was found, and where.
  double error = 0, worst_input = 0;
};

/// The error is that of the simulator's arithmetic on the finished table, at every FP16 value or within
/// every segment of a table of integers, so that no jump or pole can hide.
FittedLut fit_lut(const Curve& curve);

/// Gives, exactly, the code in `to` of `function` of each code in `from`.
Lut code_table(const Function& function, const Format& from, const Format& to);

/// A function of a sum of squares of FP16 values. CDP's own tables have one entry for each doubling of so
/// wide a range, so CDP only gives the sum's rough logarithm, from which SDP looks the function up.
struct ChainedLuts {
  Lut for_cdp, for_sdp;
  /// They give the function times this, which keeps it within FP16's range.
  double gain = 1;
  /// The largest relative error, and the sum at which it is.
  double error = 0, worst_input = 0;
};

ChainedLuts chain_luts(const Function& function, double largest_sum);

}  // namespace pumice::nvdla
