// From protobuf's classes to our own structures.
#include <charconv>
#include <climits>
#include <cstring>

#include <google/protobuf/io/coded_stream.h>
#include <schema.pb.h>

#include "base/errors.h"
#include "base/text.h"
#include "onnx/limits.h"
#include "onnx/model.h"
#include "onnx/operator_table.h"

namespace pumice::onnx {
namespace {

std::string canonical_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

/// The first `width` bytes of each number, which are its low ones.
template <class Number>
Bytes low_bytes(const google::protobuf::RepeatedField<Number>& numbers, std::size_t width) {
  Bytes bytes(numbers.size() * width);
  for (int i = 0; i < numbers.size(); ++i) std::memcpy(bytes.data() + i * width, &numbers[i], width);
  return bytes;
}

Bytes take_data(proto::TensorProto& tensor) {
  if (!tensor.raw_data().empty()) {
    const std::shared_ptr<std::string> raw(tensor.release_raw_data());
    return {raw->data(), raw->size(), raw};
  }
  switch (tensor.data_type()) {
    case proto::TensorProto::FLOAT: return low_bytes(tensor.float_data(), 4);
    case proto::TensorProto::DOUBLE: return low_bytes(tensor.double_data(), 8);
    case proto::TensorProto::INT64: return low_bytes(tensor.int64_data(), 8);
    case proto::TensorProto::UINT64: return low_bytes(tensor.uint64_data(), 8);
    case proto::TensorProto::UINT32: return low_bytes(tensor.uint64_data(), 4);
    case proto::TensorProto::INT32: return low_bytes(tensor.int32_data(), 4);
    case proto::TensorProto::INT16:
    case proto::TensorProto::UINT16:
    case proto::TensorProto::FLOAT16:
    case proto::TensorProto::BFLOAT16: return low_bytes(tensor.int32_data(), 2);
    default: return low_bytes(tensor.int32_data(), 1);
  }
}

std::uint64_t byte_count_in(const proto::StringStringEntryProto& entry, const std::string& tensor) {
  const std::string& text = entry.value();
  std::uint64_t number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (parsed.ec != std::errc() || parsed.ptr != text.data() + text.size()) {
    bad_input("external-data",
              fmt::format("tensor {} gives {} as the {} of its data, which is not a number of bytes",
                          in_quotes(tensor), in_quotes(text), entry.key()),
              "export the model again");
  }
  return number;
}

ExternalData external_data_of(const proto::TensorProto& tensor) {
  ExternalData external;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") external.location = entry.value();
    if (entry.key() == "offset") external.offset = byte_count_in(entry, tensor.name());
    if (entry.key() == "length") external.length = byte_count_in(entry, tensor.name());
  }
  return external;
}

Declaration declaration_of(const proto::ValueInfoProto& info) {
  Declaration declared{.name = info.name()};
  if (info.type().has_sequence_type()) declared.other_kind = "a sequence";
  if (info.type().has_map_type()) declared.other_kind = "a map";
  if (info.type().has_optional_type()) declared.other_kind = "an optional value";
  if (info.type().has_sparse_tensor_type()) declared.other_kind = "a sparse tensor";
  const auto& type = info.type().tensor_type();
  declared.element = type.elem_type();
  if (!type.has_shape()) return declared;
  declared.shape.emplace();
  for (const auto& dim : type.shape().dim()) {
    declared.shape->push_back({dim.has_dim_value() ? dim.dim_value() : -1, dim.dim_param()});
  }
  return declared;
}

Opsets opsets_of(const google::protobuf::RepeatedPtrField<proto::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const auto& entry : imports) opsets[canonical_domain(entry.domain())] = entry.version();
  return opsets;
}

/// It takes the weights out of the messages, so that they are never held twice.
class ProtoConverter {
 public:
  std::map<std::string, std::string> external_files;

  StoredTensor tensor(proto::TensorProto& from) {
    StoredTensor to{from.name(), from.data_type(), {from.dims().begin(), from.dims().end()}, take_data(from)};
    if (from.data_location() == proto::TensorProto::EXTERNAL) {
      to.external = external_data_of(from);
      external_files.emplace(to.external->location, to.name);
    }
    return to;
  }

  ModelGraph graph(proto::GraphProto& from) {
    ModelGraph to;
    for (const auto& input : from.input()) to.inputs.push_back(declaration_of(input));
    for (const auto& output : from.output()) to.outputs.push_back(declaration_of(output));
    for (auto& each : *from.mutable_initializer()) to.initializers.push_back(tensor(each));
    for (auto& each : *from.mutable_sparse_initializer()) to.initializers.push_back(sparse_tensor(each));
    for (auto& each : *from.mutable_node()) to.nodes.push_back(node(each));
    return to;
  }

