// An engine's inputs and outputs in other types and layouts than its model's: BuildOptions::io_types,
// io_layouts and carry. The conversions are ordinary nodes, which the passes fold into their neighbours.
#pragma once

#include "onnx/import.h"
#include "onnx/model.h"

namespace pumice::onnx {

/// From the model's inputs to the engine's.
void apply_port_options(const BuildOptions& options, std::vector<DeclaredInput>& inputs);
Declaration with_port_layout(const BuildOptions& options, Declaration input);

/// `import` lowers the model, under options whose shapes are in the model's own order.
Graph import_with_ports(const ModelFile& model, const BuildOptions& options,
                        const std::function<Graph(const BuildOptions&)>& import);

}  // namespace pumice::onnx
