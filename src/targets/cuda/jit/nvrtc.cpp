#include "targets/cuda/jit/nvrtc.h"

#include <dlfcn.h>
#include <glob.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/errors.h"
#include "base/files.h"
#include "runtime/program.h"
#include "targets/cuda/jit/kernel_library.h"
#include "targets/cuda/jit/nvrtc_folders.h"
#include "targets/cuda/runtime/driver.h"

namespace pumice::cuda {
namespace {

constexpr const char* kInstallNvrtc =
    "run scripts/setup, or `pip install nvidia-cuda-nvrtc` beside Pumice's Python package (with -cu12 for a "
    "CUDA 12 driver), or install the CUDA toolkit and set CUDA_HOME; an engine that is already built needs "
    "none";

struct Nvrtc {
  std::string path;
  int major = 0, minor = 0;
  std::vector<int> architectures;

  int (*create)(Handle*, const char* source, const char* name, int, const char* const* headers,
                const char* const* names);
  int (*destroy)(Handle*);
  int (*compile)(Handle, int, const char* const* options);
  struct Result {
    int (*size)(Handle, std::size_t*);
    int (*get)(Handle, char*);
  } log, ptx, cubin;
};

std::vector<std::string> matching_paths(const std::string& pattern) {
  glob_t found{};
  std::vector<std::string> paths;
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0)
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

std::vector<std::string> added_nvrtc_folders;

/// The loader's own search first; then toolkits; then NVIDIA's Python package, beside Pumice's or where the
/// set-up puts it.
std::vector<std::string> nvrtc_paths(int major) {
  const std::string name = fmt::format("libnvrtc.so.{}", major);
  std::vector<std::string> folders, paths{name};
  if (const char* home = std::getenv("CUDA_HOME")) folders.push_back(fmt::format("{}/lib64", home));
  folders.emplace_back("/usr/local/cuda*/lib64");
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&kernel_library), &library) != 0) {
    const std::string own = library.dli_fname;
    const std::string own_folder = own.substr(0, own.rfind('/') + 1);
    folders.push_back(own_folder + "../../nvidia/*/lib");
    folders.push_back(own_folder + "../.venv/lib/python3*/site-packages/nvidia/*/lib");
  }
  folders.insert(folders.end(), added_nvrtc_folders.begin(), added_nvrtc_folders.end());
  for (const std::string& folder : folders)
    for (std::string& path : matching_paths(fmt::format("{}/{}", folder, name)))
      paths.push_back(std::move(path));
  return paths;
}

std::optional<Nvrtc> open_nvrtc(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;
  // NVRTC loads its built-ins by name alone, so outside the loader's path they must be there already.
  if (const std::size_t slash = path.rfind('/'); slash != std::string::npos)
    for (const std::string& builtins : matching_paths(path.substr(0, slash) + "/libnvrtc-builtins.so.*"))
      dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);

  Nvrtc nvrtc{path};
  bool complete = true;
  auto bind = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    complete &= function != nullptr;
  };
  int (*version)(int*, int*) = nullptr;
  int (*architecture_count)(int*) = nullptr;
  int (*architectures)(int*) = nullptr;
  bind(version, "nvrtcVersion");
  bind(architecture_count, "nvrtcGetNumSupportedArchs");
  bind(architectures, "nvrtcGetSupportedArchs");
  bind(nvrtc.create, "nvrtcCreateProgram");
  bind(nvrtc.destroy, "nvrtcDestroyProgram");
  bind(nvrtc.compile, "nvrtcCompileProgram");
  bind(nvrtc.log.size, "nvrtcGetProgramLogSize");
  bind(nvrtc.log.get, "nvrtcGetProgramLog");
  bind(nvrtc.ptx.size, "nvrtcGetPTXSize");
  bind(nvrtc.ptx.get, "nvrtcGetPTX");
  bind(nvrtc.cubin.size, "nvrtcGetCUBINSize");
  bind(nvrtc.cubin.get, "nvrtcGetCUBIN");
  int count = 0;
  if (!complete || version(&nvrtc.major, &nvrtc.minor) != 0 || architecture_count(&count) != 0)
    return std::nullopt;
  nvrtc.architectures.resize(count);
  architectures(nvrtc.architectures.data());
  return nvrtc;
}

