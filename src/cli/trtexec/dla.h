// trtexec's flags and log lines for the DLA.
#pragma once

#include "cli/flags.h"
#include "cli/trtexec/arguments.h"
#include "pumice/engine.h"

namespace pumice::trtexec {

/// --useDLACore, --allowGPUFallback and --layerDeviceTypes, and Pumice's own --dlaTarget and --jetpack.
void add_dla_flags(const Arguments& arguments, cli::BuildFlags& flags);
/// Checks --memPoolSize, and gives a DLA's pools their sizes.
void set_memory_pools(const Arguments& arguments, BuildOptions& options);
/// For a loaded engine, whose core may be chosen anew.
void check_dla_core(const Arguments& arguments, const Engine& engine);

/// The layers that fall back, with their causes, and the subgraphs.
void log_dla_placement(const Engine& engine);

}  // namespace pumice::trtexec
