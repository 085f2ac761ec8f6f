// The type and shape of every tensor of a model, as the importer finds them.
#pragma once

#include "onnx/edit/model.h"

namespace pumice::onnx::edit {

/// It describes the model as it was when this was made.
class Tensors {
 public:
  /// At the optimum shapes and the values of `options`. An open batch is 1.
  Tensors(const Model& model, const BuildOptions& options);

  /// False for a sequence, and for a name that is newer than this.
  bool has(const std::string& tensor) const { return entries_.contains(tensor); }
  /// As ONNX has it: a QuantizeLinear gives integers.
  DataType type(const std::string& tensor) const;
  const Ints& shape(const std::string& tensor) const;
  /// Whether its values depend on the model's inputs, or on their shapes where the model leaves any open.
  bool varies(const std::string& tensor) const;
  /// Whether they are two names for one value, as an Identity's input and output are.
  bool is_alias(const std::string& a, const std::string& b) const {
    return has(a) && has(b) && entry(a).value == entry(b).value;
  }
  /// Its value if it does not vary, however it is computed: through Reshape, Transpose, Q/DQ and so on.
  std::optional<Tensor> constant(const std::string& tensor) const;
  /// Also what follows from the inputs' shapes, at these shapes.
  std::optional<Tensor> value_at_these_shapes(const std::string& tensor) const;

 private:
  struct Entry {
    DataType type;
    Ints shape;
    bool varies;
    ValueId value;
  };
  struct Imported;

  const Entry& entry(const std::string& tensor) const;

  std::shared_ptr<Imported> imported_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace pumice::onnx::edit
