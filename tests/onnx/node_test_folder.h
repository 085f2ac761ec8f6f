// Where the node tests of the `onnx` package are.
#pragma once

#include <string>
#include <vector>

namespace pumice::test {

/// The folder that --onnx-tests=FOLDER names, or else the one in .venv. Empty if there is none.
std::string node_test_folder();

/// Sorted.
std::vector<std::string> paths_matching(const std::string& pattern);

}  // namespace pumice::test
