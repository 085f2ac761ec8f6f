#include "targets/cuda/jit/nvrtc.h"

#include <algorithm>
#include <clocale>

#include "base/errors.h"
#include "base/files.h"
#include "targets/cuda/jit/kernel_library.h"
#include "targets/cuda/runtime/driver.h"

namespace pumice::cuda {
namespace {

Bytes fetch_result(const Nvrtc::Result& result, Handle program) {
  std::size_t size = 0;
  if (result.size(program, &size) != 0 || size == 0) return {};
  Bytes bytes(size);
  result.get(program, reinterpret_cast<char*>(bytes.data()));
  return bytes;
}

}  // namespace

std::string Nvrtc::name() const { return fmt::format("NVRTC {}.{}", version / 1000, version % 1000 / 10); }

bool Nvrtc::supports(int sm) const {
  // Earlier ones know Hopper, but run its wgmma instructions one by one.
  if (sm == 90 && version < 12020) return false;
  return std::find(architectures.begin(), architectures.end(), sm) != architectures.end();
}

std::string Nvrtc::identity() const {
  static const std::string kLibrary = [] {
    std::string library;
    for (const KernelFile& file : kernel_library()) library += file.text;
    return fingerprint(library);
  }();
  return fmt::format("{} {}", name(), kLibrary);
}

CompiledKernel compile_kernel(const Nvrtc& nvrtc, const std::string& source, int target, int sm) {
  std::vector<const char*> names, texts;
  for (const KernelFile& file : kernel_library()) names.push_back(file.name), texts.push_back(file.text);
  Handle program = nullptr;
  ensure(nvrtc.create(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(),
                      names.data()) == 0,
         "NVRTC takes a program");

  const std::string architecture = fmt::format("-arch=sm_{}{}", sm, target == 90 ? "a" : ""),
                    family = fmt::format("-DPUMICE_SM={}", target);
  const char* options[] = {"-std=c++20",         "-default-device",    "-w",
                           "--ptxas-options=-v", architecture.c_str(), family.c_str()};
  // NVRTC 12.2 leaves its thread in the locale "C", and a Python program would then write its files in ASCII.
  const locale_t locale = uselocale(nullptr);
  const int status = nvrtc.compile(program, static_cast<int>(std::size(options)), options);
  uselocale(locale);
  const Bytes log = fetch_result(nvrtc.log, program);
  CompiledKernel kernel{fetch_result(nvrtc.cubin, program), fetch_result(nvrtc.ptx, program),
                        std::string(log.text().substr(0, log.text().find('\0')))};
  nvrtc.destroy(&program);
  if (status != 0 && kernel.log.find(kPluginSourceName) != std::string::npos)
    bad_input("custom-operator", "NVRTC refused a plugin's CUDA source:\n" + kernel.log,
              "correct the plugin; see docs/plugins.md");
  if (status != 0)
    internal_error(
        fmt::format("{} refused a kernel for sm_{}:\n{}\n{}", nvrtc.name(), sm, kernel.log, source));
  return kernel;
}

}  // namespace pumice::cuda
