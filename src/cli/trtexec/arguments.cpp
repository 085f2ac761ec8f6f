#include "cli/trtexec/arguments.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/errors.h"
#include "base/text.h"
#include "cli/trtexec/log.h"
#include "report/table.h"
#include "runtime/inputs.h"

namespace pumice::trtexec {
namespace {

struct FlagFamily {
  /// With spaces between them.
  std::string_view flags, meaning;
};

constexpr std::array<FlagFamily, 8> kHonouredFlags{{
    {"onnx loadEngine saveEngine buildOnly skipInference plugins staticPlugins dynamicPlugins", "Model"},
    {"shapes minShapes optShapes maxShapes", "Shapes"},
    {"fp16 int8 best noTF32 calib sparsity layerPrecisions precisionConstraints", "Precision"},
    {"device builderOptimizationLevel", "Device"},
    {"useDLACore allowGPUFallback layerDeviceTypes memPoolSize dlaTarget jetpack", "DLA"},
    {"loadInputs warmUp duration iterations streams infStreams sleepTime idleTime noDataTransfers",
     "Running"},
    {"verbose avgRuns percentile dumpOutput dumpProfile dumpLayerInfo dumpRawBindingsToFile "
     "profilingVerbosity nvtxMode help",
     "Reports"},
    {"exportOutput exportTimes exportProfile exportLayerInfo", "Files"},
}};

constexpr std::array<FlagFamily, 12> kIdleFlags{{
    {"workspace", "Pumice plans exactly the memory that it needs"},
    {"useCudaGraph noCudaGraph", "an engine on a GPU is always replayed as a CUDA graph"},
    {"separateProfileRun", "layers are always profiled in a separate run"},
    {"includeDataTransfers exposeDMA",
     "copies are timed, and never overlapped, unless --noDataTransfers is given"},
    {"useSpinWait noSpinWait threads maxAuxStreams persistentCacheRatio",
     "Pumice chooses how to wait and launch"},
    {"timingCacheFile noBuilderCache noCompilationCache errorOnTimingCacheMiss",
     "kernels and their timings are cached in ~/.cache/pumice"},
    {"tacticSources avgTiming minTiming heuristic preview maxTactics tilingOptimizationLevel",
     "Pumice has kernels of its own"},
    {"explicitBatch batch maxBatch", "the batch is part of each input's shape; see --shapes"},
    {"inputIOFormats outputIOFormats directIO", "inputs and outputs keep the model's own types and layout"},
    {"bf16 fp8 int4 stronglyTyped explicitPrecision layerOutputTypes",
     "the types come from the model, --fp16, --int8 and --layerPrecisions"},
    {"calibProfile minShapesCalib optShapesCalib maxShapesCalib",
     "scales come from --calib or from the model"},
    {"versionCompatible hardwareCompatibilityLevel refit excludeLeanRuntime",
     "an engine holds its model, and is rebuilt where it cannot run"},
}};

std::vector<std::string> split_list(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    parts.emplace_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(parts.back().size() + 1, text.size()));
  }
  return parts;
}

const FlagFamily* family_of(const std::string& flag, std::span<const FlagFamily> families) {
  for (const FlagFamily& family : families) {
    const std::vector<std::string> flags = split_list(family.flags, ' ');
    if (std::find(flags.begin(), flags.end(), flag) != flags.end()) return &family;
  }
  return nullptr;
}

double parse_flag_number(const std::string& flag, const std::string& text, double min) {
  constexpr double kMax = 1e9;
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= min && value <= kMax) return value;
  bad_input("usage", fmt::format("--{} cannot be {}", flag, in_quotes(text)),
            fmt::format("write --{}=N, with N at least {}", flag, min));
}

bool matches_wildcard(std::string_view pattern, std::string_view name) {
  const std::size_t star = pattern.find('*');
  return star != std::string_view::npos && name.size() + 1 >= pattern.size() &&
         name.starts_with(pattern.substr(0, star)) && name.ends_with(pattern.substr(star + 1));
}

}  // namespace

