// `pumice build --loadable-dir`.
#pragma once

#include <string>
#include <vector>

#include "pumice/engine.h"

namespace pumice::cli {

/// Before the build: only an open NVDLA has loadables.
void check_loadable_dir(const std::string& folder, const BuildOptions& options);

/// Writes subgraph_0.nvdla, subgraph_1.nvdla, ..., all of them or none, and gives a line for each.
std::string write_loadables(const Engine& engine, const std::string& folder);

}  // namespace pumice::cli
