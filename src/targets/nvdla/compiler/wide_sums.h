// nv_large and nv_small store nothing wider than INT8. Sums that need more are computed twice, for two
// digits: first rounded to steps so coarse that nothing can saturate, and then what that left over.
#pragma once

#include "targets/nvdla/compiler/filter.h"

namespace pumice::nvdla {

/// The steps of the low digit in one of the high one.
constexpr float kDigitBase = 127;

/// real = low - high.
struct Digits {
  View high, low;
};

/// The high digit's scale: no input can take the result beyond 127 of it.
float high_digit_scale(const Filter& filter, const Format& input, const Steps& steps);

void convolve_to_digits(Assembler& assembler, const View& input, const Filter& filter, const Steps& steps,
                        const Digits& digits);

/// As convolve(), for kernels that fit the buffer only `channels` at a time. The parts' sums are stored, as
/// digits or in FP16, and one more convolution adds them up.
void convolve_in_parts(Assembler& assembler, const View& input, const Filter& filter, Field channels,
                       const Steps& steps, const View& output);

/// With only these of each kernel's channels, and no bias.
Filter part_of(const Filter& filter, Interval channels);

}  // namespace pumice::nvdla
