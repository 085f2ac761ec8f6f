#include "report/model_nodes.h"

#include <algorithm>

#include "api/building.h"
#include "onnx/model.h"
#include "report/summary.h"
#include "runtime/engine_state.h"

namespace pumice::report {
namespace {

std::int64_t integer_attribute(const onnx::ModelNode& node, std::string_view name, std::int64_t otherwise) {
  for (const onnx::Attribute& attribute : node.attributes)
    if (attribute.name == name && !attribute.integers.empty()) return attribute.integers.front();
  return otherwise;
}

}  // namespace

ModelNodes::ModelNodes(const Engine& engine) {
  if (!engine.state().file.has_model()) return;
  const onnx::ModelFile file = model_of(engine.state().file);
  const onnx::Model model = onnx::parse_model(file.proto, file.path);
  std::unordered_map<std::string_view, const Ints*> constants;
  for (const onnx::StoredTensor& tensor : model.graph.initializers) constants[tensor.name] = &tensor.shape;
  for (const onnx::ModelNode& node : model.graph.nodes) {
    if (node.op_type == "Constant" && !node.outputs.empty() && !node.attributes.empty() &&
        !node.attributes.front().tensors.empty())
      constants[node.outputs.front()] = &node.attributes.front().tensors.front().shape;
    NodeFacts facts{node.op_type};
    const auto second = node.inputs.size() > 1 ? constants.find(node.inputs[1]) : constants.end();
    if (second != constants.end() && node.op_type == "Conv" && second->second->size() > 2) {
      facts.weights = *second->second;
      facts.groups = std::max<std::int64_t>(integer_attribute(node, "group", 1), 1);
    }
    by_name_.emplace(node.name, std::move(facts));
  }
}

std::vector<const NodeFacts*> ModelNodes::of(const Layer& layer) const {
  std::vector<const NodeFacts*> known;
  for (const std::string& node : layer.nodes)
    if (const auto entry = by_name_.find(node); entry != by_name_.end()) known.push_back(&entry->second);
  return known;
}

std::string ModelNodes::label(const Layer& layer) const {
  const auto product = std::ranges::find_if(layer.nodes, [&](const std::string& node) {
    const auto entry = by_name_.find(node);
    const std::string_view op = entry != by_name_.end() ? std::string_view(entry->second.op_type) : "";
    return op == "Conv" || op == "Gemm" || op == "MatMul";
  });
  return layer_label(layer, product != layer.nodes.end() ? product - layer.nodes.begin() : 0);
}

}  // namespace pumice::report
