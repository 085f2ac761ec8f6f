#include "engine/carry.h"

namespace pumice {
namespace {

/// `to`, with the text that the `*` of `from` stands for in `name`.
std::optional<std::string> renamed(std::string_view name, std::string_view from, std::string to) {
  const std::size_t star = from.find('*');
  if (star == std::string_view::npos) return name == from ? std::optional(to) : std::nullopt;
  if (name.size() + 1 < from.size() || !name.starts_with(from.substr(0, star)) ||
      !name.ends_with(from.substr(star + 1)))
    return std::nullopt;
  if (const std::size_t place = to.find('*'); place != std::string::npos)
    to.replace(place, 1, name.substr(star, name.size() + 1 - from.size()));
  return to;
}

}  // namespace

std::optional<std::string> input_carried_from(const BuildOptions& options, std::string_view output) {
  for (const auto& [from, to] : options.carry)
    if (std::optional<std::string> input = renamed(output, from, to)) return input;
  return std::nullopt;
}

std::optional<std::string> output_carried_to(const BuildOptions& options, std::string_view input) {
  for (const auto& [from, to] : options.carry)
    if (std::optional<std::string> output = renamed(input, to, from)) return output;
  return std::nullopt;
}

}  // namespace pumice
