#include "dla_prepare/preparation.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "targets/dla/placement.h"
#include "targets/dla/profiles/operators.h"

namespace pumice::prepare {
namespace {

/// An open NVDLA has no table of operators, so the rewrites keep to the oldest Jetson's.
dla::Profile jetson_profile(const BuildOptions& build) {
  const dla::Profile own = dla::profile_of(build);
  return own.jetson != nullptr ? own : dla::profile_of({.target = "xavier"});
}

}  // namespace

Preparation::Preparation(onnx::edit::Model& edited, const BuildOptions& build, const BuildOptions& probe)
    : Editor(edited, probe), target_(build), profile_(jetson_profile(build)), at_own_batch_(edited, build) {}

void Preparation::place() {
  causes_.clear();
  suspects_.clear();
  const dla::Placement placement = dla::place(onnx::import_model(model.to_file(), target_), target_);
  subgraphs_.assign(placement.subgraphs, {});
  for (const dla::NodePlacement& placed : placement.nodes) {
    if (placed.subgraph >= 0) subgraphs_[placed.subgraph].insert(placed.node.name);
    for (const Decision& cause : placed.causes)
      if (cause.rule != "dla-subgraphs" && cause.rule != "dla-memory-pool")
        causes_.emplace(placed.node.name, cause.rule);
    for (const Decision& warning : placed.warnings)
      if (warning.rule == "dla-known-fault" || warning.rule == "dla-untested-width")
        suspects_.insert(placed.node.name);
  }
}

bool Preparation::falls_back(const EditNode& node, std::string_view rule) const {
  const auto [first, last] = causes_.equal_range(node.name);
  return std::any_of(first, last, [&](const auto& cause) { return rule.empty() || cause.second == rule; });
}

void Preparation::forget(const EditNode& node) {
  causes_.erase(node.name);
  suspects_.erase(node.name);
  reasons.erase(node.name);
}

bool Preparation::takes(const std::string& op_type) const {
  return !dla::why_not_operator({"", op_type}, profile_);
}

std::optional<Tensor> Preparation::known(const std::string& tensor) const {
  if (std::optional<Tensor> value = constant(tensor)) return value;
  std::optional<Tensor> probed = tensors.value_at_these_shapes(tensor);
  const std::optional<Tensor> own = at_own_batch_.value_at_these_shapes(tensor);
  return probed && own && probed->bytes().text() == own->bytes().text() ? probed : std::nullopt;
}

std::optional<Ints> Preparation::known_list(const EditNode& node, const std::string& attribute,
                                            std::size_t input) const {
  if (node.input(input).empty()) return node.integers(attribute);
  const std::optional<Tensor> value = known(node.input(input));
  return value ? std::optional(to_ints(*value)) : std::nullopt;
}

std::nullopt_t Preparation::decline(const EditNode& node, std::string why) {
  reasons[node.name] = std::move(why);
  return std::nullopt;
}

Replacement::Replacement(Preparation& preparation, const EditNode& node)
    : model_(preparation.model), node_(node), type_(DataType::Float32) {
  for (const std::string& output : node.outputs)
    if (preparation.is_activation(output)) type_ = preparation.tensors.type(output);
}

std::string Replacement::add(const std::string& op_type, std::vector<std::string> inputs,
                             Attributes attributes) {
  return model_.add(node_.name + "_" + lower_case(op_type), op_type, std::move(inputs),
                    std::move(attributes));
}

std::string Replacement::floats(const Ints& shape, const std::vector<float>& values) {
  return model_.add_constant(node_.name + "_constant", float_tensor(shape, values).cast(type_));
}

std::string Replacement::integers(const Ints& shape, const Ints& values) {
  return model_.add_constant(node_.name + "_constant", int64_tensor(shape, values));
}

std::string Replacement::clip(const std::string& x, float low, float high) {
  if (model_.opset() < 11) return add("Clip", {x}, {{"min", low}, {"max", high}});
  return add("Clip", {x, floats({}, {low}), floats({}, {high})});
}

std::string Replacement::over_axes(const std::string& op_type, const std::string& x, const Ints& axes) {
  if (model_.opset() < 13) return add(op_type, {x}, {{"axes", axes}});
  return add(op_type, {x, integers({std::ssize(axes)}, axes)});
}

std::string Replacement::slice(const std::string& x, const Ints& axes, const Ints& starts, const Ints& ends) {
  if (model_.opset() < 10) return add("Slice", {x}, {{"axes", axes}, {"starts", starts}, {"ends", ends}});
  const Ints count{std::ssize(axes)};
  return add("Slice", {x, integers(count, starts), integers(count, ends), integers(count, axes)});
}

void Replacement::finish(const std::vector<std::string>& results) {
  model_.remove(node_);
  bool is_named = false;
  for (std::size_t i = 0; i < results.size() && i < node_.outputs.size(); ++i) {
    if (node_.outputs[i].empty()) continue;
    model_.rename(results[i], node_.outputs[i]);
    EditNode last = *model_.producer(node_.outputs[i]);
    if (!std::exchange(is_named, true)) last.name = node_.name;
    model_.update(std::move(last));
  }
}

bool is_plain_activation(const EditNode& node) {
  return is_one_of(
      node, {"Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Abs", "Neg"});
}

}  // namespace pumice::prepare
