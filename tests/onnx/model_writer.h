// Writes small ONNX models in protobuf's wire format, and so shares nothing with the reader that they test.
#pragma once

#include <string>
#include <vector>

#include "base/numbers.h"
#include "onnx/import.h"

namespace pumice::test {

using Names = std::vector<std::string>;

std::string wire_field(std::uint64_t field, std::int64_t number);
std::string wire_field(std::uint64_t field, std::string_view contents);

class ModelWriter {
 public:
  explicit ModelWriter(int opset = 13) : opset_(opset) {}

  /// A size of -1 is the open dimension "n".
  ModelWriter& input(const std::string& name, const Ints& shape, DataType type = DataType::Float32);
  ModelWriter& weight(const std::string& name, const Tensor& tensor);
  /// The node has no name. `attributes` come from the functions below.
  ModelWriter& node(const std::string& op_type, const Names& inputs, const Names& outputs,
                    const Names& attributes = {});
  ModelWriter& output(const std::string& name);

  const std::string& graph() const { return graph_; }
  onnx::ModelFile file() const;

 private:
  int opset_;
  std::string graph_;
};

std::string int_attribute(const std::string& name, std::int64_t value);
std::string ints_attribute(const std::string& name, const Ints& values);
std::string text_attribute(const std::string& name, const std::string& value);
std::string graph_attribute(const std::string& name, const ModelWriter& graph);

}  // namespace pumice::test
