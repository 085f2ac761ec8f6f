// The GPU target: lower, choose the kernels, assemble.
#include "plan/compile.h"

#include "base/errors.h"
#include "targets/cuda/jit/nvrtc.h"
#include "targets/cuda/plan/assemble.h"
#include "targets/cuda/plan/choose.h"
#include "targets/cuda/plan/lanes.h"
#include "targets/cuda/runtime/launch.h"

namespace pumice::cuda {
namespace {

const Rule kTuning(
    "gpu-tuning",
    "Kernels are timed on this machine's GPU where it can run the target's code, even if it is a later one. "
    "Otherwise, and with --no-tune, a cost model of a typical card chooses them.");

/// This machine's GPU, if it runs the code that the options ask for.
std::optional<Gpu> gpu_to_build_on(const BuildOptions& options) {
  if (options.target.empty()) return Gpu::open(0);
  const Driver* driver = find_driver().driver;
  int count = 0;
  if (driver == nullptr || driver->device_count(&count) != 0 || count == 0) return std::nullopt;
  const Gpu gpu(*driver, 0);
  return runs_on(named_target(options.target).sm, gpu.sm()) ? std::optional(gpu) : std::nullopt;
}

Roofline roofline_of(const Target& target) {
  const double tera = 2e-3 * target.multiprocessors * target.clock_ghz;
  const double fp16 = tera * (target.has_wgmma() ? kWgmmaRate : target.tensor_rate);
  return {target.card,
          target.memory_gb_per_s,
          target.launch_us,
          {{"fp32", tera * target.fp32_rate},
           {"tf32", tera * target.tensor_rate / 2},
           {"fp16", fp16},
           {"int8", std::max(2 * fp16, tera * target.int8_rate())}}};
}

}  // namespace

Segment compile(Graph graph, const BuildOptions& options) {
  const std::optional<Gpu> gpu = gpu_to_build_on(options);
  const bool tunes = gpu && options.tune && !options.plan_only;
  Target target = options.target.empty() ? target_of(*gpu) : named_target(options.target);
  if (tunes || (gpu && gpu->sm() == target.sm)) target = as_run_on(target, *gpu);

  Schedule schedule = make_schedule(std::move(graph), target, options);
  const DiskCache cache(options);
  KernelCompiler compiler(target.sm, cache, options.progress);
  if (tunes) {
    choose_by_timing(schedule, *gpu, target, compiler, cache, options);
    schedule.decisions.push_back(
        kTuning.applied(fmt::format("kernels for sm_{} were timed on {}", target.sm, gpu->name())));
    if (gpu->sm() != target.sm && options.notice)
      options.notice(fmt::format(
          "kernels for sm_{} were timed on {} (sm_{}); for another card, build there or with --no-tune",
          target.sm, gpu->name(), gpu->sm()));
  } else {
    choose_by_estimate(schedule);
    schedule.decisions.push_back(
        kTuning.declined(fmt::format("kernels were chosen by a cost model of {}", target.card),
                         gpu ? "build without --no-tune" : "build on that GPU to have them timed"));
  }

  Segment segment =
      assemble(std::move(schedule), target, options, [&](const std::vector<std::string>& sources) {
        // A cubin for this machine spares its driver from compiling the PTX.
        std::vector<int> gpus{target.sm};
        if (gpu && gpu->sm() != target.sm && nvrtc_supports(gpu->sm())) gpus.push_back(gpu->sm());
        return compiler.compile(sources, gpus);
      });
  if (tunes) keep_lanes_if_faster(segment, *gpu, cache);
  segment.roofline = roofline_of(target);
  return segment;
}

}  // namespace pumice::cuda
