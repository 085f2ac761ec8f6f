#include "onnx/edit/tensors.h"

#include <algorithm>

#include "base/text.h"
#include "onnx/inputs.h"
#include "onnx/operator_table.h"

namespace pumice::onnx::edit {
namespace {

bool is_open(const Declaration* input) {
  return !input->shape || std::any_of(input->shape->begin(), input->shape->end(),
                                      [](const DeclaredSize& each) { return each.size < 0; });
}

/// The names of the tensors that are computed from the model's inputs.
std::set<std::string> downstream_of_inputs(const Model& model) {
  std::set<std::string> found(model.inputs().begin(), model.inputs().end());
  const auto is_found = [&](const std::string& name) { return found.contains(name); };
  for (const Node* node : model.nodes())
    if (std::any_of(node->inputs.begin(), node->inputs.end(), is_found) ||
        std::any_of(node->outer_reads.begin(), node->outer_reads.end(), is_found))
      for (const std::string& output : node->outputs)
        if (!output.empty()) found.insert(output);
  return found;
}

}  // namespace

/// The builder stays, to compute constants when they are asked for.
struct Tensors::Imported {
  Imported(ModelFile model, const BuildOptions& given)
      : file(std::move(model)),
        parsed(parse_model(file.proto, file.path)),
        options{.shapes = given.shapes, .values = given.values},
        import{file, parsed, options},
        builder(import) {
    options.shapes.insert(given.max_shapes.begin(), given.max_shapes.end());
    options.shapes.insert(given.min_shapes.begin(), given.min_shapes.end());
  }

  ModelFile file;
  onnx::Model parsed;
  BuildOptions options;
  Import import;
  Builder builder;
};

Tensors::Tensors(const Model& model, const BuildOptions& options)
    : imported_(std::make_shared<Imported>(model.to_file(), options)) {
  check_operators(imported_->parsed);
  ModelGraph& graph = imported_->parsed.graph;
  graph.outputs.clear();
  for (const std::string& input : model.inputs()) graph.outputs.push_back({.name = input});
  for (const StoredTensor& tensor : graph.initializers) graph.outputs.push_back({.name = tensor.name});
  for (const ModelNode& node : graph.nodes)
    for (const std::string& output : node.outputs)
      if (!output.empty()) graph.outputs.push_back({.name = output});

  Builder& builder = imported_->builder;
  const Items items = Scope(builder, imported_->parsed.opsets).lower(graph, bind_inputs(builder));
  const std::vector<const Declaration*> inputs = true_inputs(graph);
  // Where all sizes are fixed, what follows from them alone is a constant like any other.
  const bool are_sizes_fixed = std::none_of(inputs.begin(), inputs.end(), is_open) && options.values.empty();
  const std::set<std::string> downstream = downstream_of_inputs(model);
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!items[i].tensor) continue;
    const Array x = *items[i].tensor;
    const std::string& name = graph.outputs[i].name;
    Entry entry{
        x.element(), {}, downstream.contains(name) && !(are_sizes_fixed && builder.is_constant(x)), x.id};
    for (const Dim& size : x.shape()) entry.shape.push_back(builder.typical(size));
    entries_.emplace(name, std::move(entry));
  }
}

const Tensors::Entry& Tensors::entry(const std::string& tensor) const {
  const auto found = entries_.find(tensor);
  if (found == entries_.end()) internal_error("an edit asks about an unknown tensor, " + in_quotes(tensor));
  return found->second;
}

DataType Tensors::type(const std::string& tensor) const { return entry(tensor).type; }
const Ints& Tensors::shape(const std::string& tensor) const { return entry(tensor).shape; }
bool Tensors::varies(const std::string& tensor) const { return entry(tensor).varies; }

std::optional<Tensor> Tensors::constant(const std::string& tensor) const {
  return has(tensor) && !varies(tensor) ? value_at_these_shapes(tensor) : std::nullopt;
}

std::optional<Tensor> Tensors::value_at_these_shapes(const std::string& tensor) const {
  if (!has(tensor)) return std::nullopt;
  return imported_->builder.constant_value({&imported_->builder, entry(tensor).value});
}

}  // namespace pumice::onnx::edit
