// Constant factors and addends cost no unit of SDP until a step that is not linear needs them done: till then
// they only change what the value that SDP holds stands for.
#include "targets/nvdla/compiler/plan_sdp.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "passes/precision/wide_values.h"
#include "targets/nvdla/compiler/lookup.h"
#include "targets/nvdla/compiler/rules.h"
#include "targets/nvdla/compiler/sdp_stages.h"

namespace pumice::nvdla {
namespace {

/// The largest power of two that a 16-bit operand holds.
constexpr int kOperandBits = 14;

bool is_limit(const Step& step) { return step.kind == Step::Kind::Max || step.kind == Step::Kind::Min; }

/// Storing the result saturates it anyway.
void drop_final_limits(Steps& steps, const Format& format) {
  const auto is_idle = [&](const Step& step) {
    const double beyond = step.kind == Step::Kind::Max ? -HUGE_VAL : HUGE_VAL;
    return stored_bits(step.values[0], format) == stored_bits(beyond, format);
  };
  auto first = steps.end();
  while (first != steps.begin() && is_limit(first[-1]) && first[-1].is_uniform()) --first;
  steps.erase(std::remove_if(first, steps.end(), is_idle), steps.end());
}

/// The step of the next tensor that is added, if what comes before it keeps the unit. Otherwise 0.
double next_addend_step(std::span<const Step> steps) {
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::Multiply || step.kind == Step::Kind::Lookup) break;
    if (step.tensor) return std::fabs(step.tensor->format.scale * step.values[0]);
  }
  return 0;
}

class SdpPlanner {
 public:
  SdpPlanner(Assembler& assembler, Incoming incoming, Extent extent, Format format)
      : assembler_(assembler),
        held_(std::move(incoming)),
        extent_(extent),
        format_(format),
        stages_(assembler.hardware(), format.precision, extent),
        is_coarse_(format.is_integer() && !held_.is_sums) {}

  SdpProgram plan(Steps steps) && {
    drop_final_limits(steps, format_);
    for (auto step = steps.begin(); step != steps.end(); ++step) {
      if (step->kind == Step::Kind::Lookup) return std::move(*this).finish_with_lookup({step, steps.end()});
      if (!is_limit(*step) && !std::all_of(step->values.begin(), step->values.end(), is_finite))
        refuse(kElementwiseRule, "one of its constants is not finite");
      if (step->is_per_point) store_as_tensor(*step);
      addend_step_ = step->tensor ? 0 : next_addend_step({step, steps.end()});
      if (step->tensor) {
        apply_tensor(step->kind, *step->tensor, step->values[0]);
      } else {
        apply_constants(step->kind, step->values);
      }
    }
    addend_step_ = 0;
    return std::move(*this).finish();
  }

 private:
  static bool is_finite(double number) { return std::isfinite(number); }
  bool is_integer() const { return format_.is_integer(); }
  double whole_bias(std::size_t channel) const {
    return held_.bias[channel] + held_.offset[channel] * held_.unit[channel];
  }
  /// The sums of integers always take a stage, so that what fits does not depend on the weights.
  bool is_raw_sums() const { return held_.is_sums && is_integer(); }
  bool has_one_meaning() const {
    return !is_raw_sums() && is_uniform(held_.unit) && is_uniform(held_.bias) && is_uniform(held_.offset) &&
           held_.unit[0] != 0;
  }
  /// What SDP holds is the real value times a positive number.
  bool is_proportional() const { return has_one_meaning() && held_.unit[0] > 0 && whole_bias(0) == 0; }

  /// As fine as 32 bits hold, and one multiplication reaches. A tensor can only be shifted before it is
  /// added, so it saves a stage to take a unit that suits the next one.
  double working_unit() const {
    if (!is_integer()) return 1;
    const double finest = std::max(std::ldexp(std::max(held_.bound, format_.magnitude()), -29),
                                   std::ldexp(largest_magnitude(held_.unit), -kOperandBits));
    if (addend_step_ < finest) return finest;
    return std::ldexp(addend_step_, -std::min(std::ilogb(addend_step_ / finest), kOperandBits));
  }

  void set_meaning(double unit, double bias) {
    std::fill(held_.offset.begin(), held_.offset.end(), 0);
    std::fill(held_.unit.begin(), held_.unit.end(), unit);
    std::fill(held_.bias.begin(), held_.bias.end(), bias);
    held_.is_sums = false;
  }

