// Editing what a node reads as a constant. Frameworks leave Q/DQ, Cast and Transpose nodes between a stored
// tensor and its reader: those stay, and whatever else reads the tensor sees no change.
#pragma once

#include "onnx/edit/tensors.h"

namespace pumice::pruning {

using onnx::edit::Model;
using onnx::edit::Tensors;
using OnnxNode = onnx::edit::Node;

/// An input of a node, by OnnxNode::id.
struct InputSite {
  int node = 0;
  std::size_t index = 0;

  bool operator<(const InputSite& other) const {
    return std::pair(node, index) < std::pair(other.node, other.index);
  }
};

/// The values that a quantized constant can take: (code - zero) * scale.
struct Grid {
  /// One, or one for each index along `axis`.
  std::vector<float> scales, zeros;
  int axis = 0;
  float least_code = 0, greatest_code = 0;
  /// The codes are FP8 numbers, and not whole ones.
  bool is_float = false;

  /// Both take and give Float32.
  Tensor codes(const Tensor& values) const;
  Tensor rounded(const Tensor& values) const;
};

/// What to keep of a tensor along an axis, and in what order.
struct Selection {
  int axis = 0;
  /// Several lists each apply to an equal share of the first axis.
  std::vector<Ints> indices;
};

Tensor selected(const Tensor& tensor, const Selection& selection);

/// Why the tensor, which must not vary, cannot be edited. Empty if it can.
std::string why_not_editable(const Model& model, const Tensors& tensors, const std::string& tensor);
/// Its axis is the tensor's own.
std::optional<Grid> grid_of(const Model& model, const Tensors& tensors, const std::string& tensor);

/// The node that computes the input, or a copy of it if anything else reads its output.
const OnnxNode& own_producer(Model& model, InputSite site);

void select_constant(Model& model, const Tensors& tensors, InputSite site, int rank, Selection selection);
/// `values` are Float32, and are stored in the constant's own type, with its own scales.
void assign_constant(Model& model, const Tensors& tensors, InputSite site, const Tensor& values);

}  // namespace pumice::pruning
