// From a Model back to protobuf's classes. Each part starts as a copy of what was read.
#include <algorithm>

#include "onnx/edit/stored_model.h"

namespace pumice::onnx::edit {
namespace {

/// Before this version of the format, every initializer had to be listed as an input.
constexpr int kIrOfPlainInitializers = 4;

void declare_tensor(const Tensor& value, proto::ValueInfoProto& info) {
  proto::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(value.type()));
  type.mutable_shape()->clear_dim();
  for (const std::int64_t size : value.shape()) type.mutable_shape()->add_dim()->set_dim_value(size);
}

void declare_sizes(const Ints& sizes, proto::ValueInfoProto& info) {
  proto::TensorShapeProto& shape = *info.mutable_type()->mutable_tensor_type()->mutable_shape();
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    if (axis == shape.dim_size()) shape.add_dim();
    if (sizes[axis] >= 0) shape.mutable_dim(axis)->set_dim_value(sizes[axis]);
  }
}

void import_domain(const std::string& domain, proto::ModelProto& model) {
  const auto is_it = [&](const proto::OperatorSetIdProto& entry) { return entry.domain() == domain; };
  if (domain.empty() || std::any_of(model.opset_import().begin(), model.opset_import().end(), is_it)) return;
  proto::OperatorSetIdProto& entry = *model.add_opset_import();
  entry.set_domain(domain);
  entry.set_version(1);
}

void write_attributes(const Node& node, const Node& as_read, proto::NodeProto& to) {
  auto& stored = *to.mutable_attribute();
  stored.erase(std::remove_if(stored.begin(), stored.end(),
                              [&](const proto::AttributeProto& each) { return !node.has(each.name()); }),
               stored.end());
  for (proto::AttributeProto& attribute : stored) {
    const std::string name = attribute.name();
    if (node.attributes.at(name) != as_read.attributes.at(name))
      write_attribute(name, node.attributes.at(name), attribute);
  }
  for (const auto& [name, value] : node.attributes)
    if (!as_read.has(name)) write_attribute(name, value, *to.add_attribute());
}

}  // namespace

StoredModel ModelWriter::write(const Model& model) {
  ModelWriter writer(model);
  proto::GraphProto& graph = *writer.to_.proto.mutable_graph();
  graph.clear_node();
  for (const Node* node : model.nodes()) writer.write_node(model.nodes_[node->id], *graph.add_node());
  writer.write_initializers();
  writer.write_inputs();
  return std::move(writer.to_);
}

void ModelWriter::write_tensor(const Tensor& value, proto::TensorProto& to) {
  write_tensor_type(value, to);
  to.clear_raw_data();
  to.clear_float_data();
  to.clear_double_data();
  to.clear_int32_data();
  to.clear_int64_data();
  to.clear_uint64_data();
  to.clear_external_data();
  to.clear_data_location();
  if (value.bytes().size() < kLargeTensorBytes) {
    to.set_raw_data(std::string(value.bytes().text()));
  } else {
    hold_outside(to, value.bytes(), kWasEdited, to_.external);
  }
}

void ModelWriter::write_node(const Model::Entry& entry, proto::NodeProto& to) {
  const Node& node = entry.node;
  if (entry.stored >= 0) to = model_.stored_->proto.graph().node(entry.stored);
  const Node as_read = read_node(to);
  if (!to.name().empty() || node.name != default_name(node)) to.set_name(node.name);
  to.set_op_type(node.op_type);
  if (node.domain != as_read.domain) {
    to.set_domain(node.domain);
    import_domain(node.domain, to_.proto);
  }
  if (node.doc != as_read.doc) to.set_doc_string(node.doc);
  *to.mutable_input() = {node.inputs.begin(), node.inputs.end()};
  *to.mutable_output() = {node.outputs.begin(), node.outputs.end()};
  write_attributes(node, as_read, to);

  const auto value = model_.node_values_.find(node.id);
  if (value == model_.node_values_.end() || !node.is("Constant")) return;
  to.clear_attribute();
  proto::AttributeProto& attribute = *to.add_attribute();
  attribute.set_name("value");
  attribute.set_type(proto::AttributeProto::TENSOR);
  write_tensor(value->second, *attribute.mutable_t());
}

void ModelWriter::write_initializers() {
  proto::GraphProto& graph = *to_.proto.mutable_graph();
  graph.clear_initializer();
  const auto& stored = model_.stored_->proto.graph().initializer();
  for (int i = 0; i < stored.size(); ++i) {
    const auto kept = model_.initializers_.find(stored[i].name());
    if (kept == model_.initializers_.end() || kept->second.stored != i) continue;
    proto::TensorProto& tensor = *graph.add_initializer() = stored[i];
    if (kept->second.value) write_tensor(*kept->second.value, tensor);
  }
  for (const auto& [name, initializer] : model_.initializers_) {
    if (initializer.stored >= 0) continue;
    proto::TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(name);
    write_tensor(*initializer.value, tensor);
  }
}

void ModelWriter::write_inputs() {
  proto::GraphProto& graph = *to_.proto.mutable_graph();
  std::set<std::string> gone;
  for (const auto& tensor : model_.stored_->proto.graph().initializer())
    if (!model_.initializers_.contains(tensor.name())) gone.insert(tensor.name());
  auto& inputs = *graph.mutable_input();
  inputs.erase(
      std::remove_if(inputs.begin(), inputs.end(),
                     [&](const proto::ValueInfoProto& input) { return gone.contains(input.name()); }),
      inputs.end());
  for (proto::ValueInfoProto& input : inputs) {
    if (model_.input_sizes_.contains(input.name()))
      declare_sizes(model_.input_sizes_.at(input.name()), input);
    const auto weight = model_.initializers_.find(input.name());
    if (weight != model_.initializers_.end() && weight->second.value)
      declare_tensor(*weight->second.value, input);
  }
  if (to_.proto.ir_version() >= kIrOfPlainInitializers) return;
  for (const auto& [name, initializer] : model_.initializers_) {
    if (initializer.stored >= 0) continue;
    proto::ValueInfoProto& input = *graph.add_input();
    input.set_name(name);
    declare_tensor(*initializer.value, input);
  }
}

ModelFile Model::to_file() const {
  StoredModel stored = ModelWriter::write(*this);
  const auto message = std::make_shared<std::string>(stored.proto.SerializeAsString());
  return {stored.path, {message->data(), message->size(), message}, std::move(stored.external)};
}

}  // namespace pumice::onnx::edit