  void rescale(double unit) {
    std::vector<double> factors;
    for (std::size_t channel = 0; channel < held_.unit.size(); ++channel) {
      factors.push_back(held_.unit[channel] / unit);
      held_.bias[channel] = whole_bias(channel);
      held_.offset[channel] = 0;
      held_.unit[channel] = unit;
    }
    if (is_uniform(factors) && factors[0] == 1) return;
    stages_.multiply(factors);
    is_coarse_ = false;
  }

  /// Makes real = held * unit + rest.
  void settle(double unit, double rest = 0) {
    std::vector<double> addends;
    const auto is_whole = [&](double bias) { return bias == rest; };
    if (is_raw_sums() || (is_coarse_ && std::all_of(held_.bias.begin(), held_.bias.end(), is_whole))) {
      // One stage does both, since it adds first.
      std::vector<double> factors;
      for (const double own : held_.unit) factors.push_back((own == 0 ? 0x1p-100 : own) / unit);
      const FixedPoint fixed = fixed_point(factors);
      for (std::size_t channel = 0; channel < factors.size(); ++channel)
        addends.push_back(held_.offset[channel] +
                          (held_.bias[channel] - rest) /
                              std::ldexp(fixed.integers[channel] * unit, -fixed.shift));
      if (is_raw_sums() || largest_magnitude(addends) > 0) stages_.alu(AluOp::Sum, addends);
      stages_.multiply(factors);
      if (is_raw_sums()) add_lost_fractions(addends, factors, unit);
      is_coarse_ = false;
    } else {
      rescale(unit);
      for (const double bias : held_.bias) addends.push_back((bias - rest) / unit);
      if (largest_magnitude(addends) > 0) stages_.alu(AluOp::Sum, addends);
    }
    set_meaning(unit, rest);
  }

  /// Only whole steps can be added to the sums. Where the result has finer steps than they have, the rest of
  /// each bias is added after the multiplication.
  void add_lost_fractions(const std::vector<double>& addends, const std::vector<double>& factors,
                          double unit) {
    std::vector<double> lost;
    for (std::size_t channel = 0; channel < addends.size(); ++channel)
      lost.push_back((addends[channel] - std::round(addends[channel])) * factors[channel]);
    if (largest_magnitude(lost) * std::fabs(unit) <= format_.scale / 2) return;
    if (std::fabs(unit) > format_.scale)
      refuse(kElementwiseRule,
             fmt::format("its result has steps of {:.4g}, and SDP cannot add its bias in steps below {:.4g}",
                         format_.scale, std::fabs(unit)),
             "check the scales of its tensors");
    stages_.alu(AluOp::Sum, lost);
  }

  void apply_constants(Step::Kind kind, const std::vector<double>& values) {
    const double largest = largest_magnitude(values);
    if (kind == Step::Kind::Add || kind == Step::Kind::Multiply) {
      for (std::size_t channel = 0; channel < held_.unit.size(); ++channel) {
        const double value = values[channel % values.size()];
        held_.bias[channel] =
            kind == Step::Kind::Add ? held_.bias[channel] + value : held_.bias[channel] * value;
        if (kind == Step::Kind::Multiply) held_.unit[channel] *= value;
      }
      held_.bound = kind == Step::Kind::Add ? held_.bound + largest : held_.bound * largest;
    } else if (kind == Step::Kind::Leaky) {
      held_.bound *= std::max(largest, 1.0);
      if (!is_proportional() || is_coarse_) settle(working_unit());
      stages_.multiply(values, Activation::Prelu);
    } else {
      limit(kind == Step::Kind::Max, values);
    }
  }

  void limit(bool is_max, const std::vector<double>& limits) {
    const bool is_relu = is_max && largest_magnitude(limits) == 0;
    for (const double value : limits) held_.bound = std::max(held_.bound, is_max ? value : -value);
    if (!is_finite(held_.bound)) refuse(kElementwiseRule, "one of its constants is not finite");
    if (!(is_relu && is_proportional()) && (!has_one_meaning() || is_coarse_ || !is_integer()))
      settle(working_unit());
    if (is_relu && is_proportional()) return stages_.relu();
    std::vector<double> operands;
    for (const double value : limits) operands.push_back((value - whole_bias(0)) / held_.unit[0]);
    stages_.alu(is_max == (held_.unit[0] > 0) ? AluOp::Max : AluOp::Min, operands);
  }

