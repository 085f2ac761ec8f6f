#pragma once

#include <set>

#include "ir/graph.h"
#include "pumice/options.h"

namespace pumice {

/// What a target multiplies in, besides FP32, FP16 and INT8. Any other gets the same values in wider types.
struct NarrowProducts {
  bool bfloat16 = false, float8 = false;
  /// An FP16 MatMul may then have constant Int8 codes for its weights, which are marked as narrowed.
  bool packed_weights = false;
};

/// Chooses the storage of each float value, after fusion. The graph's inputs and outputs keep their types.
///
/// A Conv or MatMul multiplies in FP16 exactly where its weights (input 1) are then Float16, and in INT8
/// where data and weights are both quantized. A target rounds the data of an FP16 product, if it is wider,
/// as it lays it out. Biases and other small constants stay Float32.
///
/// Afterwards a Conv or MatMul has either Int8 or Float8 data with constant weights of that type about zero,
/// scaled as a whole or by output channel, or neither quantized. Besides those, only the primitives that
/// as_loops() covers, apart from ConvTranspose, read or write quantized values. An If or a Loop is given its
/// inputs as its subgraphs store them.
///
/// The nodes `in_floats` take no scale from a calibration, unless --layer-precision insists.
void assign_precision(Graph& graph, const BuildOptions& options, Device device,
                      const std::set<NodeId>& in_floats = {}, NarrowProducts products = {});

/// Whether it is INT8 or FP8, which a calibration gives its scales.
constexpr bool takes_scales(Precision precision) {
  return precision == Precision::Int8 || precision == Precision::Fp8;
}
/// Whether any layer is asked to run in one of those.
bool takes_scales(const BuildOptions& options);

/// Whether an engine with these options may have tensors that the build makes FP16 or BF16.
bool may_use_halves(const BuildOptions& options);

/// The precision that the user asks of the node: that of the last of `layer_precisions` that matches one of
/// its ONNX nodes, or else the build's.
Precision precision_of(const Node& node, const BuildOptions& options);

}  // namespace pumice
