#include "onnxruntime/write_model.h"

#include <fmt/format.h>
#include <schema.pb.h>

#include <algorithm>
#include <array>
#include <climits>
#include <set>

namespace pumice::ort {
namespace {

void write_nodes(const std::vector<Ort::ConstNode>& nodes, proto::GraphProto& graph);

/// Those of a type that Pumice lacks keep their type, so that the importer can say so.
void write_tensor(const Ort::ConstValue& value, proto::TensorProto& tensor) {
  const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
  tensor.set_data_type(type.GetElementType());
  for (const std::int64_t size : type.GetShape()) tensor.add_dims(size);
  if (type.GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)
    tensor.set_raw_data(value.GetTensorRawData(), value.GetTensorSizeInBytes());
}

void write_initializer(const Ort::ConstValueInfo& constant, proto::GraphProto& graph) {
  Ort::ConstValue value;
  Ort::ThrowOnError(constant.GetInitializer(value));
  proto::TensorProto& tensor = *graph.add_initializer();
  tensor.set_name(constant.GetName());
  write_tensor(value, tensor);
}

/// Null if ONNX Runtime knows nothing of its type.
const OrtTypeInfo* type_info_of(const Ort::ConstValueInfo& value) {
  const OrtTypeInfo* type = nullptr;
  const Ort::Status status(Ort::GetApi().GetValueInfoTypeInfo(value, &type));
  return status.IsOK() ? type : nullptr;
}

void declare(const Ort::ConstValueInfo& value, proto::ValueInfoProto& declared) {
  declared.set_name(value.GetName());
  const std::optional<InferredType> type = tensor_type_of(value);
  if (!type) {
    const Ort::ConstTypeInfo other(type_info_of(value));
    const ONNXType kind = other != nullptr ? other.GetONNXType() : ONNX_TYPE_UNKNOWN;
    if (kind == ONNX_TYPE_SEQUENCE) declared.mutable_type()->mutable_sequence_type();
    if (kind == ONNX_TYPE_MAP) declared.mutable_type()->mutable_map_type();
    if (kind == ONNX_TYPE_OPTIONAL) declared.mutable_type()->mutable_optional_type();
    return;
  }
  proto::TypeProto::Tensor& tensor = *declared.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(type->element);
  if (!type->has_rank) return;
  proto::TensorShapeProto& shape = *tensor.mutable_shape();
  for (std::size_t axis = 0; axis < type->shape.size(); ++axis) {
    if (type->shape[axis] >= 0) {
      shape.add_dim()->set_dim_value(type->shape[axis]);
    } else {
      shape.add_dim()->set_dim_param(type->size_names[axis]);
    }
  }
}

template <class T>
T single_value(const Ort::ConstOpAttr& attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <class T>
std::vector<T> listed_values(const Ort::ConstOpAttr& attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return values;
}

/// One of another kind stays empty, and an operator that needs it refuses its node.
void write_attribute(const Ort::ConstOpAttr& from, proto::AttributeProto& to) {
  to.set_name(from.GetName());
  switch (from.GetType()) {
    case ORT_OP_ATTR_INT: return to.set_i(single_value<std::int64_t>(from));
    case ORT_OP_ATTR_FLOAT: return to.set_f(single_value<float>(from));
    case ORT_OP_ATTR_STRING: return to.set_s(single_value<std::string>(from));
    case ORT_OP_ATTR_INTS:
      for (const std::int64_t value : listed_values<std::int64_t>(from)) to.add_ints(value);
      return;
    case ORT_OP_ATTR_FLOATS:
      for (const float value : listed_values<float>(from)) to.add_floats(value);
      return;
    case ORT_OP_ATTR_STRINGS:
      for (const std::string& value : listed_values<std::string>(from)) to.add_strings(value);
      return;
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      Ort::ThrowOnError(from.GetTensorAttributeAsOrtValue(tensor));
      return write_tensor(tensor.GetConst(), *to.mutable_t());
    }
    default: return;
  }
}

void write_subgraph(const Ort::ConstGraph& from, proto::GraphProto& to) {
  for (const Ort::ConstValueInfo& input : from.GetInputs()) declare(input, *to.add_input());
  for (const Ort::ConstValueInfo& output : from.GetOutputs()) declare(output, *to.add_output());
  for (const Ort::ConstValueInfo& constant : from.GetInitializers()) {
    if (!constant.IsFromOuterScope()) write_initializer(constant, to);
  }
  write_nodes(from.GetNodes(), to);
}

void write_nodes(const std::vector<Ort::ConstNode>& nodes, proto::GraphProto& graph) {
  for (const Ort::ConstNode& from : nodes) {
    proto::NodeProto& to = *graph.add_node();
    to.set_name(from.GetName());
    to.set_op_type(from.GetOperatorType());
    to.set_domain(from.GetDomain());
    for (const std::string& name : names_of(from.GetInputs())) to.add_input(name);
    for (const std::string& name : names_of(from.GetOutputs())) to.add_output(name);
    for (const Ort::ConstOpAttr& attribute : from.GetAttributes()) {
      if (attribute.GetType() != ORT_OP_ATTR_GRAPH) write_attribute(attribute, *to.add_attribute());
    }
    for (const auto& [name, subgraph] : from.GetSubgraphs()) {
      proto::AttributeProto& attribute = *to.add_attribute();
      attribute.set_name(name);
      write_subgraph(subgraph, *attribute.mutable_g());
    }
  }
}

Bytes serialised(const proto::ModelProto& model) {
  const std::size_t size = model.ByteSizeLong();
  if (size > INT_MAX) {
    throw Error(ErrorKind::Unsupported, "model-too-large",
                fmt::format("the model has {} MiB, and the provider takes at most 2 GiB", size >> 20),
                "build it with `pumice build`, and run it with Pumice's own API");
  }
  Bytes bytes(size);
  model.SerializeToArray(bytes.data(), static_cast<int>(size));
  return bytes;
}

}  // namespace

std::optional<InferredType> tensor_type_of(const Ort::ConstValueInfo& value) {
  const Ort::ConstTypeInfo type(type_info_of(value));
  if (type == nullptr || type.GetONNXType() != ONNX_TYPE_TENSOR) return std::nullopt;
  const Ort::ConstTensorTypeAndShapeInfo tensor = type.GetTensorTypeAndShapeInfo();
  const std::vector<const char*> names = tensor.GetSymbolicDimensions();
  return InferredType{
      tensor.GetElementType(), tensor.HasShape(), tensor.GetShape(), {names.begin(), names.end()}};
}

bool can_pass(const Ort::ConstValueInfo& value) {
  constexpr std::array kTypes{DataType::Float32, DataType::UInt8,   DataType::Int8,   DataType::UInt16,
                              DataType::Int16,   DataType::Int32,   DataType::Int64,  DataType::Bool,
                              DataType::Float16, DataType::Float64, DataType::UInt32, DataType::UInt64,
                              DataType::BFloat16};
  const std::optional<InferredType> type = tensor_type_of(value);
  return type && std::ranges::count(kTypes, static_cast<DataType>(type->element)) != 0;
}

Bytes write_model(const Ort::ConstGraph& graph, const std::vector<Ort::ConstNode>& nodes,
                  const std::vector<Ort::ConstValueInfo>& inputs,
                  const std::vector<Ort::ConstValueInfo>& outputs) {
  proto::ModelProto model;
  model.set_ir_version(graph.GetOnnxIRVersion());
  for (const Ort::OperatorSet& opset : graph.GetOperatorSets()) {
    proto::OperatorSetIdProto& entry = *model.add_opset_import();
    entry.set_domain(opset.domain);
    entry.set_version(opset.version);
  }
  proto::GraphProto& written = *model.mutable_graph();
  for (const Ort::ConstValueInfo& input : inputs) declare(input, *written.add_input());
  for (const Ort::ConstValueInfo& output : outputs) declare(output, *written.add_output());
  std::set<std::string> constants;
  for (const Ort::ConstNode& node : nodes) {
    for (const Ort::ConstValueInfo& value : values_read_by(node)) {
      if (value.IsConstantInitializer() && constants.insert(value.GetName()).second)
        write_initializer(value, written);
    }
  }
  write_nodes(nodes, written);
  return serialised(model);
}

Bytes with_input_shapes(const Bytes& model, const InputShapes& shapes) {
  proto::ModelProto parsed;
  parsed.ParseFromArray(model.data(), static_cast<int>(model.size()));
  for (proto::ValueInfoProto& input : *parsed.mutable_graph()->mutable_input()) {
    if (!shapes.contains(input.name())) continue;
    proto::TensorShapeProto& shape = *input.mutable_type()->mutable_tensor_type()->mutable_shape();
    shape.Clear();
    for (const std::int64_t size : shapes.at(input.name())) {
      proto::TensorShapeProto::Dimension& declared = *shape.add_dim();
      if (size >= 0) declared.set_dim_value(size);
    }
  }
  return serialised(parsed);
}

}  // namespace pumice::ort
