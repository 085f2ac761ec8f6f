#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pumice/options.h"

namespace pumice {

/// Something that the compiler did, or declined to do, and why.
struct Decision {
  std::string rule;  ///< A stable id, such as "pad-into-conv".
  bool applied = false;
  std::string why;         ///< The facts, with their numbers and the model's own names.
  std::string fix;         ///< What the user can change, if anything.
  double cost_ms = 0;      ///< What declining costs, where the time is known.
  double extra_bytes = 0;  ///< What declining adds to memory traffic, where only that is known.
};

struct LayerSparsity {
  bool pattern = false;    ///< The weights are 2:4.
  bool permitted = false;  ///< The device has a sparse kernel for this layer.
  bool used = false;
};

/// A tensor that a layer reads or writes.
struct LayerTensor {
  std::string name;  ///< The model's, or a made-up one that starts with "%".
  DataType type = DataType::Float32;
  std::vector<std::int64_t> shape;  ///< At the optimum shapes, with its axes in the model's order.
};

/// How a convolution or a pool slides over its input. Each list has an entry for each spatial axis.
struct LayerWindow {
  std::vector<std::int64_t> size, strides, dilations, pads_before, pads_after;
  std::int64_t groups = 1;
};

/// One step of an engine: a kernel on a GPU, a primitive or a loop on a CPU.
struct Layer {
  std::string name;
  std::vector<std::string> nodes;  ///< The ONNX nodes that it stands for.
  std::string operation;           ///< "Conv", "Pointwise", ...
  Device device = Device::Cpu;
  std::string precision;  ///< Of its arithmetic: "fp32", "tf32", "fp16", "int8", "int64", ...
  std::string kernel;
  double time_ms = 0;
  bool time_measured = false;             ///< Otherwise it is estimated.
  double operations = 0;                  ///< Useful ones at the optimum shapes; a multiply-add is two.
  double padded_operations = 0;           ///< Those that the kernel does, with the padding of its tiles.
  double bytes = 0;                       ///< Each input read once and each output written once.
  std::optional<LayerSparsity> sparsity;  ///< For a layer with weights.
  std::vector<Decision> decisions;
  std::vector<LayerTensor> inputs, outputs;  ///< Constants are left out.
  /// Of one group of a convolution, or of a matrix product with constant weights. Otherwise 0.
  std::int64_t input_channels = 0, output_channels = 0;
  std::optional<LayerWindow> window;
  int dla_subgraph = -1;  ///< Counted from 0, for a layer on a DLA.
};

}  // namespace pumice