  void store_as_tensor(Step& step) {
    Format format;
    const double largest = largest_magnitude(step.values);
    if (!(largest <= (is_integer() ? 1e30 : kLargestHalf)))
      refuse(kElementwiseRule, fmt::format("one of its constants is {:.4g}, which SDP cannot hold", largest));
    if (is_integer()) format = {Precision::Int16, static_cast<float>(largest > 0 ? largest / 32767 : 1)};
    step.tensor = assembler_.constant(step.values, extent_, format, format_.precision);
    step.values = {1};
  }

  void apply_tensor(Step::Kind kind, const View& tensor, double factor) {
    const double step = tensor.format.scale * factor, bound = tensor.format.magnitude() * std::fabs(factor);
    if (kind != Step::Kind::Add && tensor.format.zero_point != 0 && !assembler_.hardware().has_y_stage)
      refuse(kElementwiseRule,
             fmt::format("its second tensor has the zero point {}, which the two stages of {}'s SDP can take "
                         "off only in a sum",
                         tensor.format.zero_point, assembler_.hardware().name),
             "quantize the activations symmetrically");
    if (kind == Step::Kind::Multiply) {
      if (!is_proportional()) settle(working_unit());
      held_.bound *= bound;
      const double product = held_.unit[0] * step;
      set_meaning(product, 0);
      const int truncate =
          is_integer() ? std::clamp(std::ilogb(working_unit() / std::fabs(product)), 0, 31) : 0;
      stages_.multiply(tensor, truncate);
      set_meaning(std::ldexp(product, truncate), 0);
      is_coarse_ = false;
      return;
    }

    held_.bound += bound;
    const int spare_bits = is_integer() ? std::ilogb(std::fabs(step) / working_unit()) : 0;
    // The bound is the worst case, far above any real sum, so a few bits of it may be given up.
    constexpr int kGivenUp = 8;
    if (spare_bits < -kGivenUp)
      refuse(
          kElementwiseRule,
          fmt::format("one input has steps of {:.4g}, too fine for SDP's 32 bits beside values up to {:.4g}",
                      std::fabs(step), held_.bound),
          "check the scales of its tensors");
    int shift = std::clamp(spare_bits, 0, kOperandBits);
    for (int own = 0; is_integer() && !is_coarse_ && has_one_meaning() && own <= kOperandBits; ++own)
      if (std::ldexp(step, -own) == held_.unit[0]) shift = own;
    const double unit = std::ldexp(step, -shift), zero = -tensor.format.zero_point * step;
    if (kind != Step::Kind::Add) {
      settle(unit, zero);
      return stages_.alu((kind == Step::Kind::Max) == (unit > 0) ? AluOp::Max : AluOp::Min, tensor, shift);
    }
    if (has_one_meaning() && is_integer()) {
      rescale(unit);
    } else {
      settle(unit, -zero);
    }
    stages_.alu(AluOp::Sum, tensor, shift);
    set_meaning(unit, held_.bias[0] + zero);
    is_coarse_ = false;
  }

  SdpProgram finish() && {
    if (!is_integer()) {
      settle(1);
      return std::move(stages_).finish({});
    }
    const auto offset = [&] {
      return -(whole_bias(0) + double{format_.scale} * format_.zero_point) / held_.unit[0];
    };
    if (!has_one_meaning()) settle(working_unit());
    const double miss = std::fabs((offset() - std::round(offset())) * held_.unit[0]);
    if (miss > format_.scale / 256 || std::fabs(offset()) > 0x1p30) rescale(working_unit());
    const FixedPoint fixed = fixed_point(std::array{held_.unit[0] / format_.scale});
    return std::move(stages_).finish(
        {static_cast<Field>(fixed.integers[0]), fixed.shift, true, std::llround(offset())});
  }

