#include "onnx/node_test_folder.h"

#include <glob.h>

#include <fstream>

namespace pumice::test {

std::vector<std::string> paths_matching(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

std::string node_test_folder() {
  constexpr std::string_view kFlag = "--onnx-tests=";
  std::ifstream arguments("/proc/self/cmdline");
  for (std::string argument; std::getline(arguments, argument, '\0');) {
    if (argument.starts_with(kFlag)) return argument.substr(kFlag.size());
  }
  const std::vector<std::string> found =
      paths_matching(PUMICE_SOURCE_DIR "/.venv/lib/python*/site-packages/onnx/backend/test/data/node");
  return found.empty() ? "" : found.front();
}

}  // namespace pumice::test
