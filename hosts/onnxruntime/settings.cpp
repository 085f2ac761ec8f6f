#include "onnxruntime/settings.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>

#include "common/runner.h"
#include "onnxruntime/write_model.h"

namespace pumice::ort {
namespace {

/// ONNX Runtime files a provider's options among the session's, under its name in lower case.
constexpr std::string_view kOptionPrefix = "ep.pumiceexecutionprovider.";

void* stream_at(const std::string& text) {
  std::uintptr_t address = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), address);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw Error(ErrorKind::BadInput, "usage", fmt::format("user_compute_stream is \"{}\"", text),
                "give the cudaStream_t as a decimal number");
  }
  return reinterpret_cast<void*>(address);
}

/// In a pattern of Pumice's, only `*` is special.
bool matches_any(const std::string& pattern, const std::vector<NodeInfo>& nodes) {
  std::string escaped;
  for (const char letter : pattern) escaped += letter == '*' ? std::string("*") : std::string{'\\', letter};
  return std::ranges::any_of(
      nodes, [&](const NodeInfo& node) { return fnmatch(escaped.c_str(), node.name.c_str(), 0) == 0; });
}

}  // namespace

Settings::Settings(const OrtSessionOptions* session, int gpu) {
  OrtKeyValuePairs* pairs = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &pairs));
  std::unordered_map<std::string, std::string> entries = Ort::KeyValuePairs(pairs).GetKeyValuePairs();
  context = {entries["ep.context_enable"] == "1", entries["ep.context_embed_mode"] == "1",
             entries["ep.context_file_path"]};

  std::map<std::string, std::string> own;
  for (const auto& [key, text] : entries) {
    if (key.starts_with(kOptionPrefix)) own[key.substr(kOptionPrefix.size())] = text;
  }
  if (const auto given = own.extract("user_compute_stream")) stream = stream_at(given.mapped());
  if (!own.contains("target")) own.try_emplace("device", gpu == hosts::kHostMemory ? "cpu" : "cuda");
  if (gpu > 0) own.try_emplace("gpu", std::to_string(gpu));
  texts_.assign(own.begin(), own.end());
  for (const char* name : {"shapes", "min_shapes", "max_shapes", "values"}) own.erase(name);
  for_parts_.assign(own.begin(), own.end());
}

void Settings::read_for(const Ort::ConstGraph& graph) {
  std::vector<Ort::ConstValueInfo> inputs;
  for (const Ort::ConstValueInfo& input : graph.GetInputs()) {
    if (input.IsConstantInitializer() || !can_pass(input)) continue;
    inputs.push_back(input);
    size_names_[input.GetName()] = tensor_type_of(input)->size_names;
  }
  // The real model may have operators that Pumice refuses, so the options are read against its inputs alone.
  whole_ = Model(write_model(graph, {}, inputs, inputs), texts_).options();
  if (!whole_.io_layouts.empty() || !whole_.io_types.empty() || !whole_.carry.empty()) {
    throw Error(ErrorKind::BadInput, "usage",
                "ONNX Runtime passes tensors in the model's own types and layouts",
                "leave out the options io_types, io_layouts and carry");
  }
}

InputShapes Settings::shapes_for(const InputShapes& given,
                                 const std::vector<Ort::ConstValueInfo>& inputs) const {
  std::map<std::string, std::int64_t> by_size_name;
  for (const auto& [input, shape] : given) {
    const std::vector<std::string>& names = size_names_.at(input);
    for (std::size_t axis = 0; axis < std::min(shape.size(), names.size()); ++axis)
      by_size_name[names[axis]] = shape[axis];
  }
  by_size_name.erase("");
  InputShapes shapes;
  for (const Ort::ConstValueInfo& input : inputs) {
    const std::string name = input.GetName();
    if (given.contains(name)) {
      shapes[name] = given.at(name);
      continue;
    }
    // A tensor from inside the model has a shape if ONNX Runtime traced each of its open sizes to an input's.
    InferredType type = *tensor_type_of(input);
    if (std::ranges::count(type.shape, -1) == 0 || whole_.values.contains(name)) continue;
    for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
      if (type.shape[axis] < 0 && by_size_name.contains(type.size_names[axis]))
        type.shape[axis] = by_size_name[type.size_names[axis]];
    }
    if (std::ranges::count(type.shape, -1) == 0) shapes[name] = type.shape;
  }
  return shapes;
}

void Settings::fit_part(Model& part, const std::vector<Ort::ConstValueInfo>& inputs,
                        bool is_whole_model) const {
  // A saved engine keeps the shapes that it was built for.
  if (part.is_engine()) return;
  BuildOptions& options = part.options();
  options.shapes = shapes_for(whole_.shapes, inputs);
  options.min_shapes = shapes_for(whole_.min_shapes, inputs);
  options.max_shapes = shapes_for(whole_.max_shapes, inputs);
  for (const std::string& name : names_of(inputs)) {
    if (whole_.values.contains(name)) options.values[name] = whole_.values.at(name);
  }
  if (is_whole_model) return;
  const std::vector<NodeInfo> nodes = part.nodes();
  std::erase_if(options.layer_precisions,
                [&](const LayerPrecision& each) { return !matches_any(each.pattern, nodes); });
}

}  // namespace pumice::ort
