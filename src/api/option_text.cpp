#include "api/option_text.h"

#include <cmath>

namespace pumice {
namespace {

/// It has no name where the entry has no "=".
struct NamedText {
  std::optional<std::string> name;
  std::string value;
};

/// NAME=VALUE;NAME=VALUE. A name may hold "=" or ";", as those from TensorFlow do, but not both.
std::vector<NamedText> split_entries(const std::string& text) {
  std::vector<NamedText> entries;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find(';', text.find('=', start)), text.size());
    const std::string entry = text.substr(start, end - start);
    const std::size_t equals = entry.rfind('=');
    entries.push_back(equals == std::string::npos
                          ? NamedText{std::nullopt, entry}
                          : NamedText{entry.substr(0, equals), entry.substr(equals + 1)});
    start = end + 1;
  }
  return entries;
}

const std::string& layer_pattern(std::string_view flag, const NamedText& entry, std::string_view example) {
  if (!entry.name)
    bad_option_text(flag, entry.value, fmt::format("write it like {} '/head/*={}'", flag, example));
  return *entry.name;
}

}  // namespace

void bad_option_text(std::string_view flag, std::string_view text, std::string fix) {
  bad_input("usage", fmt::format("{} cannot be {}", flag, in_quotes(text)), std::move(fix));
}

CalibrationMethod parse_calibration_method(const std::string& text) {
  if (text.empty()) return CalibrationOptions().method;
  return parse_choice<CalibrationMethod>("--method", text,
                                         {{"auto", CalibrationMethod::Auto},
                                          {"entropy", CalibrationMethod::Entropy},
                                          {"minmax", CalibrationMethod::MinMax},
                                          {"percentile", CalibrationMethod::Percentile},
                                          {"mse", CalibrationMethod::Mse}});
}

Ints parse_shape(std::string_view flag, std::string_view text) {
  if (text == "scalar") return {};
  const auto sizes = parse_numbers<std::int64_t>(text, "xX,");
  if (!sizes || *std::min_element(sizes->begin(), sizes->end()) < 0) {
    bad_input("usage", fmt::format("{} is given {}, which is not a shape", flag, in_quotes(text)),
              fmt::format("write it like {} NAME=1x3x224x224", flag));
  }
  return *sizes;
}

Device parse_layer_device(std::string_view flag, const std::string& text) {
  return parse_choice<Device>(flag, text,
                              {{"dla", Device::Dla}, {"gpu", Device::Cuda}, {"cuda", Device::Cuda}});
}

void parse_option(std::string_view flag, const std::string& text, bool& field) {
  field = parse_choice<bool>(flag, text, {{"true", true}, {"false", false}, {"1", true}, {"0", false}});
}

void parse_option(std::string_view, const std::string& text, std::string& field) { field = text; }

void parse_option(std::string_view, const std::string& text, std::vector<std::string>& field) {
  field.push_back(text);
}

void parse_option(std::string_view flag, const std::string& text, std::optional<float>& field) {
  const auto terms = parse_numbers<float>(text, "/");
  field = !terms || terms->size() > 2 ? NAN : terms->front() / (terms->size() == 2 ? terms->back() : 1);
  if (!std::isfinite(*field)) bad_option_text(flag, text, "give a number or a fraction, such as 1/255");
}

void parse_option(std::string_view flag, const std::string& text, std::vector<float>& field) {
  const auto values = parse_numbers<float>(text, ",");
  if (!values || !std::ranges::all_of(*values, [](float value) { return std::isfinite(value); }))
    bad_option_text(flag, text, "give one number, or one for each channel, such as 0.485,0.456,0.406");
  field = *values;
}

void parse_option(std::string_view flag, const std::string& text, Device& field) {
  field = parse_choice<Device>(
      flag, text,
      {{"auto", Device::Auto}, {"cuda", Device::Cuda}, {"cpu", Device::Cpu}, {"dla", Device::Dla}});
}

