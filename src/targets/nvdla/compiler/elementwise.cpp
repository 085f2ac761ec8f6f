#include "targets/nvdla/compiler/elementwise.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "targets/nvdla/compiler/lookup.h"
#include "targets/nvdla/compiler/plan_sdp.h"
#include "targets/nvdla/compiler/rules.h"
#include "targets/nvdla/compiler/sdp_stages.h"

namespace pumice::nvdla {
namespace {

Cdp cdp_between(Assembler& assembler, const View& input, const Lut& lut, const View& output) {
  return {.src = input.cube(),
          .dst = output.cube(),
          .in_precision = input.format.precision,
          .out_precision = input.format.precision,
          .lut_index = assembler.add_lut(lut),
          .in_cvt = {.enable = true},
          .out_cvt = {.enable = true}};
}

void look_up_codes(Assembler& assembler, const View& input, const Function& function, const View& output) {
  const Lut lut = code_table(function, input.format, output.format);
  const Hardware& hardware = assembler.hardware();
  const bool uses_cdp = hardware.cdp_rate > hardware.y_rate;
  assembler.note(kLookupRule.applied(
      fmt::format("{} looks each of the 256 codes up in a table, which is exact", uses_cdp ? "CDP" : "SDP")));
  if (uses_cdp) {
    Cdp cdp = cdp_between(assembler, input, lut, output);
    cdp.bypass_sqsum = cdp.bypass_out_mul = true;
    return assembler.add(cdp);
  }
  SdpStages stages(hardware, Precision::Int8, input.extent);
  stages.lookup(assembler.add_lut(lut));
  add_sdp_pass(assembler, std::move(stages).finish({.enable = true}), input, output);
}

void normalise_halves(Assembler& assembler, const View& input, Field size, const Function& factor,
                      const View& output) {
  const ChainedLuts luts = chain_luts(factor, static_cast<double>(size) * kLargestHalf * kLargestHalf);
  if (luts.error > 0.01)
    refuse(kLookupRule,
           fmt::format("the best table for its factor is off by {:.2g}% where the squares sum to {:.4g}",
                       100 * luts.error, luts.worst_input));
  assembler.note(kLookupRule.applied(fmt::format(
      "CDP sums its squares, and SDP interpolates its factor in a table, within {:.2g}%", 100 * luts.error)));
  const View levels = assembler.scratch(input.extent, {}), factors = assembler.scratch(input.extent, {});
  Cdp cdp = cdp_between(assembler, input, luts.for_cdp, levels);
  cdp.local_size = size;
  cdp.bypass_out_mul = true;
  assembler.add(cdp);
  SdpStages stages(assembler.hardware(), Precision::Fp16, input.extent);
  stages.lookup(assembler.add_lut(luts.for_sdp));
  add_sdp_pass(assembler, std::move(stages).finish({.enable = true}), levels, factors);
  apply_steps(assembler, input,
              {{.kind = Step::Kind::Multiply, .values = {1 / luts.gain}, .tensor = factors}}, output);
}

void normalise_codes(Assembler& assembler, const View& input, Field size, const Function& factor,
                     const View& output) {
  const double scale = input.format.scale, most = 128 + std::abs(input.format.zero_point);
  const double largest_sum = static_cast<double>(size) * most * most;
  const auto gain = [&](double sum) { return factor(sum * scale * scale) * scale / output.format.scale; };
  const double strongest = std::max(std::fabs(gain(0)), std::fabs(gain(largest_sum)));
  if (!(strongest > 0 && strongest <= 32767))
    refuse(kLookupRule,
           fmt::format("it multiplies codes by up to {:.4g}, which a table cannot hold", strongest));
  // The output's offset has 25 bits.
  const int fraction = std::min(std::ilogb(32767 / strongest), 16);
  const FittedLut fitted = fit_lut(
      {.function = [&](double sum) { return std::ldexp(gain(sum), fraction); },
       .unit = [&](double sum, double) { return std::exp2(fraction) / std::min(std::sqrt(sum), most); },
       .highest_octave = std::ilogb(largest_sum) + 1,
       .is_for_sdp = false});
  if (!(fitted.error <= 1))
    refuse(kLookupRule,
           fmt::format("the best table for its factor is off by {:.2g} steps of its output", fitted.error));
  assembler.note(kLookupRule.applied(
      fmt::format("CDP interpolates its factor in a table, within {:.2g} of a step", fitted.error)));
  Cdp cdp = cdp_between(assembler, input, fitted.lut, output);
  cdp.local_size = size;
  cdp.in_cvt.offset = input.format.zero_point;
  cdp.out_cvt.truncate = fraction;
  cdp.out_cvt.offset = -output.format.zero_point * (Field{1} << fraction);
  assembler.add(cdp);
}

}  // namespace

void apply_steps(Assembler& assembler, const View& input, const Steps& steps, const View& output) {
  const bool is_one_function =
      input.format.is_integer() &&
      std::all_of(steps.begin(), steps.end(), [](const Step& step) { return step.is_uniform(); });
  // One step is no faster by table. More might not fit SDP's stages, and a table takes any number.
  if (is_one_function && (steps.size() > 1 || (steps.size() == 1 && steps[0].kind == Step::Kind::Lookup)))
    return look_up_codes(assembler, input, composed(steps), output);
  add_sdp_pass(assembler, plan_sdp(assembler, incoming_from(input), steps, output.extent, output.format),
               input, output);
}

void normalise_across_channels(Assembler& assembler, const View& input, Field size, const Function& factor,
                               const View& output) {
  if (size < 3 || size > 9 || size % 2 == 0)
    refuse(kLimitRule, fmt::format("it normalises over {} channels, and CDP takes 3, 5, 7 or 9", size));
  (input.format.is_integer() ? normalise_codes : normalise_halves)(assembler, input, size, factor, output);
}

}  // namespace pumice::nvdla
