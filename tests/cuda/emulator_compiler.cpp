#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <map>

#include "base/errors.h"
#include "base/files.h"
#include "cuda/emulator.h"
#include "targets/cuda/jit/kernel_library.h"

namespace pumice::test {
namespace {

constexpr const char* kHostHeaders = PUMICE_SOURCE_DIR "/tests/cuda/host";

/// Each kernel has a namespace of its own, after the headers that they share.
std::string host_translation_unit(const std::vector<std::string>& sources) {
  std::string includes, kernels;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    includes += sources[i].substr(0, sources[i].find("\n\n") + 1);
    kernels += fmt::format(
        "#undef {0}\n#define {0} kernel_{1}\nnamespace of_{1} {{\n{2}"
        "extern \"C\" void run_{1}(pumice::test::EmulatedMachine& on, const void* arguments) {{\n"
        "  machine = &on;\n  kernel_{1}(*static_cast<const Arguments*>(arguments));\n}}\n}}\n",
        cuda::kEntryPoint, i, sources[i]);
  }
  return includes + kernels;
}

std::string all_host_headers() {
  std::string text;
  for (const cuda::KernelFile& file : cuda::kernel_library()) text += file.text;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(kHostHeaders))
    if (entry.is_regular_file()) text += read_file(entry.path(), "header").text();
  return fingerprint(text);
}

/// Libraries are kept beside the test program, so that running the tests again is quick.
void* load_host_library(const std::string& code) {
  static const std::string kHeaders = all_host_headers();
  const std::string folder =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "emulated-kernels";
  const std::string library = fmt::format("{}/{}.so", folder, fingerprint(kHeaders + code));
  if (!file_exists(library)) {
    make_folders(folder);
    const std::string stem = fmt::format("{}.{}", library, getpid());
    write_file_atomically(stem + ".cpp", code);
    const std::string command = fmt::format(
        "c++ -std=c++20 -Og -w -shared -fPIC -fno-strict-aliasing -fno-exceptions "
        "-fvisibility-inlines-hidden -fno-gnu-unique "
        "-fsanitize=alignment -fsanitize-undefined-trap-on-error -nodefaultlibs -DPUMICE_SM={0} -I'{1}' "
        "-I'{2}/kernels' "
        "'{3}.cpp' -o '{3}' && mv '{3}' '{4}' && rm '{3}.cpp'",
        kEmulatedSm, kHostHeaders, PUMICE_SOURCE_DIR, stem, library);
    ensure(std::system(command.c_str()) == 0, "the kernels compile for the host");  // NOLINT(cert-env33-c)
  }
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) internal_error(dlerror());
  return handle;
}

}  // namespace

bool can_compile_for_emulator() { return is_folder(kHostHeaders); }

std::vector<cuda::Kernel> compile_for_emulator(const std::vector<std::string>& sources) {
  static std::map<std::string, void*> entries;
  std::vector<std::string> missing;
  for (const std::string& source : sources)
    if (!entries.contains(source)) missing.push_back(source);
  void* library = missing.empty() ? nullptr : load_host_library(host_translation_unit(missing));
  for (std::size_t i = 0; i < missing.size(); ++i)
    entries[missing[i]] = dlsym(library, fmt::format("run_{}", i).c_str());

  std::vector<cuda::Kernel> kernels;
  for (const std::string& source : sources)
    kernels.push_back({{{kEmulatedSm, Bytes::copy_of(&entries.at(source), sizeof(void*))}}});
  return kernels;
}

}  // namespace pumice::test
