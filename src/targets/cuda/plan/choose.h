// Chooses each job's kernel: a cost model ranks the candidates and, with a GPU, the best few are timed.
#pragma once

#include "targets/cuda/jit/kernel_compiler.h"
#include "targets/cuda/plan/schedule.h"

namespace pumice::cuda {

void choose_by_estimate(Schedule& schedule);

void choose_by_timing(Schedule& schedule, const Gpu& gpu, const Target& target, KernelCompiler& compiler,
                      const DiskCache& cache, const BuildOptions& options);

}  // namespace pumice::cuda
