// ONNX Runtime shows a provider its graphs only piece by piece. Pumice reads ONNX, so they are written as
// that.
#pragma once

#include <optional>

#include "onnxruntime/ort.h"
#include "pumice/options.h"

namespace pumice::ort {

/// A tensor's type, as far as ONNX Runtime has inferred it.
struct InferredType {
  /// ONNX's number, which may be one that DataType lacks.
  int element = 0;
  bool has_rank = false;
  /// An open size is -1, and may have a name.
  std::vector<std::int64_t> shape;
  std::vector<std::string> size_names;
};

/// Nothing if the value is not a tensor, or has no known type.
std::optional<InferredType> tensor_type_of(const Ort::ConstValueInfo& value);

/// Whether it is a tensor that an engine can take or give.
bool can_pass(const Ort::ConstValueInfo& value);

/// A model of these nodes of `graph`, with the constants that they read.
Bytes write_model(const Ort::ConstGraph& graph, const std::vector<Ort::ConstNode>& nodes,
                  const std::vector<Ort::ConstValueInfo>& inputs,
                  const std::vector<Ort::ConstValueInfo>& outputs);

/// The same model, with these shapes declared for its inputs. An open size is -1.
Bytes with_input_shapes(const Bytes& model, const InputShapes& shapes);

}  // namespace pumice::ort
