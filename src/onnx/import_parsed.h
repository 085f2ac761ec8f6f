#pragma once

#include "onnx/import.h"
#include "onnx/model.h"

namespace pumice::onnx {

/// For a model that is parsed already, or put together from the nodes of one. `model` holds its external
/// data.
Graph import_model(const Model& parsed, const ModelFile& model, const BuildOptions& options);

}  // namespace pumice::onnx
