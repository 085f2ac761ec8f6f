// The node tests that the `onnx` package ships, on the reference and on each device that is present.
//
// They are looked for in .venv. --onnx-tests=FOLDER names another folder of tests in ONNX's backend layout.
#include <gtest/gtest.h>

#include <algorithm>

#include "base/errors.h"
#include "base/files.h"
#include "onnx/import.h"
#include "onnx/node_test_folder.h"
#include "pumice/build.h"
#include "pumice/devices.h"
#include "reference/interpreter.h"
#include "support/tensors.h"

namespace pumice::onnx {
namespace {

/// The tests whose names start with `tests` are refused, in a message that has `named` in it.
struct ExpectedRefusal {
  std::string_view tests, named;
};

constexpr ExpectedRefusal kExpectedRefusals[] = {
    {"test_adagrad", "Adagrad"},
    {"test_adam", "Adam"},
    {"test_momentum", "Momentum"},
    {"test_nesterov_momentum", "Momentum"},
    {"test_ai_onnx_ml_", "ai.onnx.ml:"},
    {"test_image_decoder", "ImageDecoder"},
    {"test_tfidfvectorizer", "TfIdfVectorizer"},
    {"test_regex_full_match", "RegexFullMatch"},
    {"test_string_", "String"},
    {"test_strnormalizer", "StringNormalizer"},
    {"test_flexattention", "FlexAttention"},
    {"test_bitcast", "BitCast"},
};

/// Before onnx 1.24 these expect what neither ONNX Runtime nor PyTorch computes. test_opsets.py covers them.
constexpr std::string_view kCorrectedTests[] = {"test_resize_downsample_scales_linear_align_corners",
                                                "test_resize_downsample_scales_cubic_align_corners",
                                                "test_maxunpool_export_with_output_shape"};

bool gpu_is_present() {
  const std::vector<DeviceInfo> devices = list_devices();
  return std::any_of(devices.begin(), devices.end(),
                     [](const DeviceInfo& each) { return each.device == Device::Cuda && each.available; });
}

struct NodeCase {
  std::string folder, name;
  /// Nothing for the reference.
  std::optional<Device> device;
};

void PrintTo(const NodeCase& each, std::ostream* out) { *out << each.name; }

std::vector<NodeCase> node_cases(std::optional<Device> device) {
  std::vector<NodeCase> cases;
  const std::string root = test::node_test_folder();
  if (root.empty() || (device == Device::Cuda && !gpu_is_present())) return cases;
  for (const std::string& model : test::paths_matching(root + "/*/model.onnx")) {
    const std::string folder = model.substr(0, model.rfind('/'));
    cases.push_back({folder, folder.substr(root.size() + 1), device});
  }
  return cases;
}

std::vector<Tensor> numbered_tensors(const std::string& stem) {
  std::vector<Tensor> tensors;
  for (std::string path; file_exists(path = fmt::format("{}_{}.pb", stem, tensors.size()));) {
    tensors.push_back(read_tensor_proto(path));
  }
  return tensors;
}

/// With `specialises`, the inputs that decide shapes are given as values.
std::vector<Tensor> run_node_case(const NodeCase& each, const std::string& data_set, bool specialises) {
  const ModelFile model = read_model(each.folder + "/model.onnx");
  const std::vector<DeclaredInput> declared = declared_inputs(model);
  const std::vector<Tensor> given = numbered_tensors(data_set + "/input");
  BuildOptions options{
      .device = each.device.value_or(Device::Cpu), .threads = 1, .tune = false, .check_bounds = true};
  std::vector<Tensor> inputs;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    if (specialises && declared[i].decides_shapes) {
      options.values[declared[i].name] = given.at(i);
    } else {
      options.shapes[declared[i].name] = given.at(i).shape();
      inputs.push_back(given[i]);
    }
  }
  if (each.device) return build_engine(model.path, options).create_context().run(inputs);
  const Graph graph = import_model(model, options);
  graph.validate();
  return reference::run(graph, inputs);
}

/// Values are fixed only where they must be, so that as much as possible runs on the device.
std::vector<Tensor> node_case_outputs(const NodeCase& each, const std::string& data_set) {
  try {
    return run_node_case(each, data_set, false);
  } catch (const Error& error) {
    if (error.id() != "value-needed") throw;
    return run_node_case(each, data_set, true);
  }
}

/// The expected 16-bit results were rounded after every step of NumPy's, and ours only at the end.
test::Tolerance node_tolerance(const NodeCase& each, DataType type) {
  // Its expected values were typed in with four digits. This is ONNX's own limit.
  if (each.name == "test_averagepool_2d_ceil_last_window_starts_on_pad") return {1e-3, 1e-3};
  if (type == DataType::BFloat16) return {8e-3, 8e-3};
  if (type == DataType::Float16) return {1e-3, 2e-3};
  return {1e-4, 2e-4, 1e-7};
}

bool is_expected_refusal(const NodeCase& each, const Error& error) {
  if (error.kind() != ErrorKind::Unsupported) return false;
  const bool is_about_port = error.cause().starts_with("input \"") || error.cause().starts_with("output \"");
  if (error.id() == "unsupported-type" && is_about_port) return true;
  return std::any_of(
      std::begin(kExpectedRefusals), std::end(kExpectedRefusals), [&](const ExpectedRefusal& refusal) {
        return each.name.starts_with(refusal.tests) && error.cause().find(refusal.named) != std::string::npos;
      });
}

class OnnxNode : public testing::TestWithParam<NodeCase> {
 protected:
  static void SetUpTestSuite() { matched = refused = 0; }
  static void TearDownTestSuite() {
    fmt::print("ONNX node tests: {} match; {} are refused by name\n", matched, refused);
  }

