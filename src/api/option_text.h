// The values of options, from the text that a user types. `flag` is the option as that user spelled it.
#pragma once

#include <algorithm>
#include <charconv>

#include "base/errors.h"
#include "base/text.h"
#include "io/preprocess.h"
#include "pumice/calibrate.h"

namespace pumice {

/// The error "usage".
[[noreturn]] void bad_option_text(std::string_view flag, std::string_view text, std::string fix);

template <class Value>
Value parse_choice(std::string_view flag, const std::string& text,
                   std::initializer_list<std::pair<std::string_view, Value>> choices) {
  std::vector<std::string> names;
  for (const auto& [name, value] : choices) {
    if (name == lower_case(text)) return value;
    names.emplace_back(name);
  }
  bad_option_text(flag, text, "use one of " + join(names, ", "));
}

/// Nothing unless all of `text` is numbers between `separators`. Brackets and spaces are allowed.
template <class Number>
std::optional<std::vector<Number>> parse_numbers(std::string_view text, std::string_view separators) {
  std::vector<Number> numbers;
  const auto skip_spaces = [&] {
    text.remove_prefix(std::min(text.find_first_not_of(" ()[]"), text.size()));
  };
  for (skip_spaces(); !text.empty(); skip_spaces()) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), numbers.emplace_back());
    if (error != std::errc()) return std::nullopt;
    text.remove_prefix(end - text.data());
    skip_spaces();
    if (text.empty()) break;
    if (separators.find(text[0]) == std::string_view::npos) return std::nullopt;
    text.remove_prefix(1);
  }
  return numbers.empty() ? std::nullopt : std::optional(numbers);
}

/// Empty is the default.
CalibrationMethod parse_calibration_method(const std::string& text);

/// "1x3x224x224", "1,3,224,224" or "scalar".
Ints parse_shape(std::string_view flag, std::string_view text);

// Each of these reads `text` into a field of AllOptions. A list or a map gains the text's entries.
void parse_option(std::string_view flag, const std::string& text, bool& field);
void parse_option(std::string_view flag, const std::string& text, std::string& field);
void parse_option(std::string_view flag, const std::string& text, std::vector<std::string>& field);
void parse_option(std::string_view flag, const std::string& text, std::optional<float>& field);
void parse_option(std::string_view flag, const std::string& text, std::vector<float>& field);
void parse_option(std::string_view flag, const std::string& text, Device& field);
void parse_option(std::string_view flag, const std::string& text, Precision& field);
void parse_option(std::string_view flag, const std::string& text, Sparsity& field);
void parse_option(std::string_view flag, const std::string& text, DataType& field);
void parse_option(std::string_view flag, const std::string& text, IoLayout& field);
void parse_option(std::string_view flag, const std::string& text, InputShapes& field);
void parse_option(std::string_view flag, const std::string& text, std::map<std::string, DataType>& field);
void parse_option(std::string_view flag, const std::string& text, std::map<std::string, std::string>& field);
void parse_option(std::string_view flag, const std::string& text, std::map<std::string, IoLayout>& field);
void parse_option(std::string_view flag, const std::string& text, std::vector<ShapeProfile>& field);
void parse_option(std::string_view flag, const std::string& text, std::vector<LayerPrecision>& field);
void parse_option(std::string_view flag, const std::string& text, std::vector<LayerDevice>& field);

/// The device of a LayerDevice.
Device parse_layer_device(std::string_view flag, const std::string& text);

}  // namespace pumice
