#include "targets/cuda/jit/kernel_compiler.h"

#include <fmt/core.h>

#include "base/parallel.h"

namespace pumice::cuda {

KernelCompiler::KernelCompiler(Nvrtc nvrtc, int target, const DiskCache& cache, Progress progress)
    : nvrtc_(std::move(nvrtc)), target_(target), cache_(cache), progress_(std::move(progress)) {}

// An entry is the PTX, its closing zero, and the cubin.
KernelCompiler::Images KernelCompiler::find_or_compile(const std::string& source, int sm) const {
  const std::string key = fmt::format("{} {} {}\n{}", nvrtc_.identity(), target_, sm, source);
  if (const std::optional<Bytes> entry = cache_.find("kernels", key)) {
    const std::size_t ptx_bytes = entry->text().find('\0') + 1;
    return {Bytes::copy_of(entry->data() + ptx_bytes, entry->size() - ptx_bytes), entry->slice(0, ptx_bytes)};
  }
  const CompiledKernel kernel = compile_kernel(nvrtc_, source, target_, sm);
  cache_.store("kernels", key, std::string(kernel.ptx.text()).append(kernel.cubin.text()));
  return {kernel.cubin, kernel.ptx};
}

std::vector<Kernel> KernelCompiler::compile(const std::vector<std::string>& sources,
                                            const std::vector<int>& gpus) {
  std::vector<decltype(compiled_)::iterator> missing;
  for (const std::string& source : sources)
    for (const int sm : gpus)
      if (const auto [entry, is_new] = compiled_.try_emplace({source, sm}); is_new) missing.push_back(entry);
  run_in_parallel(missing.size(), "compiling kernels", progress_, [&](std::size_t i) {
    missing[i]->second = find_or_compile(missing[i]->first.first, missing[i]->first.second);
  });

  std::vector<Kernel> kernels;
  for (const std::string& source : sources) {
    Kernel& kernel = kernels.emplace_back(Kernel{.ptx = compiled_.at({source, gpus.front()}).ptx});
    for (const int sm : gpus) kernel.cubins.push_back({sm, compiled_.at({source, sm}).cubin});
  }
  return kernels;
}

}  // namespace pumice::cuda
