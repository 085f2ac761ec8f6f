#pragma once

#include "targets/nvdla/compiler/compiler.h"

namespace pumice::nvdla {

/// Starts each reason for leaving two nodes apart.
constexpr std::string_view kNotFused = "the NVDLA cannot fuse it";

/// Joins the nodes that the hardware runs as one layer, and no others.
void fuse_layers(Graph& graph, const Hardware& hardware, const BuildOptions& options,
                 const Compiler::Offered& offered);

}  // namespace pumice::nvdla