  static inline int matched = 0, refused = 0;
};

bool expects_draws_of_numpy(const std::string& test) {
  return test.starts_with("test_bernoulli") ||
         (test.starts_with("test_training_dropout") && !test.starts_with("test_training_dropout_zero_ratio"));
}

TEST_P(OnnxNode, MatchesOrIsRefusedByName) {
  if (std::ranges::count(kCorrectedTests, GetParam().name) > 0)
    GTEST_SKIP() << "onnx has corrected this test";
  const std::vector<std::string> data_sets = test::paths_matching(GetParam().folder + "/test_data_set_*");
  ASSERT_FALSE(data_sets.empty());
  for (const std::string& data_set : data_sets) {
    std::vector<Tensor> actual;
    try {
      actual = node_case_outputs(GetParam(), data_set);
    } catch (const Error& error) {
      ASSERT_TRUE(is_expected_refusal(GetParam(), error)) << error.what();
      ++refused;
      return;
    }
    const std::vector<Tensor> expected = numbered_tensors(data_set + "/output");
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (expects_draws_of_numpy(GetParam().name)) {
        ASSERT_EQ(actual[i].type(), expected[i].type());
        ASSERT_EQ(actual[i].shape(), expected[i].shape());
        continue;
      }
      ASSERT_TRUE(test::is_close(actual[i], expected[i], node_tolerance(GetParam(), expected[i].type())))
          << "output " << i;
    }
  }
  ++matched;
}

std::string node_case_name(const testing::TestParamInfo<NodeCase>& info) {
  std::string name = info.param.name;
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(OnnxNode);
INSTANTIATE_TEST_SUITE_P(Reference, OnnxNode, testing::ValuesIn(node_cases({})), node_case_name);
INSTANTIATE_TEST_SUITE_P(Cpu, OnnxNode, testing::ValuesIn(node_cases(Device::Cpu)), node_case_name);
INSTANTIATE_TEST_SUITE_P(Cuda, OnnxNode, testing::ValuesIn(node_cases(Device::Cuda)), node_case_name);

TEST(OnnxNodeTests, AreInstalled) {
  if (test::node_test_folder().empty())
    GTEST_SKIP() << "needs the onnx package in .venv, or --onnx-tests=FOLDER";
  EXPECT_FALSE(node_cases({}).empty()) << "there are no tests in " << test::node_test_folder();
}

TEST(OnnxNodeTests, RunOnAGpu) {
  if (test::node_test_folder().empty() || !gpu_is_present()) GTEST_SKIP() << "needs the node tests and a GPU";
  EXPECT_EQ(node_cases(Device::Cuda).size(), node_cases({}).size());
}

}  // namespace
}  // namespace pumice::onnx