Arguments::Arguments(std::span<const std::string> words) {
  for (const std::string& word : words) {
    const std::size_t equals = std::min(word.find('='), word.size());
    const std::string flag = word.starts_with("--") ? word.substr(2, equals - 2) : "";
    if (word == "-h") {
      values_["help"] = "";
    } else if (flag == "plugins" || flag == "staticPlugins" || flag == "dynamicPlugins") {
      plugins_.push_back(word.substr(std::min(equals + 1, word.size())));
    } else if (flag == "buildDLAStandalone") {
      unsupported("loadable-target", "only TensorRT can make a standalone loadable for a Jetson",
                  "for an open NVDLA use `pumice build --target nv_full --loadable-dir DIR`");
    } else if (family_of(flag, kHonouredFlags) != nullptr) {
      values_[flag] = word.substr(std::min(equals + 1, word.size()));
    } else if (const FlagFamily* idle = family_of(flag, kIdleFlags)) {
      info(fmt::format("--{} has no effect here: {}", flag, idle->meaning));
    } else {
      bad_input("usage", "Unknown option: " + word,
                "flags are written --flag or --flag=value; --help lists them");
    }
  }
}

std::string Arguments::text(const std::string& flag) const { return has(flag) ? values_.at(flag) : ""; }

double Arguments::number(const std::string& flag, double otherwise, double min) const {
  return has(flag) ? parse_flag_number(flag, text(flag), min) : otherwise;
}

std::vector<double> Arguments::numbers(const std::string& flag, std::vector<double> otherwise) const {
  if (!has(flag)) return otherwise;
  std::vector<double> values;
  for (const std::string& item : split_list(text(flag), ','))
    values.push_back(parse_flag_number(flag, item, 0));
  return values;
}

std::vector<std::pair<std::string, std::string>> Arguments::pairs(const std::string& flag) const {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const std::string& item : split_list(text(flag), ',')) {
    const std::size_t quote = item.starts_with('\'') ? item.find("':", 1) : std::string::npos,
                      colon = item.rfind(':');
    if (colon == std::string::npos)
      bad_input("usage", fmt::format("--{} has the item {}", flag, in_quotes(item)),
                "write each item as name:value");
    if (quote != std::string::npos) {
      pairs.emplace_back(item.substr(1, quote - 1), item.substr(quote + 2));
    } else {
      pairs.emplace_back(item.substr(0, colon), item.substr(colon + 1));
    }
  }
  return pairs;
}

std::map<std::string, std::string> Arguments::for_names(const std::string& flag,
                                                        const std::vector<std::string>& names) const {
  std::map<std::string, std::string> values;
  for (const auto& [pattern, value] : pairs(flag)) {
    bool is_used = false;
    for (const std::string& name : names) {
      if (name == pattern) values[name] = value;
      if (matches_wildcard(pattern, name)) values.try_emplace(name, value);
      is_used |= name == pattern || matches_wildcard(pattern, name);
    }
    if (!is_used) unknown_input(pattern, names);
  }
  return values;
}

std::vector<std::string> layer_rules(const std::vector<std::pair<std::string, std::string>>& pairs) {
  std::vector<std::string> rules;
  for (const auto& [pattern, value] : pairs) {
    // Where several match, Pumice takes the last, and trtexec the exact name.
    const bool is_wildcard = pattern.find('*') != std::string::npos;
    rules.insert(is_wildcard ? rules.begin() : rules.end(), pattern + '=' + value);
  }
  return rules;
}

std::string usage_text() {
  const auto dashed = [](const FlagFamily& family) {
    return "--" + join(split_list(family.flags, ' '), " --");
  };
  std::string text =
      "pumice-trtexec takes trtexec's command lines, and runs them with Pumice. It is not TensorRT.\n\n";
  for (const FlagFamily& family : kHonouredFlags)
    text += report::paragraph(fmt::format("{:11}", family.meaning), dashed(family));
  text += "\nAccepted, with no effect:\n";
  for (const FlagFamily& family : kIdleFlags)
    text += report::paragraph("  ", fmt::format("{}: {}", dashed(family), family.meaning));
  return text;
}

}  // namespace pumice::trtexec
