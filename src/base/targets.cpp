#include "base/targets.h"

#include <charconv>

#include "base/errors.h"
#include "base/text.h"

namespace pumice {
namespace {

constexpr std::string_view kArchitecturePrefix = "sm_";

const std::vector<NamedTarget>& named_targets() {
  using enum Device;
  static const std::vector<NamedTarget> kTargets{
      {"cpu", Cpu},         {"orin-nano", Cuda, true}, {"orin-nx", Cuda, true}, {"orin-agx", Cuda, true},
      {"thor", Cuda, true}, {"orin", Dla, true},       {"xavier", Dla, true},   {"nv_full", Dla},
      {"nv_large", Dla},    {"nv_small", Dla}};
  return kTargets;
}

/// "orin or xavier".
std::string target_names(bool (*is_listed)(const NamedTarget&)) {
  std::vector<std::string> names;
  for (const NamedTarget& target : named_targets())
    if (is_listed(target)) names.push_back(target.name);
  return join(std::span(names).first(names.size() - 1), ", ") + " or " + names.back();
}

int architecture_number(std::string_view digits) {
  if (digits.ends_with('a')) digits.remove_suffix(1);
  int sm = 0;
  const char* end = digits.data() + digits.size();
  return std::from_chars(digits.data(), end, sm).ptr == end && sm >= 75 && sm <= 999 ? sm : 0;
}

}  // namespace

std::optional<NamedTarget> find_target(std::string_view name) {
  const std::string lower = lower_case(name);
  for (const NamedTarget& target : named_targets())
    if (target.name == lower) return target;
  if (!lower.starts_with(kArchitecturePrefix)) return std::nullopt;
  return NamedTarget{.name = lower,
                     .device = Device::Cuda,
                     .sm = architecture_number(lower.substr(kArchitecturePrefix.size()))};
}

NamedTarget parse_target(std::string_view name) {
  const std::optional<NamedTarget> target = find_target(name);
  if (!target)
    bad_input(
        "unknown-target", fmt::format("there is no target {}", in_quotes(name)),
        fmt::format("name a GPU by its compute capability, such as sm_87; or a Jetson's: {}; or a DLA: {}; "
                    "or use --device cpu",
                    target_names([](const NamedTarget& each) { return each.device == Device::Cuda; }),
                    target_names([](const NamedTarget& each) { return each.device == Device::Dla; })));
  if (target->device == Device::Cuda && !target->is_jetson && target->sm == 0)
    bad_input("target", fmt::format("{} is not a GPU that Pumice builds for", in_quotes(name)),
              "name sm_75 or later, such as sm_86 (RTX 30), sm_87 (Orin), sm_89 (RTX 40) or sm_90 (H100)");
  return *target;
}

}  // namespace pumice