void parse_option(std::string_view flag, const std::string& text, Precision& field) {
  field = parse_choice<Precision>(flag, text,
                                  {{"fp32", Precision::Fp32},
                                   {"tf32", Precision::Tf32},
                                   {"fp16", Precision::Fp16},
                                   {"bf16", Precision::Bf16},
                                   {"int8", Precision::Int8},
                                   {"fp8", Precision::Fp8}});
}

void parse_option(std::string_view flag, const std::string& text, Sparsity& field) {
  field = parse_choice<Sparsity>(flag, text,
                                 {{"auto", Sparsity::Auto},
                                  {"off", Sparsity::Off},
                                  {"always", Sparsity::Always},
                                  {"force", Sparsity::Force}});
}

void parse_option(std::string_view flag, const std::string& text, DataType& field) {
  using enum DataType;
  field = parse_choice<DataType>(flag, text,
                                 {{"fp32", Float32},
                                  {"fp16", Float16},
                                  {"bf16", BFloat16},
                                  {"float32", Float32},
                                  {"float16", Float16},
                                  {"bfloat16", BFloat16},
                                  {"float64", Float64},
                                  {"uint8", UInt8},
                                  {"int8", Int8},
                                  {"uint16", UInt16},
                                  {"int16", Int16},
                                  {"int32", Int32},
                                  {"int64", Int64},
                                  {"bool", Bool}});
}

void parse_option(std::string_view flag, const std::string& text, IoLayout& field) {
  field = parse_choice<IoLayout>(flag, text, {{"nchw", IoLayout::Nchw}, {"nhwc", IoLayout::Nhwc}});
}

void parse_option(std::string_view flag, const std::string& text, std::map<std::string, DataType>& field) {
  for (const NamedText& entry : split_entries(text))
    parse_option(flag, entry.value, field[entry.name.value_or("")]);
}

void parse_option(std::string_view flag, const std::string& text, std::map<std::string, IoLayout>& field) {
  for (const NamedText& entry : split_entries(text))
    parse_option(flag, entry.value, field[entry.name.value_or("")]);
}

void parse_option(std::string_view flag, const std::string& text, std::map<std::string, std::string>& field) {
  for (const NamedText& entry : split_entries(text)) {
    if (!entry.name)
      bad_option_text(flag, entry.value, fmt::format("write it like {} 'present.*=past_key_values.*'", flag));
    field[*entry.name] = entry.value;
  }
}

void parse_option(std::string_view flag, const std::string& text, InputShapes& field) {
  for (const NamedText& entry : split_entries(text))
    field[entry.name.value_or("")] = parse_shape(flag, entry.value);
}

void parse_option(std::string_view flag, const std::string& text, std::vector<ShapeProfile>& field) {
  ShapeProfile& profile = field.emplace_back();
  for (const NamedText& entry : split_entries(text)) {
    const std::string name = entry.name.value_or("");
    const std::string_view shapes = entry.value;
    const std::size_t first = shapes.find(':'), last = shapes.rfind(':');
    if (first == std::string_view::npos) {
      profile.shapes[name] = parse_shape(flag, shapes);
      continue;
    }
    if (first == last)
      bad_option_text(flag, text,
                      "give one shape, or the smallest, the tuned and the largest: NAME=1x64:8x64:32x64");
    profile.min_shapes[name] = parse_shape(flag, shapes.substr(0, first));
    profile.shapes[name] = parse_shape(flag, shapes.substr(first + 1, last - first - 1));
    profile.max_shapes[name] = parse_shape(flag, shapes.substr(last + 1));
  }
}

void parse_option(std::string_view flag, const std::string& text, std::vector<LayerPrecision>& field) {
  for (const NamedText& entry : split_entries(text)) {
    field.push_back({layer_pattern(flag, entry, "fp32")});
    parse_option(flag, entry.value, field.back().precision);
  }
}

void parse_option(std::string_view flag, const std::string& text, std::vector<LayerDevice>& field) {
  for (const NamedText& entry : split_entries(text))
    field.push_back({layer_pattern(flag, entry, "gpu"), parse_layer_device(flag, entry.value)});
}

}  // namespace pumice
