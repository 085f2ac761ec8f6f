#pragma once

#include "engine/plan.h"
#include "targets/cuda/plan/schedule.h"

namespace pumice::cuda {

/// Gives a kernel for each source.
using CompileKernels = std::function<std::vector<Kernel>(const std::vector<std::string>& sources)>;

/// From a schedule whose jobs have been chosen: plans the memory, packs the constants and compiles the
/// kernels. With BuildOptions::plan_only the segment has no program.
Segment assemble(Schedule schedule, const Target& target, const BuildOptions& options,
                 const CompileKernels& compile);

}  // namespace pumice::cuda
