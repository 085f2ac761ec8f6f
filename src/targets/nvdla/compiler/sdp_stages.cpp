#include "targets/nvdla/compiler/sdp_stages.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "passes/precision/wide_values.h"
#include "targets/nvdla/compiler/rules.h"

namespace pumice::nvdla {
namespace {

constexpr std::size_t kStageY = 2;
constexpr double kLargestOperand = 32767, kLargestWord = 0x1p31 - 0x1p17;

bool fits_half(double number) {
  const double stored = half_to_float(stored_bits(number, {}));
  return std::fabs(stored - number) <= std::fabs(number) / 1024;
}

}  // namespace

bool is_uniform(std::span<const double> numbers) {
  return std::all_of(numbers.begin(), numbers.end(), [&](double number) { return number == numbers[0]; });
}

double largest_magnitude(std::span<const double> numbers) {
  double largest = 0;
  for (const double number : numbers) largest = std::max(largest, std::fabs(number));
  return largest;
}

FixedPoint fixed_point(std::span<const double> factors) {
  constexpr int kMostShift = 47;
  const double largest = largest_magnitude(factors);
  if (!(largest <= kLargestOperand))
    refuse(kElementwiseRule,
           fmt::format("its scales are {:.4g} times apart, and SDP's multipliers have 16 bits", largest),
           "check the scales of its tensors");
  FixedPoint fixed{.shift = largest == 0 ? 0 : std::min(std::ilogb(kLargestOperand / largest), kMostShift)};
  for (const double factor : factors) {
    const double magnitude = std::max(std::round(std::ldexp(std::fabs(factor), fixed.shift)), 1.0);
    fixed.integers.push_back(factor == 0 ? 0 : std::copysign(magnitude, factor));
  }
  return fixed;
}

SdpStages::SdpStages(const Hardware& hardware, Precision precision, Extent extent)
    : hardware_(hardware), is_integer_(precision != Precision::Fp16), extent_(extent) {
  program_.sdp.src_precision = program_.sdp.dst_precision = precision;
  for (std::size_t stage = 0; stage <= kStageY; ++stage)
    program_.stage(stage).precision = is_integer_ ? Precision::Int16 : Precision::Fp16;
}

std::size_t SdpStages::take(Unit unit, Stages allowed, bool is_tensor) {
  static constexpr std::array kUnits{Unit::Alu,  Unit::Multiplier, Unit::Relu, Unit::Alu,  Unit::Multiplier,
                                     Unit::Relu, Unit::Multiplier, Unit::Alu,  Unit::Table};
  const std::size_t end = hardware_.has_y_stage && allowed != Stages::OnlyX ? kUnits.size() : 3 * kStageY;
  if (allowed == Stages::OnlyY) next_unit_ = std::max(next_unit_, 3 * kStageY);
  const bool has_operand = unit == Unit::Alu || unit == Unit::Multiplier;
  for (; next_unit_ < end; ++next_unit_) {
    const std::size_t index = next_unit_ / 3;
    SdpStage& stage = program_.stage(index);
    const bool is_shared = stage.type != StageOp::None;
    if (kUnits[next_unit_] != unit || (unit == Unit::Relu && stage.act != Activation::None) ||
        (has_operand && is_shared && (is_tensor || program_.operands[index].tensor)))
      continue;
    stage.enable = true;
    if (has_operand)
      stage.type = is_shared ? StageOp::Both : unit == Unit::Alu ? StageOp::Alu : StageOp::Multiply;
    ++next_unit_;
    return index;
  }
  if (!hardware_.has_y_stage && unit == Unit::Table)
    refuse(kElementwiseRule, fmt::format("the SDP of {} has no look-up table", hardware_.name));
  refuse(kElementwiseRule, fmt::format("its elementwise steps take more than the {} stages of {}'s SDP",
                                       hardware_.has_y_stage ? 3 : 2, hardware_.name));
}

void SdpStages::set_tensor(std::size_t stage, const View& tensor) {
  program_.operands[stage].tensor = tensor;
  program_.stage(stage).precision = tensor.format.precision;
  program_.stage(stage).mode =
      tensor.extent.pixels() == extent_.pixels() ? OperandMode::PerPoint : OperandMode::PerChannel;
}

void SdpStages::set_constants(std::size_t index, Unit unit, std::span<const double> numbers) {
  SdpStage& stage = program_.stage(index);
  Field& per_layer = unit == Unit::Alu ? stage.alu_operand : stage.mul_operand;
  if (index == kStageY) {
    per_layer =
        is_integer_ ? std::llround(numbers[0]) : std::bit_cast<std::int32_t>(static_cast<float>(numbers[0]));
    return;
  }
  StageOperands& operands = program_.operands[index];
  std::vector<std::int16_t>& per_channel = unit == Unit::Alu ? operands.alu : operands.multiplier;
  for (Field channel = 0; channel < extent_.channels; ++channel)
    per_channel.push_back(stored_bits(numbers[channel % numbers.size()], {stage.precision}));
  if (!is_uniform(numbers)) stage.mode = OperandMode::PerChannel;
  per_layer = is_integer_ ? Field{per_channel[0]} : Field{static_cast<std::uint16_t>(per_channel[0])};
}

void SdpStages::alu(AluOp op, std::span<const double> operands) {
  const std::size_t index = take(Unit::Alu, is_uniform(operands) ? Stages::Any : Stages::OnlyX, false);
  SdpStage& stage = program_.stage(index);
  stage.alu_type = op;
  std::vector<double> numbers(operands.begin(), operands.end());
  const double most = is_integer_ ? kLargestWord : kLargestHalf;
  if (op == AluOp::Sum && !(largest_magnitude(numbers) <= most))
    refuse(kElementwiseRule,
           fmt::format("it adds {:.4g} steps, and SDP holds {:.4g}", largest_magnitude(numbers), most));
  for (double& number : numbers) number = std::clamp(number, -most, most);
  if (is_integer_ && index != kStageY) {
    const double largest = largest_magnitude(numbers);
    while (std::ldexp(largest, -static_cast<int>(stage.shift_value)) > kLargestOperand) ++stage.shift_value;
    for (double& number : numbers) number = std::ldexp(number, -static_cast<int>(stage.shift_value));
  }
  set_constants(index, Unit::Alu, numbers);
}

void SdpStages::alu(AluOp op, const View& tensor, int shift) {
  const std::size_t index = take(Unit::Alu, Stages::Any, true);
  SdpStage& stage = program_.stage(index);
  stage.alu_type = op;
  set_tensor(index, tensor);
  if (index == kStageY) {
    stage.alu_cvt = {.scale = Field{1} << shift, .enable = is_integer_};
  } else {
    stage.shift_value = shift;
  }
}

void SdpStages::multiply(std::span<const double> factors, Activation activation) {
  Stages allowed = is_uniform(factors) && activation == Activation::None ? Stages::Any : Stages::OnlyX;
  // Y's own operand is a whole float.
  if (!is_integer_ && allowed == Stages::Any && !fits_half(factors[0])) allowed = Stages::OnlyY;
  if (!is_integer_ && allowed == Stages::OnlyX && !(largest_magnitude(factors) <= kLargestHalf))
    refuse(kPrecisionRule, fmt::format("it multiplies by {:.4g}, beyond FP16", largest_magnitude(factors)));
  const std::size_t index = take(Unit::Multiplier, allowed, false);
  program_.stage(index).act = activation;
  if (!is_integer_) return set_constants(index, Unit::Multiplier, factors);
  const FixedPoint fixed = fixed_point(factors);
  program_.stage(index).truncate = fixed.shift;
  set_constants(index, Unit::Multiplier, fixed.integers);
}

void SdpStages::multiply(const View& tensor, int truncate) {
  const std::int32_t zero_point = tensor.format.zero_point;

  const std::size_t index = take(Unit::Multiplier, zero_point == 0 ? Stages::Any : Stages::OnlyY, true);
  set_tensor(index, tensor);
  program_.stage(index).truncate = truncate;
  if (zero_point != 0) program_.stage(index).mul_cvt = {.enable = true, .offset = zero_point};
}

void SdpStages::relu() {
  static constexpr std::array kZero{0.0};
  const bool is_late = next_unit_ >= 3 * kStageY || program_.sdp.x2.act != Activation::None;
  if (is_late) return alu(AluOp::Max, kZero);
  program_.stage(take(Unit::Relu, Stages::OnlyX, false)).act = Activation::Relu;
}

void SdpStages::lookup(Field lut_index) {
  program_.stage(take(Unit::Table, Stages::OnlyY, false)).act = Activation::Lut;
  program_.sdp.lut_index = lut_index;
}

SdpProgram SdpStages::finish(Convertor output) && {
  program_.sdp.out_cvt = output;
  return std::move(program_);
}

}  // namespace pumice::nvdla
