#include "targets/cuda/target.h"

#include <algorithm>
#include <charconv>

#include "base/errors.h"
#include "base/text.h"

namespace pumice::cuda {
namespace {

/// The share of a card's peak bandwidth that a copy reaches.
constexpr double kUsableBandwidth = 0.88;

/// An architecture that is not listed takes the figures of the last one before it.
Target typical_target(int sm) {
  static const Target kCards[] = {
      {75, "T4", 40, 1.3, 320 * kUsableBandwidth, 64 << 10, 512, 64, 3.0},
      {80, "A100", 108, 1.41, 1935 * kUsableBandwidth, 163 << 10, 1024, 64, 2.5},
      {86, "RTX 3090", 82, 1.7, 936 * kUsableBandwidth, 99 << 10, 256, 128, 2.5},
      {87, "Jetson AGX Orin", 16, 1.3, 205 * kUsableBandwidth, 163 << 10, 1024, 128, 4.0},
      {89, "RTX 4090", 128, 2.5, 1008 * kUsableBandwidth, 99 << 10, 256, 128, 2.0},
      {90, "H100", 132, 1.75, 3350 * kUsableBandwidth, 227 << 10, 1300, 128, 0.8},
      {100, "B200", 148, 1.85, 8000 * kUsableBandwidth, 227 << 10, 1024, 128, 1.2},
      {110, "Jetson Thor", 20, 1.57, 273 * kUsableBandwidth, 227 << 10, 1024, 128, 2.5},
      {120, "RTX 5090", 170, 2.4, 1792 * kUsableBandwidth, 99 << 10, 256, 128, 1.2},
  };
  Target target = kCards[0];
  for (const Target& card : kCards)
    if (card.sm <= sm) target = card;
  target.sm = sm;
  return target;
}

}  // namespace

Target named_target(const std::string& name) {
  std::string text = lower_case(name);
  if (text == "orin") return typical_target(87);
  if (text.starts_with("sm_") && text.ends_with("a")) text.pop_back();
  int sm = 0;
  const char* end = text.data() + text.size();
  if (!text.starts_with("sm_") || std::from_chars(text.data() + 3, end, sm).ptr != end || sm < 75 || sm > 999)
    bad_input("target", fmt::format("{} is not a GPU that Pumice builds for", in_quotes(name)),
              "name sm_75 or later, such as sm_86 (RTX 30), sm_87 (Orin), sm_89 (RTX 40) or sm_90 (H100)");
  return typical_target(sm);
}

Target as_run_on(Target target, const Gpu& gpu) {
  const Target typical = typical_target(gpu.sm());
  target.card = gpu.name();
  target.multiprocessors = gpu.attribute(Attribute::Multiprocessors);
  target.shared_bytes = std::min(target.shared_bytes, gpu.attribute(Attribute::SharedBytesPerBlock));
  // The driver gives the highest clock, which a card under load does not hold.
  target.clock_ghz = std::min(typical.clock_ghz, gpu.attribute(Attribute::ClockKhz) / 1e6);
  const double peak =
      2e-6 * gpu.attribute(Attribute::MemoryClockKhz) * gpu.attribute(Attribute::MemoryBusBits) / 8;
  target.memory_gb_per_s = peak > 0 ? peak * kUsableBandwidth : typical.memory_gb_per_s;
  target.tensor_rate = typical.tensor_rate;
  target.fp32_rate = typical.fp32_rate;
  return target;
}

Target target_of(const Gpu& gpu) {
  if (gpu.sm() < 75)
    throw Error(ErrorKind::DeviceUnavailable, "no-gpu",
                fmt::format("{} is sm_{}, and Pumice needs sm_75 or later", gpu.name(), gpu.sm()),
                "use --device cpu");
  return as_run_on(typical_target(gpu.sm()), gpu);
}

}  // namespace pumice::cuda
