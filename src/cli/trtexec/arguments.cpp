#include "cli/trtexec/arguments.h"

#include <algorithm>
#include <charconv>

#include "base/errors.h"
#include "base/text.h"
#include "cli/trtexec/flag_table.h"
#include "cli/trtexec/log.h"
#include "runtime/inputs.h"

namespace pumice::trtexec {
namespace {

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

std::vector<std::string> split_list(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    parts.emplace_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(parts.back().size() + 1, text.size()));
  }
  return parts;
}

Arguments::Arguments(std::span<const std::string> words) {
  std::size_t profile = 0;
  for (const std::string& word : words) {
    const std::size_t equals = std::min(word.find('='), word.size());
    const std::string value = word.substr(std::min(equals + 1, word.size()));
    std::string flag = word.starts_with("--") ? word.substr(2, equals - 2) : "";
    if (word == "-h") flag = "help";
    if (word == "--runtimePlatform=SameAsBuild") continue;
    const FlagFamily* family = family_of(flag);
    if (family == nullptr)
      bad_input("usage", "Unknown option: " + word,
                "flags are written --flag or --flag=value; --help lists them");
    if (family->effect == FlagFamily::Effect::Refused)
      unsupported("trtexec-flag", fmt::format("--{} is refused: {}", flag, family->text),
                  std::string(family->instead));

    if (family->effect == FlagFamily::Effect::None) {
      info(fmt::format("--{} has no effect here: {}", flag, family->text));
    } else if (flag == "plugins" || flag == "staticPlugins" || flag == "dynamicPlugins" ||
               flag == "setPluginsToSerialize") {
      plugins_.push_back(value);
    } else if (flag == "profile") {
      profile = static_cast<std::size_t>(parse_flag_number(flag, value, 0));
      if (!ranges_.try_emplace(profile).second)
        bad_input("usage", fmt::format("profile {} is given twice", profile),
                  "write each --profile=N once, before its --minShapes, --optShapes and --maxShapes");
    } else if (flag == "minShapes" || flag == "optShapes" || flag == "maxShapes") {
      ranges_[profile][flag] = value;
    } else {
      values_[flag] = value;
    }
  }
}

std::vector<Arguments> Arguments::profiles() const {
  std::vector<Arguments> all;
  for (const auto& [number, range] : ranges_) {
    if (number != all.size() || range.empty())
      bad_input("usage", fmt::format("profile {} has no shapes", all.size()),
                "number the profiles from 0, and put each one's --optShapes after its --profile=N");
    if (range.contains("minShapes") != range.contains("maxShapes") || !range.contains("optShapes"))
      bad_input("usage", "a range of shapes is given only in part",
                "give all of --minShapes, --optShapes and --maxShapes");
    all.emplace_back(std::span<const std::string>()).values_ = range;
  }
  if (all.empty()) all.emplace_back(std::span<const std::string>());
  return all;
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

}  // namespace pumice::trtexec
