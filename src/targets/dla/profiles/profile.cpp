#include "targets/dla/profiles/profile.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <optional>

#include "base/errors.h"
#include "base/targets.h"
#include "base/text.h"

namespace pumice::dla {
namespace {

constexpr std::int64_t kMebibyte = 1 << 20;

constexpr std::array<JetPack, 5> kJetPacks{{
    {"4.4.1", "7.1.3", Release::Trt7, 8},
    {"5.1.1", "8.5.2", Release::Trt85, 16},
    {"6.0", "8.6.2", Release::Trt86, 16},
    {"6", "10", Release::Trt10, 16},
    {"7.2.2", "11.4.1", Release::Trt11, 16},
}};

/// The AGX modules, in their fastest power mode.
const Jetson& jetson_named(std::string_view target) {
  static const Jetson kXavier{.name = "xavier",
                              .title = "Xavier",
                              .most_sram_bytes = 4 * kMebibyte,
                              .dla = {1.395, 2048, 1024, 64, 32, 16, 16, 8, 4, 20, 9, 50}};
  static const Jetson kOrin{.name = "orin",
                            .title = "Orin",
                            .has_sparsity = true,
                            .most_sram_bytes = kMebibyte,
                            .dla = {1.6, 8192, 512, 64, 64, 16, 64, 32, 16, 40, 9, 50}};
  return target == kXavier.name ? kXavier : kOrin;
}

/// The rules that hold for a release: "4.6.1", "6", "6.x". Nothing if it has no DLA, or is no release.
std::optional<Release> release_named(std::string_view text) {
  int major = 0, minor = -1;
  const char* end = text.data() + text.size();
  const char* rest = std::from_chars(text.data(), end, major).ptr;
  if (rest != end && *rest != '.') return std::nullopt;
  if (std::string_view(rest, end).find_first_not_of("0123456789.xX") != std::string_view::npos)
    return std::nullopt;
  if (rest != end) std::from_chars(rest + 1, end, minor);
  switch (major) {
    case 4: return Release::Trt7;
    case 5: return Release::Trt85;
    case 6: return minor == 0 ? Release::Trt86 : Release::Trt10;
    case 7: return minor < 0 || minor >= 2 ? std::optional(Release::Trt11) : std::nullopt;
    default: return std::nullopt;
  }
}

const JetPack& choose_jetpack(const Profile& profile, const std::string& asked) {
  const Release first = profile.is_xavier() ? Release::Trt7 : Release::Trt85,
                last = profile.is_xavier() ? Release::Trt85 : Release::Trt11;
  if (asked.empty()) return jetpack_of(profile.is_xavier() ? Release::Trt7 : Release::Trt10);
  const std::optional<Release> release = release_named(asked);
  if (release && first <= *release && *release <= last) return jetpack_of(*release);
  std::vector<std::string> names;
  for (const JetPack& jetpack : kJetPacks)
    if (first <= jetpack.release && jetpack.release <= last) names.emplace_back(jetpack.name);
  bad_input("jetpack",
            fmt::format("{} is no release of JetPack that drives {}", in_quotes(asked), profile.title()),
            "give --jetpack one of " + join(names, ", "));
}

void check_core(const Profile& profile, int core) {
  if (core == 0 || (core == 1 && profile.jetson != nullptr)) return;
  bad_input("dla-core",
            fmt::format("there is no DLA core {} on {}: the valid {}", core, profile.target,
                        profile.jetson != nullptr ? "ids are 0 and 1" : "id is 0"),
            "the id names one core, and is not a count of cores; use 0");
}

std::int64_t pool_bytes(std::string_view pool, std::int64_t asked, std::int64_t otherwise) {
  constexpr std::int64_t kLeast = 4096;
  if (asked == 0) return otherwise;
  if (asked >= kLeast && std::has_single_bit(static_cast<std::uint64_t>(asked))) return asked;
  bad_input("dla-memory-pool",
            fmt::format("the pool {} cannot have {} bytes: its size is a power of 2, and at least {}", pool,
                        asked, kLeast),
            fmt::format("give it {} bytes", std::bit_ceil<std::uint64_t>(std::max(asked, kLeast))));
}

void settle_precision(BuildOptions& options, const Profile& profile) {
  if (options.precision != Precision::Fp32 && options.precision != Precision::Tf32) return;
  const bool has_fp16 = profile.jetson != nullptr || profile.target == "nv_full";
  options.precision = has_fp16 && options.calib.empty() ? Precision::Fp16 : Precision::Int8;
  if (!options.notice) return;
  options.notice(fmt::format("{} has no FP32, so the precision is {}{}", profile.title(),
                             name_of(options.precision),
                             !has_fp16               ? ", the only one that it has"
                             : options.calib.empty() ? "; it also has int8"
                                                     : ", as there is a calibration"));
}

}  // namespace

std::string Profile::title() const {
  return jetson != nullptr ? fmt::format("{}'s DLA", jetson->title) : target;
}

const JetPack& jetpack_of(Release release) { return kJetPacks.at(static_cast<std::size_t>(release)); }

bool is_dla_target(std::string_view name) {
  const std::optional<NamedTarget> target = find_target(name);
  return target && target->device == Device::Dla;
}

bool is_jetson_target(std::string_view name) { return is_dla_target(name) && parse_target(name).is_jetson; }

bool asks_for_dla(const BuildOptions& options) {
  return options.device == Device::Dla || (options.device == Device::Auto && is_dla_target(options.target));
}

Profile profile_of(const BuildOptions& options) {
  const DlaOptions& asked = options.dla;
  Profile profile{.target = options.target.empty() ? "orin" : lower_case(options.target),
                  .is_assumed = options.target.empty()};
  if (!is_dla_target(profile.target))
    bad_input("target-device", fmt::format("the target {} is not a DLA", in_quotes(options.target)),
              "use orin, xavier, nv_full, nv_large or nv_small");
  if (is_jetson_target(profile.target)) {
    profile.jetson = &jetson_named(profile.target);
    profile.jetpack = &choose_jetpack(profile, asked.jetpack);
  } else if (!asked.jetpack.empty()) {
    bad_input("jetpack", fmt::format("{} is not a Jetson, so it has no JetPack", profile.target),
              "leave --jetpack out, or use --target orin or xavier");
  }
  check_core(profile, asked.core);
  profile.sram_bytes = pool_bytes("dlaSRAM", asked.sram_bytes, kMebibyte);
  profile.local_dram_bytes = pool_bytes("dlaLocalDRAM", asked.local_dram_bytes, 1024 * kMebibyte);
  profile.global_dram_bytes = pool_bytes("dlaGlobalDRAM", asked.global_dram_bytes, 512 * kMebibyte);
  if (profile.jetson != nullptr && profile.sram_bytes > profile.jetson->most_sram_bytes) {
    const std::int64_t most = profile.jetson->most_sram_bytes / kMebibyte;
    bad_input("dla-memory-pool",
              fmt::format("the pool dlaSRAM cannot have {} MiB: {} has {} MiB",
                          profile.sram_bytes / kMebibyte, profile.title(), most),
              fmt::format("give it at most {} MiB", most));
  }
  return profile;
}

void settle_options(BuildOptions& options) {
  if (!asks_for_dla(options)) {
    if (options.dla.layer_devices.empty()) return;
    bad_input("usage", "layers are given devices, but the build is not for a DLA", "add --device dla");
  }
  const Profile profile = profile_of(options);
  options.device = Device::Dla;
  options.target = lower_case(options.target);
  settle_precision(options, profile);
}

}  // namespace pumice::dla
