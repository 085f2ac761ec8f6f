#include "onnx/model_writer.h"

namespace pumice::test {
namespace {

std::string wire_varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

}  // namespace

std::string wire_field(std::uint64_t field, std::int64_t number) {
  return wire_varint(field * 8) + wire_varint(number);
}

std::string wire_field(std::uint64_t field, std::string_view contents) {
  return wire_varint(field * 8 + 2) + wire_varint(contents.size()) + std::string(contents);
}

ModelWriter& ModelWriter::input(const std::string& name, const Ints& shape, DataType type) {
  std::string dims;
  for (const std::int64_t size : shape)
    dims += wire_field(1, size < 0 ? wire_field(2, "n") : wire_field(1, size));
  const std::string tensor_type = wire_field(1, static_cast<int>(type)) + wire_field(2, dims);
  graph_ += wire_field(11, wire_field(1, name) + wire_field(2, wire_field(1, tensor_type)));
  return *this;
}

ModelWriter& ModelWriter::weight(const std::string& name, const Tensor& tensor) {
  std::string message;
  for (const std::int64_t size : tensor.shape()) message += wire_field(1, size);
  message += wire_field(2, static_cast<int>(tensor.type())) + wire_field(8, name) +
             wire_field(9, tensor.bytes().text());
  graph_ += wire_field(5, message);
  return *this;
}

ModelWriter& ModelWriter::node(const std::string& op_type, const Names& inputs, const Names& outputs,
                               const Names& attributes) {
  std::string message = wire_field(4, op_type);
  for (const std::string& name : inputs) message += wire_field(1, name);
  for (const std::string& name : outputs) message += wire_field(2, name);
  for (const std::string& attribute : attributes) message += wire_field(5, attribute);
  graph_ += wire_field(1, message);
  return *this;
}

ModelWriter& ModelWriter::output(const std::string& name) {
  graph_ += wire_field(12, wire_field(1, name));
  return *this;
}

onnx::ModelFile ModelWriter::file() const {
  const std::string model = wire_field(1, 8) + wire_field(7, graph_) + wire_field(8, wire_field(2, opset_));
  return {"model.onnx", Bytes::copy_of(model.data(), model.size())};
}

std::string int_attribute(const std::string& name, std::int64_t value) {
  return wire_field(1, name) + wire_field(3, value);
}

std::string ints_attribute(const std::string& name, const Ints& values) {
  std::string message = wire_field(1, name);
  for (const std::int64_t value : values) message += wire_field(8, value);
  return message;
}

std::string text_attribute(const std::string& name, const std::string& value) {
  return wire_field(1, name) + wire_field(4, value);
}

std::string graph_attribute(const std::string& name, const ModelWriter& graph) {
  return wire_field(1, name) + wire_field(6, graph.graph());
}

}  // namespace pumice::test
