#include "ir/real_size.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/record_fields.h"

namespace pumice {

double RealSize::Step::apply(double a, double b) const {
  switch (operation) {
    case Operation::Add: return a + b;
    case Operation::Multiply: return a * b;
    case Operation::Divide: return a / b;
    case Operation::Min: return std::min(a, b);
    case Operation::Max: return std::max(a, b);
    case Operation::Power: return std::pow(a, b);
    default: break;
  }
  switch (type) {
    case DataType::Float32: return static_cast<float>(a);
    case DataType::Float16: return half_to_float(float_to_half(static_cast<float>(a)));
    case DataType::BFloat16: return bfloat_to_float(float_to_bfloat(static_cast<float>(a)));
    default: return a;
  }
}

RealSize::RealSize(const Dim& size, DataType type) {
  steps_.push_back(size.is_static() ? Step{.number = static_cast<double>(size.value())}
                                    : Step{.operation = Operation::Size, .size = size});
  *this = rounded(type);
}

// Float64 has so many digits that rounding its result gives just what the narrower arithmetic would.
RealSize::RealSize(Operation operation, const RealSize& a, const RealSize& b, DataType type)
    : steps_(a.steps_) {
  steps_.insert(steps_.end(), b.steps_.begin(), b.steps_.end());
  steps_.push_back({operation});
  if (a.number() && b.number()) *this = RealSize(evaluate({}));
  *this = rounded(type);
}

RealSize RealSize::rounded(DataType type) const {
  RealSize result = *this;
  result.steps_.push_back({.operation = Operation::Round, .type = type});
  return number() ? RealSize(result.evaluate({})) : result;
}

RealSize RealSize::operator-() const { return {Operation::Multiply, RealSize(-1), *this, DataType::Float64}; }

std::optional<double> RealSize::number() const {
  return steps_.back().operation == Operation::Number ? std::optional(steps_.back().number) : std::nullopt;
}

double RealSize::evaluate(std::span<const std::int64_t> symbol_values) const {
  return fold<double>([&](const Step& step, std::span<const double> args) {
    if (!args.empty()) return step.apply(args.front(), args.back());
    return step.operation == Operation::Size ? static_cast<double>(step.size.evaluate(symbol_values))
                                             : step.number;
  });
}

std::string RealSize::text(const std::function<std::string(int)>& symbol_name) const {
  return fold<std::string>([&](const Step& step, std::span<const std::string> args) {
    switch (step.operation) {
      case Operation::Number: return fmt::format("{:.7g}", step.number);
      case Operation::Size: return step.size.text(symbol_name);
      case Operation::Round: return args[0];
      case Operation::Add: return fmt::format("({} + {})", args[0], args[1]);
      case Operation::Multiply: return fmt::format("({} * {})", args[0], args[1]);
      case Operation::Divide: return fmt::format("({} / {})", args[0], args[1]);
      case Operation::Power: return fmt::format("pow({}, {})", args[0], args[1]);
      default:
        return fmt::format("{}({}, {})", step.operation == Operation::Min ? "min" : "max", args[0], args[1]);
    }
  });
}

Record RealSize::to_record() const { return pumice::to_record(steps_); }

RealSize RealSize::from_record(const Record& record) {
  RealSize real(0);
  real.steps_ = pumice::from_record<std::vector<Step>>(record);
  int depth = 0;
  for (const Step& step : real.steps_) {
    if (step.operation > Operation::Power || depth < step.arity() || !std::isfinite(step.number))
      damaged_record("a size has an unknown form");
    depth += 1 - step.arity();
  }
  if (depth != 1) damaged_record("a size has an unknown form");
  return real;
}

}  // namespace pumice
