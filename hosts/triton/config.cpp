#include "triton/config.h"

#include <fmt/format.h>

#include <algorithm>

#include "pumice/error.h"
#include "triton/conversions.h"

namespace pumice::triton {
namespace {

using hosts::Sizes;
using nlohmann::json;
using OwnedMessage = std::unique_ptr<Message, decltype(&TRITONSERVER_MessageDelete)>;

[[noreturn]] void refuse_config(const std::string& cause, const std::string& fix) {
  throw Error(ErrorKind::BadInput, "triton-config", cause, fix);
}

/// Triton leaves some empty lists and objects out.
const json& member(const json& holder, const char* key) {
  static const json kNothing;
  return holder.contains(key) ? holder[key] : kNothing;
}

/// TensorRT narrows a model's INT64 to INT32, and may take FP16 where the model has FP32.
bool converts(DataType configured, DataType real) {
  return configured == real || (configured == DataType::Int32 && real == DataType::Int64) ||
         (configured == DataType::Float16 && real == DataType::Float32);
}

/// Triton has no tensors without axes, so a scalar travels as a list of one.
Sizes open_shape(const TensorInfo& tensor) {
  if (tensor.shape.empty()) return {1};
  Sizes shape = tensor.max_shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (tensor.min_shape[axis] != shape[axis]) shape[axis] = -1;
  }
  return shape;
}

json entry_for(const TensorInfo& tensor, bool has_batch) {
  Sizes dims = open_shape(tensor);
  if (has_batch) dims.erase(dims.begin());
  json entry{{"name", tensor.name}, {"data_type", config_name_of(tensor.type)}, {"dims", dims}};
  // Triton spells a row that has no axes as a single element that is reshaped.
  if (dims.empty()) entry.update({{"dims", Sizes{1}}, {"reshape", {{"shape", Sizes()}}}});
  return entry;
}

}  // namespace

Config::Config(ModelHandle* handle) : handle_(handle) {
  Message* message = nullptr;
  check(TRITONBACKEND_ModelConfig(handle, kConfigVersion, &message));
  const OwnedMessage owned(message, TRITONSERVER_MessageDelete);
  const char* text = nullptr;
  std::size_t bytes = 0;
  check(TRITONSERVER_MessageSerializeToJson(message, &text, &bytes));
  json_ = json::parse(text, text + bytes);

  int kind = 0;
  check(TRITONBACKEND_ModelRepository(handle, &kind, &text));
  folder_ = text;
  check(TRITONBACKEND_ModelAutoCompleteConfig(handle, &may_complete_));

  for (const char* feature : {"batch_input", "batch_output"}) {
    if (!member(json_, feature).empty())
      refuse_config(fmt::format("the configuration has a {}, which Pumice does not support", feature),
                    "pad the requests to one shape, and take it out");
  }
  if (!member(member(json_, "sequence_batching"), "state").empty())
    refuse_config("the configuration has an implicit state, which Pumice does not support",
                  "let the client pass the state as an input and an output");
}

std::filesystem::path Config::model_file() const {
  std::uint64_t version = 0;
  check(TRITONBACKEND_ModelVersion(handle_, &version));
  const std::filesystem::path folder = folder_ / std::to_string(version);
  if (const std::string named = json_.value("default_model_filename", ""); !named.empty())
    return folder / named;
  // A TensorRT plan may still lie beside the file that replaces it, so that name comes last.
  for (const char* name : {"model.engine", "model.onnx", "model.plan"}) {
    if (exists(folder / name)) return folder / name;
  }
  refuse_config(fmt::format("\"{}\" has no model.engine, model.onnx or model.plan", folder.string()),
                "put the model there, or give its name as default_model_filename");
}

OptionTexts Config::option_texts() const {
  const std::vector<OptionInfo> known = list_options();
  OptionTexts texts;
  for (const auto& [name, parameter] : member(json_, "parameters").items()) {
    const std::string text = parameter.value("string_value", "");
    if (std::ranges::find(known, name, &OptionInfo::name) == known.end()) {
      log(LogLevel::Warning,
          fmt::format("the parameter \"{}\" is no option of Pumice's, and is ignored", name));
    } else {
      texts.emplace_back(name, name == "calib" || name == "plugins" ? (folder_ / text).string() : text);
    }
  }
  return texts;
}

Place Config::first_place() const {
  const json& group = json_.at("instance_group").at(0);
  const json& gpus = member(group, "gpus");
  return {group.value("kind", "") == "KIND_CPU", gpus.empty() ? 0 : gpus[0].get<int>()};
}

int Config::cpu_instances() const {
  int count = 0;
  for (const json& group : json_.at("instance_group"))
    if (group.value("kind", "") == "KIND_CPU") count += group.value("count", 1);
  return count;
}

std::int64_t Config::max_batch_size() const { return json_.value("max_batch_size", 0); }

bool Config::leaves_batching_open() const {
  return may_complete_ && max_batch_size() == 0 && member(json_, "input").empty() &&
         member(json_, "output").empty();
}