const std::optional<Nvrtc>& find_nvrtc() {
  static const std::optional<Nvrtc> kFound = []() -> std::optional<Nvrtc> {
    // A driver for CUDA 12 cannot load what CUDA 13 compiles.
    const Driver* driver = find_driver().driver;
    const bool prefers_12 = driver != nullptr && driver->version < 13000;
    for (const int major : {prefers_12 ? 12 : 13, prefers_12 ? 13 : 12})
      for (const std::string& path : nvrtc_paths(major))
        if (auto nvrtc = open_nvrtc(path)) return nvrtc;
    return std::nullopt;
  }();
  return kFound;
}

const Nvrtc& require_nvrtc() {
  const std::optional<Nvrtc>& nvrtc = find_nvrtc();
  if (!nvrtc)
    throw Error(ErrorKind::DeviceUnavailable, "no-nvrtc",
                "building for a GPU needs NVRTC (libnvrtc.so.12 or .13), which was not found", kInstallNvrtc);
  return *nvrtc;
}

Bytes fetch_result(const Nvrtc::Result& result, Handle program) {
  std::size_t size = 0;
  if (result.size(program, &size) != 0 || size == 0) return {};
  Bytes bytes(size);
  result.get(program, reinterpret_cast<char*>(bytes.data()));
  return bytes;
}

}  // namespace

void add_nvrtc_folder(std::string folder) { added_nvrtc_folders.push_back(std::move(folder)); }

bool nvrtc_supports(int sm) {
  const std::vector<int>& known = require_nvrtc().architectures;
  return std::find(known.begin(), known.end(), sm) != known.end();
}

CompiledKernel compile_kernel(const std::string& source, int target, int sm) {
  const Nvrtc& nvrtc = require_nvrtc();
  if (!nvrtc_supports(sm))
    throw Error(ErrorKind::DeviceUnavailable, "no-nvrtc",
                fmt::format("NVRTC {}.{} does not know sm_{}", nvrtc.major, nvrtc.minor, sm),
                "check --target, or install a later CUDA");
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
  const int status = nvrtc.compile(program, static_cast<int>(std::size(options)), options);
  const Bytes log = fetch_result(nvrtc.log, program);
  CompiledKernel kernel{fetch_result(nvrtc.cubin, program), fetch_result(nvrtc.ptx, program),
                        std::string(log.text().substr(0, log.text().find('\0')))};
  nvrtc.destroy(&program);
  if (status != 0 && kernel.log.find(kPluginSourceName) != std::string::npos)
    bad_input("custom-operator", "NVRTC refused a plugin's CUDA source:\n" + kernel.log,
              "correct the plugin; see docs/plugins.md");
  if (status != 0)
    internal_error(fmt::format("NVRTC {}.{} refused a kernel for sm_{}:\n{}\n{}", nvrtc.major, nvrtc.minor,
                               sm, kernel.log, source));
  return kernel;
}

const std::string& compiler_identity() {
  static const std::string kIdentity = [] {
    std::string library;
    for (const KernelFile& file : kernel_library()) library += file.text;
    return fmt::format("NVRTC {}.{} {}", require_nvrtc().major, require_nvrtc().minor, fingerprint(library));
  }();
  return kIdentity;
}

DeviceStatus compiler_status() {
  const std::optional<Nvrtc>& nvrtc = find_nvrtc();
  if (!nvrtc) return {.description = "libnvrtc.so.12 or .13 was not found", .fix = kInstallNvrtc};
  return {.available = true,
          .description = fmt::format("NVRTC {}.{} ({})", nvrtc->major, nvrtc->minor, nvrtc->path)};
}

}  // namespace pumice::cuda