  ModelFunction function(proto::FunctionProto& from) {
    ModelFunction to{.opsets = opsets_of(from.opset_import())};
    for (const std::string& input : from.input()) to.body.inputs.push_back({.name = input});
    for (const std::string& output : from.output()) to.body.outputs.push_back({.name = output});
    for (auto& each : *from.mutable_node()) to.body.nodes.push_back(node(each));
    for (auto& each : *from.mutable_attribute_proto()) to.defaults.push_back(attribute(each));
    return to;
  }

 private:
  StoredTensor sparse_tensor(proto::SparseTensorProto& from) {
    StoredTensor to{
        from.values().name(), from.values().data_type(), {from.dims().begin(), from.dims().end()}};
    to.sparse_parts = {tensor(*from.mutable_values()), tensor(*from.mutable_indices())};
    return to;
  }

  Attribute attribute(proto::AttributeProto& from) {
    Attribute to{from.name(),
                 from.ref_attr_name(),
                 {from.ints().begin(), from.ints().end()},
                 {from.floats().begin(), from.floats().end()},
                 {from.strings().begin(), from.strings().end()}};
    // A writer that uses proto3 leaves out a value that is zero or empty.
    if (from.has_i() || from.type() == proto::AttributeProto::INT) to.integers = {from.i()};
    if (from.has_f() || from.type() == proto::AttributeProto::FLOAT) to.reals = {from.f()};
    if (from.has_s() || from.type() == proto::AttributeProto::STRING) to.texts = {from.s()};
    if (from.has_t()) to.tensors.push_back(tensor(*from.mutable_t()));
    if (from.has_sparse_tensor()) to.tensors.push_back(sparse_tensor(*from.mutable_sparse_tensor()));
    if (from.has_g()) to.graphs.push_back(graph(*from.mutable_g()));
    return to;
  }

  ModelNode node(proto::NodeProto& from) {
    ModelNode to{from.name(),
                 from.op_type(),
                 canonical_domain(from.domain()),
                 from.overload(),
                 {from.input().begin(), from.input().end()},
                 {from.output().begin(), from.output().end()}};
    for (const std::string& output : to.outputs) {
      if (to.name.empty() && !output.empty()) to.name = to.op_type + ":" + output;
    }
    if (to.name.empty()) to.name = to.op_type + ":";
    for (auto& each : *from.mutable_attribute()) to.attributes.push_back(attribute(each));
    return to;
  }
};

bool parse_message(const Bytes& file, google::protobuf::MessageLite& message) {
  if (file.size() == 0 || file.size() > INT_MAX) return false;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(file.data()),
                                                static_cast<int>(file.size()));
  // A subgraph is three messages deep. One level more lets a model just past the limit be told so by name.
  stream.SetRecursionLimit(3 * (kDeepestNesting + 1) + 8);
  return message.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage();
}

}  // namespace

Model parse_model(const Bytes& file, const std::string& path) {
  proto::ModelProto from;
  if (!parse_message(file, from) || !from.has_graph() || from.opset_import().empty()) {
    refuse_model_file(file.text(), path);
  }
  ProtoConverter convert;
  Model model{convert.graph(*from.mutable_graph()), opsets_of(from.opset_import())};
  // This domain has only ever had one opset, and ONNX Runtime does not ask a model to name it.
  model.opsets.emplace(kOrtDomain, 1);
  order_nodes(model.graph);
  for (auto& each : *from.mutable_functions()) {
    ModelFunction function = convert.function(each);
    function.opsets.insert(model.opsets.begin(), model.opsets.end());
    order_nodes(function.body);
    model.functions[function_key(canonical_domain(each.domain()), each.name(), each.overload())] =
        std::move(function);
  }
  model.external_files = std::move(convert.external_files);
  for (const auto& entry : from.metadata_props()) model.metadata[entry.key()] = entry.value();
  return model;
}

StoredTensor parse_tensor(const Bytes& file, const std::string& path) {
  proto::TensorProto from;
  if (!parse_message(file, from) || from.data_type() == 0) {
    bad_input("tensor-file", fmt::format("{} is not an ONNX TensorProto", in_quotes(path)),
              "save the tensor with onnx.save_tensor or numpy.save");
  }
  StoredTensor tensor = ProtoConverter().tensor(from);
  if (tensor.name.empty()) tensor.name = path;
  return tensor;
}

std::string function_key(const std::string& domain, const std::string& name, const std::string& overload) {
  return domain + '\0' + name + '\0' + overload;
}

const ModelFunction* Model::function_for(const ModelNode& node) const {
  if (functions.empty()) return nullptr;
  const auto found = functions.find(function_key(node.domain, node.op_type, node.overload));
  return found == functions.end() ? nullptr : &found->second;
}

std::string describe(const ModelNode& node) { return printable(node.op_type) + " " + in_quotes(node.name); }

}  // namespace pumice::onnx
