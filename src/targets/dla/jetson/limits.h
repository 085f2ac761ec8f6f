// The documented limits of a Jetson's DLA.
#pragma once

#include "targets/dla/buffer.h"
#include "targets/dla/division.h"

namespace pumice::dla {

/// Gives each of onnx_units() every cause for which TensorRT would keep it off the DLA.
void apply_jetson_limits(const Graph& graph, std::span<Unit> units, const Job& job);

/// Of a 2-D Conv with fixed shapes.
BufferNeed buffer_need(const Graph& graph, const Node& conv, bool is_int8);
/// Whether the convolution fits, with the arithmetic.
Decision check_buffer(const BufferNeed& need);

/// The model's own scale for the value, or the calibration's.
std::optional<float> scale_of(const Graph& graph, ValueId value, const BuildOptions& options);

}  // namespace pumice::dla
