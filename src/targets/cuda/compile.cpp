// The GPU target: finds the GPU and the compiler that the planner needs.
#include <fmt/core.h>

#include "targets/common/compile_segment.h"

#include "targets/cuda/jit/nvrtc.h"
#include "targets/cuda/planner.h"
#include "targets/cuda/runtime/launch.h"

namespace pumice::cuda {
namespace {

const Rule kTuning(
    "gpu-tuning",
    "Kernels are timed on this machine's GPU where it can run the target's code, even if it is a later one. "
    "Otherwise, and with --no-tune, a cost model of a typical card chooses them.");

const Rule kDriver("gpu-driver",
                   "An engine needs a driver for the major version of CUDA whose NVRTC compiled it, or a "
                   "later one. So a named "
                   "target gets the oldest NVRTC that suits it, unless --nvrtc names one.");

/// This machine's GPU, if it runs the code that the options ask for. A Jetson's kernels are timed only on
/// that Jetson, since another GPU would favour other ones.
std::optional<Gpu> gpu_to_build_on(const BuildOptions& options) {
  if (options.target.empty()) return Gpu::open(options.gpu);
  const Driver* driver = find_driver().driver;
  int count = 0;
  if (options.gpu == 0 && (driver == nullptr || driver->device_count(&count) != 0 || count == 0))
    return std::nullopt;
  const Gpu gpu = Gpu::open(options.gpu);
  if (is_board(options.target) && board_of(gpu) != options.target) return std::nullopt;
  return runs_on(named_target(options.target).sm, gpu.sm()) ? std::optional(gpu) : std::nullopt;
}

Nvrtc choose_nvrtc(const BuildOptions& options, int sm) {
  if (!options.nvrtc.empty()) return nvrtc_at(options.nvrtc, sm);
  if (options.target.empty()) return nvrtc_for_this_machine(sm);
  Nvrtc oldest = nvrtc_for_another_machine(sm);
  if (sm == 87 && oldest.version >= 13000 && options.notice)
    options.notice(
        "only NVRTC 13 was found, so JetPack 6 cannot load this engine; scripts/setup fetches NVRTC 12.2, "
        "and --nvrtc names another");
  return oldest;
}

Decision driver_decision(const Nvrtc& nvrtc, int sm) {
  const bool is_13 = nvrtc.version >= 13000;
  const char* release = sm == 87   ? (is_13 ? "JetPack 7" : "JetPack 6")
                        : is_13    ? "release 580"
                        : sm < 100 ? "release 525"
                                   : "release 570";
  return kDriver.applied(fmt::format("it needs a driver for CUDA {} ({}) or later, since {} compiled it",
                                     nvrtc.version / 1000, release, nvrtc.name()));
}

}  // namespace

Segment compile(Graph graph, const BuildOptions& options) {
  const std::optional<Gpu> gpu = gpu_to_build_on(options);
  const bool tunes = gpu && options.tune && !options.plan_only;
  Target target = options.target.empty() ? target_of(*gpu) : named_target(options.target);
  if (tunes || (gpu && gpu->sm() == target.sm)) target = as_run_on(target, *gpu);

  const DiskCache cache(options);
  const Nvrtc nvrtc = options.plan_only ? Nvrtc() : choose_nvrtc(options, target.sm);
  if (!options.plan_only && !nvrtc.has_float8()) target.features &= ~kFloat8;
  KernelCompiler compiler(nvrtc, target.sm, cache, options.progress);
  // A cubin for this machine spares its driver from compiling the PTX. A GPU that is newer than NVRTC gets
  // none.
  const int local_sm = gpu && nvrtc.supports(gpu->sm()) ? gpu->sm() : target.sm;
  const CompileKernels for_engine = [&](const std::vector<std::string>& sources) {
    return compiler.compile(
        sources, local_sm == target.sm ? std::vector{target.sm} : std::vector{target.sm, local_sm});
  };

  Segment segment;
  if (tunes) {
    const TuningGpu on{
        *gpu,
        target.sm,
        [&](const auto& sources) { return compiler.compile(sources, {local_sm}); },
        cache,
        fmt::format("{} {} {} {}\n", gpu->name(), gpu->driver().version, target.sm, nvrtc.identity()),
        options.progress,
        options.notice};
    segment = segment_by_timing(std::move(graph), target, options, on, for_engine);
    segment.decisions.push_back(kTuning.applied(
        fmt::format("kernels for sm_{} were timed and checked on {}", target.sm, gpu->name())));
    if (gpu->sm() != target.sm && options.notice)
      options.notice(fmt::format(
          "kernels for sm_{} were timed on {} (sm_{}); for another card, build there or with --no-tune",
          target.sm, gpu->name(), gpu->sm()));
  } else {
    segment = assemble(schedule_by_estimate(std::move(graph), target, options), target, options, for_engine);
    segment.decisions.push_back(
        kTuning.declined(fmt::format("kernels were chosen by a cost model of {}", target.card),
                         gpu ? "build without --no-tune" : "build on that GPU to have them timed"));
  }
  if (!options.plan_only) segment.decisions.push_back(driver_decision(nvrtc, target.sm));
  segment.roofline = roofline_of(target);
  return segment;
}

}  // namespace pumice::cuda
