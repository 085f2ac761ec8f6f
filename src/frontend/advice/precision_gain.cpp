#include <fmt/core.h>

#include <algorithm>

#include "frontend/advice/advice.h"
#include "ir/decisions.h"
#include "report/table.h"

namespace pumice::advice {
namespace {

const Rule kFp32ProductsRule("fp32-products",
                             "Convolutions and matrix products in true FP32 cannot use tensor cores.");
const Rule kTf32ProductsRule(
    "tf32-products",
    "Tensor cores multiply TF32 at half the rate of FP16, and its tensors are twice as large.");
const Rule kFp16ProductsRule(
    "fp16-products",
    "INT8 products run at least twice as fast as FP16 ones, and their tensors are half as large.");

/// A smaller gain is within the cost model's error, and not worth any accuracy.
constexpr double kLeastGain = 0.1;

Decision narrower_advice(Precision precision, const std::string& gain) {
  if (precision == Precision::Fp32)
    return kFp32ProductsRule.declined(
        "it computes in true FP32, which tensor cores do not do; in FP16 " + gain,
        "build with --precision fp16, or tf32 to keep FP32's range");
  if (precision == Precision::Tf32)
    return kTf32ProductsRule.declined("it computes in TF32; in FP16 " + gain, "build with --precision fp16");
  return kFp16ProductsRule.declined(
      "it computes in FP16; in INT8 " + gain,
      "build with --precision int8 and --data SAMPLES, and check the result with `pumice eval`");
}

}  // namespace

std::optional<Finding> precision_finding(const Explanation& explanation, const Replanner& replanner) {
  const Engine& engine = explanation.engine;
  const std::vector<Layer>& layers = explanation.layers;
  const Precision precision = engine.build_options().precision;
  const bool has_narrower = precision == Precision::Fp32 || precision == Precision::Tf32 ||
                            (precision == Precision::Fp16 && !replanner.is_quantized());
  if (engine.device() == Device::Cpu || !has_narrower) return std::nullopt;
  BuildOptions options = replanner.options();
  options.precision = precision == Precision::Fp16 ? Precision::Int8 : Precision::Fp16;
  const double ratio = replanner.time_ratio(options).value_or(1), ms = total_ms(layers);
  if (!(ratio < 1 - kLeastGain)) return std::nullopt;
  Finding finding{
      narrower_advice(precision, fmt::format("the model would be {:.1f} times as fast, at {} (estimated)",
                                             1 / ratio, report::time_text(ratio * ms)))};
  finding.decision.cost_ms = (1 - ratio) * ms;
  for (std::size_t i = 0; i < layers.size(); ++i)
    if (layers[i].output_channels > 0 && layers[i].precision == name_of(precision))
      finding.layers.push_back(i);
  std::ranges::stable_sort(finding.layers, std::greater<>(),
                           [&](std::size_t i) { return layers[i].time_ms; });
  return finding;
}

}  // namespace pumice::advice
