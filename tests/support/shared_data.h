// Large test data lies in a folder `shared` beside the source tree, which a checkout need not have.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <string>

namespace pumice::test {

/// shared_path("data/models/mnist-8/model.onnx").
inline std::string shared_path(const std::string& relative) {
  return std::string(PUMICE_SOURCE_DIR) + "/../shared/" + relative;
}

inline bool has_shared(const std::string& relative) {
  return access(shared_path(relative).c_str(), R_OK) == 0;
}

}  // namespace pumice::test

#define SKIP_WITHOUT_SHARED(relative) \
  if (!::pumice::test::has_shared(relative)) GTEST_SKIP() << "needs " << ::pumice::test::shared_path(relative)
