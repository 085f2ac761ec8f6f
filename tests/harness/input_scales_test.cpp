// Random networks in FP16, on inputs far outside its range. The flag --gtest_repeat tries further seeds.
#include "api/compile.h"
#include "api/widening.h"
#include "reference/interpreter.h"
#include "runtime/engine_state.h"
#include "support/cases.h"
#include "support/random_graph.h"

namespace pumice::test::input_scales {
namespace {

/// As make_widening_engine(), for a graph that has no ONNX model.
Engine widening_engine(const Graph& graph, const BuildOptions& options) {
  const Widen widen = [=](const EngineState&, const Tensors& inputs, const std::string& cause) {
    BuildOptions wider = options;
    if (!add_unsuited_ranges(graph, inputs, 1, wider.ranges))
      throw std::runtime_error("no range explains that " + cause);
    return widening_engine(graph, wider);
  };
  EngineFile file{.plan = compile(graph, options), .options = options};
  return Engine(std::make_shared<const EngineState>(std::move(file), RunOptions(), widen));
}

/// Each element is scaled by about `scale`, and by up to `noise` of that more or less.
Tensor scaled(const Tensor& input, float scale, float noise = 0, std::uint64_t seed = 0) {
  Tensor result = input.clone();
  const Tensor jitter = random_tensor(input.shape(), 100 + seed);
  for (std::int64_t i = 0; i < input.count(); ++i)
    result.elements<float>()[i] *= scale * (1 + noise * jitter.elements<float>()[i]);
  return result;
}

/// Large inputs turn gates and softmaxes into steps. The limit rises as far as noise in the inputs shows
/// that.
std::vector<double> error_limits(const Graph& graph, const Tensor& input, const Tensors& expected) {
  std::vector<double> limits(expected.size(), 1e-2);
  for (int seed = 0; seed < 8; ++seed) {
    const Tensors noisy = reference::run(graph, Tensors{scaled(input, 1, 4e-3F, seed)});
    for (std::size_t i = 0; i < limits.size(); ++i)
      limits[i] = std::max(limits[i], 3 * relative_l2(noisy[i], expected[i]));
  }
  return limits;
}

class InputScales : public testing::TestWithParam<Device> {};

TEST_P(InputScales, GiveTheRightAnswerInFp16) {
  if (GetParam() == Device::Cuda && !cuda::status().front().available) GTEST_SKIP() << "needs a GPU";
  constexpr float kScales[] = {1e-9F, 1e-6F, 3e4F, 1e5F, 1e7F};
  static std::uint64_t seed = 0;
  for (int count = 0; count < (GetParam() == Device::Cuda ? 5 : 20); ++count) {
    const float scale = kScales[++seed % std::size(kScales)];
    const Graph graph = random_graph({.seed = seed, .steps = 8});
    const Tensor input = scaled(random_inputs(graph)[0], scale);
    const BuildOptions options{
        .device = GetParam(), .precision = Precision::Fp16, .threads = 1, .tune = false};
    const Tensors actual = widening_engine(graph, options).create_context().run({input});
    const Tensors expected = reference::run(graph, Tensors{input});
    const std::vector<double> limits = error_limits(graph, input, expected);
    for (std::size_t i = 0; i < actual.size(); ++i)
      EXPECT_LE(relative_l2(actual[i], expected[i]), limits[i])
          << "seed " << seed << ", scale " << scale << ", output " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Harness, InputScales, testing::Values(Device::Cpu, Device::Cuda),
                         [](const auto& tested) { return std::string(name_of(tested.param)); });

}  // namespace
}  // namespace pumice::test::input_scales