std::optional<Sizes> Config::input_shape(const std::string& name) const {
  const json* entry = find("input", name);
  if (entry == nullptr || member(*entry, "dims").empty()) return std::nullopt;
  return shape_of(*entry);
}

void Config::complete(const Engine& engine, std::int64_t max_batch_size) {
  if (!may_complete_) return;
  json_["max_batch_size"] = max_batch_size;
  const auto fill = [&](const char* role, const TensorInfo& tensor, bool may_add) {
    json whole = entry_for(tensor, max_batch_size > 0);
    json& entries = json_[role];
    const auto listed = std::find_if(entries.begin(), entries.end(),
                                     [&](const json& entry) { return entry["name"] == tensor.name; });
    if (listed == entries.end()) {
      if (may_add) entries.push_back(whole);
      return;
    }
    if (listed->value("data_type", "TYPE_INVALID") != "TYPE_INVALID") whole.erase("data_type");
    if (!member(*listed, "dims").empty()) {
      whole.erase("dims");
      whole.erase("reshape");
    }
    listed->update(whole);
  };
  for (const TensorInfo& input : engine.inputs()) fill("input", input, !is_sequence_control(input.name));
  // A configuration that lists some outputs hides the others.
  const bool lists_no_output = member(json_, "output").empty();
  for (const TensorInfo& output : engine.outputs()) fill("output", output, lists_no_output);
  if (max_batch_size > 1 && !json_.contains("sequence_batching") && !json_.contains("dynamic_batching"))
    json_["dynamic_batching"] = json::object();

  const std::string text = json_.dump();
  Message* message = nullptr;
  check(TRITONSERVER_MessageNewFromSerializedJson(&message, text.data(), text.size()));
  const OwnedMessage owned(message, TRITONSERVER_MessageDelete);
  check(TRITONBACKEND_ModelSetConfig(handle_, kConfigVersion, message));
}

void Config::check_against(const Engine& engine) const {
  for (const json& entry : member(json_, "input")) check_tensor("input", entry, engine.inputs());
  for (const json& entry : member(json_, "output")) check_tensor("output", entry, engine.outputs());
  for (const TensorInfo& input : engine.inputs()) {
    if (find("input", input.name) == nullptr && !is_sequence_control(input.name))
      refuse_config(fmt::format("the configuration lacks the model's input \"{}\"", input.name),
                    "list it, or let Triton complete the configuration");
  }
}

std::vector<DataType> Config::types_of(const char* role, const std::vector<TensorInfo>& tensors) const {
  std::vector<DataType> types;
  for (const TensorInfo& tensor : tensors) {
    const json* entry = find(role, tensor.name);
    types.push_back(type_named(entry != nullptr ? entry->value("data_type", "") : "").value_or(tensor.type));
  }
  return types;
}

const json* Config::find(const char* role, const std::string& name) const {
  for (const json& entry : member(json_, role)) {
    if (entry["name"] == name) return &entry;
  }
  return nullptr;
}

bool Config::is_sequence_control(const std::string& name) const {
  const json& controls = member(member(json_, "sequence_batching"), "control_input");
  return std::any_of(controls.begin(), controls.end(),
                     [&](const json& control) { return control["name"] == name; });
}

Sizes Config::shape_of(const json& entry) const {
  Sizes shape(max_batch_size() > 0 ? 1 : 0, -1);
  for (const json& size :
       entry.contains("reshape") ? member(entry["reshape"], "shape") : member(entry, "dims"))
    shape.push_back(size.get<std::int64_t>());
  return shape;
}

void Config::check_tensor(const char* role, const json& entry, const std::vector<TensorInfo>& tensors) const {
  const std::string name = entry["name"], subject = fmt::format("the {} \"{}\"", role, name);
  const auto tensor = std::ranges::find(tensors, name, &TensorInfo::name);
  if (tensor == tensors.end()) {
    std::vector<std::string> names;
    for (const TensorInfo& each : tensors) names.push_back(each.name);
    refuse_config(fmt::format("the configuration has {}, but the model does not", subject),
                  fmt::format("name one of \"{}\"", fmt::join(names, "\", \"")));
  }
  const std::string type_name = entry.value("data_type", "");
  if (const std::optional<DataType> type = type_named(type_name); !type || !converts(*type, tensor->type))
    refuse_config(fmt::format("{} is configured as {}, but the model has {}", subject, type_name,
                              config_name_of(tensor->type)),
                  "change its data_type");
  if (entry.value("allow_ragged_batch", false) || entry.value("is_shape_tensor", false))
    refuse_config(fmt::format("{} is ragged or a shape tensor, which Pumice does not support", subject),
                  "take that setting out; the parameter \"values\" fixes an input that decides a shape");
  const Sizes configured = shape_of(entry), real = open_shape(*tensor);
  const auto agree = [](std::int64_t a, std::int64_t b) { return a < 0 || b < 0 || a == b; };
  if (!std::ranges::equal(configured, real, agree))
    refuse_config(fmt::format("{} is configured as [{}], but the model has [{}]", subject,
                              fmt::join(configured, ", "), fmt::join(real, ", ")),
                  "change its dims, which leave the first axis out if max_batch_size is above 0");
}

}  // namespace pumice::triton