  /// The table is SDP's last unit, so it takes in all the steps that are left.
  SdpProgram finish_with_lookup(const Steps& rest) && {
    addend_step_ = 0;
    for (const Step& step : rest) {
      if (!step.is_uniform())
        refuse(kElementwiseRule,
               "a step with a tensor or with channels of its own follows SDP's last unit, the table");
      if (step.jumps)
        refuse(kLookupRule,
               "it rounds or tests for equality, and a table that interpolates cannot follow the jumps");
    }
    const double unit = is_integer() ? std::exp2(std::ceil(std::log2(working_unit()))) : 1;
    settle(unit);
    stages_.lookup(0);

    // Entries of 16 bits hold INT8 codes with this many more.
    constexpr int kFraction = 6;
    const FittedLut fitted =
        is_integer() ? fit_codes(composed(rest), unit, 1 << kFraction) : fit_halves_once(rest);
    const std::string error = is_integer() ? fmt::format("{:.2g} of a step", fitted.error)
                                           : fmt::format("{:.2g}%", 100 * fitted.error);
    if (std::isinf(fitted.error))
      refuse(kLookupRule, "its function is not finite for every input, as a table must be");
    if (fitted.error > (is_integer() ? 0.5 : 0.01))
      refuse(kLookupRule, fmt::format("the best table for its function is off by {} near {:.4g}", error,
                                      fitted.worst_input * unit));
    assembler_.note(
        kLookupRule.applied(fmt::format("SDP interpolates its function in a table, within {}", error)));
    SdpProgram program =
        std::move(stages_).finish({.truncate = is_integer() ? kFraction : 0, .enable = true});
    program.sdp.lut_index = assembler_.add_lut(fitted.lut);
    return program;
  }

  FittedLut fit_codes(const Function& function, double unit, double one) const {
    return fit_lut(
        {.function =
             [&](double x) { return (function(x * unit) / format_.scale + format_.zero_point) * one; },
         .unit = [&](double, double) { return one; },
         .least = -128 * one,
         .most = 127 * one,
         .highest_octave = std::clamp(std::ilogb(held_.bound / unit) + 1, 8, 30)});
  }

  /// Errors are relative, except where the function is small beside what it gives for other inputs of the
  /// same size, as in a SiLU's tail.
  static FittedLut fit_halves(const Function& function) {
    const auto size_at = [&](double x) { return std::max(std::fabs(function(x)), std::fabs(function(-x))); };
    // The least of three, so that a pole cannot make every error look small.
    const double typical = std::min({size_at(0.5), size_at(1), size_at(2)});
    const auto unit = [&](double x, double exact) {
      // FP16 itself loses digits not far below this.
      constexpr double kTiny = 0x1p-12;
      if (std::fabs(x) < 0.5 && std::fabs(exact) < typical)
        return std::max(std::min(size_at(x), typical), kTiny);
      return std::max({std::fabs(exact), typical, kTiny});
    };
    return fit_lut({.function = function,
                    .unit = unit,
                    .lowest_octave = -14,
                    .highest_octave = 16,
                    .is_integer = false});
  }

  /// Checking a table at every FP16 value takes milliseconds, and a model has the same few functions in most
  /// of its layers, each of which is planned several times.
  static FittedLut fit_halves_once(const Steps& steps) {
    constexpr std::size_t kMostRemembered = 8;
    thread_local std::deque<std::pair<Steps, FittedLut>> remembered;
    const auto is_same = [](const Step& a, const Step& b) {
      return a.kind == b.kind && a.values == b.values && a.formula == b.formula;
    };
    for (const auto& [known, fitted] : remembered)
      if (std::equal(known.begin(), known.end(), steps.begin(), steps.end(), is_same)) return fitted;
    if (remembered.size() == kMostRemembered) remembered.pop_front();
    return remembered.emplace_back(steps, fit_halves(composed(steps))).second;
  }

  Assembler& assembler_;
  Incoming held_;
  Extent extent_;
  Format format_;
  SdpStages stages_;
  /// It holds a tensor's codes as they are, to which no fraction of a step can be added.
  bool is_coarse_;
  double addend_step_ = 0;
};

}  // namespace

Incoming incoming_from(const View& source) {
  const auto each = [&](double number) { return std::vector<double>(source.extent.channels, number); };
  return {each(-source.format.zero_point), each(source.format.scale), each(0), source.format.magnitude()};
}

SdpProgram plan_sdp(Assembler& assembler, Incoming incoming, Steps steps, Extent extent, Format format) {
  return SdpPlanner(assembler, std::move(incoming), extent, format).plan(std::move(steps));
}

}  // namespace pumice::nvdla
