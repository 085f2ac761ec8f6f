// A quick, seeded run of what scripts/fuzz does at length: a damaged file is read or refused, and nothing
// else.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "api/building.h"
#include "base/files.h"
#include "io/npy.h"
#include "onnx/fuzz_readers.h"
#include "onnx/model_writer.h"
#include "onnx/node_test_folder.h"
#include "pumice/build.h"
#include "support/tensors.h"

namespace pumice::test {
namespace {

/// Gives how many of the changed files were read. --gtest_shuffle --gtest_repeat=N tries others.
int mutate_and_read(std::string_view reader_name, std::string_view original, int count) {
  const auto readers = fuzzed_readers();
  const FuzzedReader& reader = *std::find_if(
      readers.begin(), readers.end(), [&](const FuzzedReader& each) { return each.name == reader_name; });
  const int seed = testing::GTEST_FLAG(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0;
  std::mt19937 random(original.size() + 100003 * static_cast<std::size_t>(seed));
  int read = 0;
  for (int i = 0; i < count; ++i) {
    std::string changed(original);
    for (int changes = 1 + i % 3; changes > 0; --changes) {
      changed = reader.name == "onnx" ? mutate_message(changed, random) : mutate_bytes(changed, random);
    }
    try {
      read += accepts(reader, changed) ? 1 : 0;
    } catch (const std::exception& fault) {
      const std::string path = fmt::format("{}{}-{}", testing::TempDir(), reader.name, fingerprint(changed));
      write_file_atomically(path, changed);
      ADD_FAILURE() << path << ": " << fault.what();
    }
  }
  return read;
}

void expect_some_read_and_some_refused(std::string_view reader, std::string_view original, int count) {
  const int read = mutate_and_read(reader, original, count);
  EXPECT_GT(read, 0);
  EXPECT_LT(read, count);
}

onnx::ModelFile model_to_mutate() {
  return ModelWriter()
      .input("x", {-1, 2, 6, 6})
      .weight("w", random_tensor({2, 2, 3, 3}))
      .weight("shape", int64_tensor({2}, Ints{0, -1}))
      .node("Conv", {"x", "w"}, {"c"}, {ints_attribute("pads", {1, 1, 1, 1})})
      .node("Add", {"c", "x"}, {"a"})
      .node("MaxPool", {"a"}, {"p"},
            {ints_attribute("kernel_shape", {2, 2}), text_attribute("auto_pad", "SAME_UPPER")})
      .node("Reshape", {"p", "shape"}, {"r"})
      .node("Softmax", {"r"}, {"y"}, {int_attribute("axis", 1)})
      .output("y")
      .file();
}

TEST(Mutation, OfAnOnnxModel) {
  expect_some_read_and_some_refused("onnx", model_to_mutate().proto.text(), 3000);
}

TEST(Mutation, OfEveryOperatorsNodeTest) {
  if (node_test_folder().empty()) GTEST_SKIP() << "needs the onnx package in .venv, or --onnx-tests=FOLDER";
  int read = 0;
  for (const std::string& path : paths_matching(node_test_folder() + "/*/model.onnx")) {
    read += mutate_and_read("onnx", read_file(path, "model").text(), 6);
  }
  EXPECT_GT(read, 0);
}

TEST(Mutation, OfAnEngine) {
  const std::string path = fmt::format("{}mutation-{}.engine", testing::TempDir(), getpid());
  build_engine(
      model_to_mutate(),
      {.device = Device::Cpu, .min_shapes = {{"x", {1, 2, 6, 6}}}, .max_shapes = {{"x", {4, 2, 6, 6}}}}, {})
      .save(path);
  expect_some_read_and_some_refused("engine", read_file(path, "engine").text(), 3000);
  std::remove(path.c_str());
}

TEST(Mutation, OfANumPyFile) {
  const std::string path = fmt::format("{}mutation-{}.npy", testing::TempDir(), getpid());
  io::write_npy(path, random_tensor({2, 3}));
  expect_some_read_and_some_refused("npy", read_file(path, "tensor").text(), 5000);
  std::remove(path.c_str());
}

TEST(Mutation, OfACalibrationCache) {
  expect_some_read_and_some_refused(
      "calibration", "TRT-8600-EntropyCalibration2\r\nimage:0: 3c00f9f4\n\nconv: 3DD5BE9B\n", 5000);
}

}  // namespace
}  // namespace pumice::test
