#include <future>
#include <utility>

#include "api/compile.h"
#include "reference/interpreter.h"
#include "runtime/engine_state.h"
#include "support/cases.h"
#include "support/scratch.h"
#include "targets/dla/buffer.h"
#include "targets/dla/placement.h"
#include "targets/dla/runtime/stored.h"

namespace pumice::test {
namespace {

Engine dla_engine(const Graph& graph, const std::string& target, BuildOptions options = {}) {
  options.target = target;
  options.threads = 1;
  options.tune = false;
  return make_engine(compile(graph, options));
}

/// Two convolutions with a transposition between them, and a shortcut round it.
Graph network_with_a_fallback() {
  GraphBuilder g;
  const ValueId first = g.conv(g.input({2, 8, 6, 6}));
  const ValueId second = g.conv(g.transpose(first, {0, 1, 3, 2}));
  return g.finish({g.concat({first, second}), first});
}

/// Graphs with shortcuts, several outputs, ranges of shapes, loops and sizes from data. Their nodes have few
/// of ONNX's names, so a Jetson cuts them in many places.
bool has_awkward_borders(const Case& each) {
  return each.name.starts_with("net_") || each.name.starts_with("random_") ||
         each.name.starts_with("dynamic_") || each.name.starts_with("loop_") ||
         each.name.starts_with("non_") || each.name.starts_with("if_");
}

class MixedEngineFor : public testing::TestWithParam<std::string> {};

TEST_P(MixedEngineFor, AgreesWithTheReference) {
  int mixed = 0;
  for (const Case& each : all_cases()) {
    if (!has_awkward_borders(each) || each.quantum > 0) continue;
    SCOPED_TRACE(each.name);
    const Graph graph = each.graph();
    const Engine engine = dla_engine(graph, GetParam(), {.precision = Precision::Fp16});
    mixed += engine.state().plan().segments.size() > 1 ? 1 : 0;
    Context context = engine.create_context();
    const Tensors inputs = each.input_sets(graph).back();
    EXPECT_TRUE(all_close(context.run(inputs), reference::run(graph, inputs), {4e-3, 2e-2}));
  }
  EXPECT_GE(mixed, 10);
}

TEST_P(MixedEngineFor, ASavedEngineRunsOnSeveralThreadsAndGivesEstimatesAsItsTimes) {
  const Graph graph = network_with_a_fallback();
  const ScratchFolder folder;
  dla_engine(graph, GetParam()).save(folder.path("engine"));
  const Engine engine = Engine::load(folder.path("engine"));
  EXPECT_EQ(engine.device(), Device::Dla);
  EXPECT_EQ(engine.target(), GetParam());

  const Tensors inputs = random_inputs(graph);
  auto other = std::async(std::launch::async, [&] { return engine.create_context().run(inputs); });
  Context context = engine.create_context();
  const Tensors outputs = context.run(inputs);
  EXPECT_TRUE(all_close(outputs, reference::run(graph, inputs), {2e-3, 1e-2}));
  EXPECT_TRUE(all_close(outputs, other.get(), {}));
  const std::vector<double> times = context.time_layers(1);
  for (std::size_t i = 0; i < times.size(); ++i) {
    if (engine.layers()[i].device != Device::Dla) continue;
    EXPECT_EQ(times[i], engine.layers()[i].time_ms);
    EXPECT_FALSE(engine.layers()[i].time_measured);
  }
}

TEST_P(MixedEngineFor, OutputsThatNoNodeComputesAreCopied) {
  GraphBuilder g;
  const ValueId x = g.input({1, 8, 4, 4});
  for (const Values& outputs : {Values{x, g.random({3}), g.conv(x), x}, Values{x}}) {
    const Graph graph = GraphBuilder(g).finish(outputs);
    const Tensors inputs = random_inputs(graph);
    EXPECT_TRUE(all_close(dla_engine(graph, GetParam()).create_context().run(inputs),
                          reference::run(graph, inputs), {2e-3, 1e-2}));
  }
}

INSTANTIATE_TEST_SUITE_P(Target, MixedEngineFor, testing::Values("xavier", "nv_full"),
                         [](const auto& tested) { return tested.param; });

TEST(MixedEngine, QuantizedTensorsCrossBordersAsCodes) {
  GraphBuilder g;
  const ConvSpec spec{.weights = {.quantized = true}};
  const ValueId first = g.qdq(g.conv(g.qdq(g.input({1, 8, 6, 6}), 0.01f), spec), 0.02f);
  const ValueId second = g.qdq(g.conv(g.transpose(first, {0, 1, 3, 2}), spec), 0.02f);
  const Graph graph = g.finish({second});
  const Engine engine = dla_engine(graph, "nv_small");
  ASSERT_EQ(engine.state().plan().segments.size(), 3);
  const Tensors inputs = random_inputs(graph);
  EXPECT_TRUE(
      all_close(engine.create_context().run(inputs), reference::run(graph, inputs), {2e-2, 0, 0.041}));
}

TEST(MixedEngine, TheRuntimeAloneSaysThatItLacksTheReference) {
  GraphBuilder g;
  const Graph graph = g.finish({g.node(Softmax{1}, {g.input({1, 8, 2, 2})})});
  const Engine engine = dla_engine(graph, "orin");
  const dla::ReferenceRunner offered = std::exchange(dla::reference_runner(), nullptr);
  std::string message;
  try {
    engine.create_context();
  } catch (const Error& error) {
    message = error.what();
  }
  dla::reference_runner() = offered;
  EXPECT_NE(message.find("link pumice_compiler"), std::string::npos) << message;
  const Tensors inputs = random_inputs(graph);
  EXPECT_TRUE(all_close(engine.create_context().run(inputs), reference::run(graph, inputs), {1e-3, 4e-3}));
}

TEST(DlaPlacement, ItAgreesWithTheEngine) {
  const Graph graph = network_with_a_fallback();
  const dla::Placement placement = dla::place(graph, {.target = "xavier", .dla = {.gpu_fallback = false}});
  EXPECT_EQ(placement.jetpack, "4.4.1");
  std::vector<int> subgraphs;
  for (const dla::NodePlacement& node : placement.nodes) {
    subgraphs.push_back(node.subgraph);
    EXPECT_EQ(node.causes.empty(), node.subgraph >= 0);
  }
  EXPECT_EQ(subgraphs, (std::vector{0, -1, 1, 1}));
  double ms = 0;
  const Engine engine = dla_engine(graph, "xavier");
  for (const Layer& layer : engine.layers()) ms += layer.time_ms;
  EXPECT_DOUBLE_EQ(placement.estimated_ms, ms);
}

TEST(DlaBuffer, ItGivesTheBanksOfTheReportedLayers) {
  const auto banks = [](const dla::BufferNeed& need) { return Ints{need.weight_banks(), need.data_banks()}; };
  EXPECT_EQ(banks({512, 32, 3, 3}), (Ints{1, 3}));
  EXPECT_EQ(banks({1024, 32, 3, 3}), (Ints{1, 6}));
  EXPECT_EQ(banks({512, 160, 3, 3}), (Ints{1, 15}));
  EXPECT_EQ(banks({512, 160, 3, 3, 1, 1}), (Ints{1, 8}));
  EXPECT_TRUE((dla::BufferNeed{512, 160, 3, 3}.fits()));
  EXPECT_FALSE((dla::BufferNeed{512, 161, 3, 3}.fits()));
  EXPECT_FALSE((dla::BufferNeed{512, 100, 3, 3, 2}.fits()));
}

}  // namespace
}  // namespace pumice::test
