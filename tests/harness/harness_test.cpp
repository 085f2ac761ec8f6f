// Runs every case on every target, through the compiler and the runtime, against the reference interpreter.
#include <fmt/core.h>
#include <unistd.h>

#include "api/compile.h"
#include "reference/interpreter.h"
#include "runtime/engine_state.h"
#include "support/cases.h"

namespace pumice::test {
namespace {

struct HarnessTarget {
  Device device;
  const char* target;
};

struct HarnessRun {
  const Case* tested;
  Precision precision;
  HarnessTarget target;
};

void PrintTo(const HarnessRun& run, std::ostream* out) {
  *out << run.tested->name;
}  // NOLINT(readability-identifier-naming)

std::vector<HarnessRun> runs_on(const HarnessTarget& target) {
  std::vector<HarnessRun> runs;
  for (const Case& tested : all_cases())
    for (const Precision precision : tested.precisions)
      // The CPU runs TF32 as FP32.
      if (target.device != Device::Cpu || precision != Precision::Tf32)
        runs.push_back({&tested, precision, target});
  return runs;
}

std::string name_of_run(const testing::TestParamInfo<HarnessRun>& info) {
  return fmt::format("{}_{}", info.param.tested->name, name_of(info.param.precision));
}

/// Why no GPU test can run here, if none can.
std::optional<std::string> missing_gpu() {
  static const DeviceStatus kGpu = cuda::status().front(), kCompiler = cuda::compiler_status();
  if (!kGpu.available) return kGpu.description;
  if (!kCompiler.available) return kCompiler.description;
  return std::nullopt;
}

Engine saved_and_loaded(const Engine& engine) {
  const std::string path = fmt::format("{}pumice-harness-{}.engine", testing::TempDir(), getpid());
  engine.save(path);
  Engine loaded = Engine::load(path);
  unlink(path.c_str());
  return loaded;
}

std::string layers_text(const Engine& engine) {
  std::string text;
  for (const Layer& layer : engine.layers())
    text += fmt::format("  {}: {}, {}\n", layer.name, layer.precision, layer.kernel);
  return text;
}

class Harness : public testing::TestWithParam<HarnessRun> {
 protected:
  void SetUp() override {
    if (GetParam().target.device != Device::Cuda) return;
    if (const std::optional<std::string> why = missing_gpu()) GTEST_SKIP() << *why;
  }

  static Engine build(const Graph& graph, bool check_bounds) {
    const HarnessRun& run = GetParam();
    BuildOptions options = run.tested->options(run.precision);
    options.device = run.target.device;
    options.target = run.target.target;
    options.check_bounds = check_bounds;
    // An odd number, so that work does not divide evenly.
    options.threads = check_bounds ? 1 : 3;
    const Engine engine = make_engine(compile(graph, options));
    return check_bounds ? engine : saved_and_loaded(engine);
  }

  /// Each set of inputs is run twice, so that a run that depends on the one before shows.
  static void expect_right_answers(const Graph& graph, const Engine& engine,
                                   const std::vector<Tensors>& inputs, const std::vector<Tensors>& expected) {
    const HarnessRun& run = GetParam();
    Context context = engine.create_context();
    for (std::size_t i = 0; i < 2 * inputs.size(); ++i) {
      const std::size_t set = i % inputs.size();
      ASSERT_TRUE(run.tested->check(graph, run.precision, context.run(inputs[set]), expected[set]))
          << "in run " << i << ", on input set " << set << ", with the layers\n"
          << layers_text(engine) << "of the graph\n"
          << graph.text();
    }
  }
};

TEST_P(Harness, MatchesReference) {
  const Case& tested = *GetParam().tested;
  const Graph graph = tested.graph();
  const std::vector<Tensors> inputs = tested.input_sets(graph);
  std::vector<Tensors> expected;
  expected.reserve(inputs.size());
  for (const Tensors& set : inputs) expected.push_back(reference::run(graph, set));

  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  for (const bool check_bounds : {true, false}) {
    SCOPED_TRACE(fmt::format("{} guard bytes; repeat with --gtest_filter={}.{}",
                             check_bounds ? "with" : "without", test.test_suite_name(), test.name()));
    ASSERT_NO_FATAL_FAILURE(expect_right_answers(graph, build(graph, check_bounds), inputs, expected));
  }
}

INSTANTIATE_TEST_SUITE_P(cpu, Harness, testing::ValuesIn(runs_on({Device::Cpu, ""})), name_of_run);
INSTANTIATE_TEST_SUITE_P(cuda, Harness, testing::ValuesIn(runs_on({Device::Cuda, ""})), name_of_run);
INSTANTIATE_TEST_SUITE_P(cuda_sm87, Harness, testing::ValuesIn(runs_on({Device::Cuda, "sm_87"})),
                         name_of_run);

}  // namespace
}  // namespace pumice::test
