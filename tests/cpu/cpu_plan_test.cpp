// What the CPU target chooses, and what it says about it.
#include "cpu/cpu_engine.h"
#include "runtime/program.h"

namespace pumice::test {
namespace {

std::vector<std::string> operations_of(const Engine& engine) {
  std::vector<std::string> operations;
  for (const Layer& layer : engine.layers()) operations.push_back(layer.operation);
  return operations;
}

bool has_avx() { return cpu::status().description.find("AVX") != std::string::npos; }

TEST(CpuPlan, StatusNamesTheLibrary) {
  const DeviceStatus status = cpu::status();
  EXPECT_TRUE(status.available);
  EXPECT_NE(status.description.find("oneDNN"), std::string::npos) << status.description;
}

TEST(CpuPlan, OnlyTheInputChangesLayoutInAResidualNetwork) {
  GraphBuilder g;
  ValueId x = g.max_pool(g.relu(g.conv(g.input({3, 3, 16, 16}), {16})), {{2}, {2}});
  for (int i = 0; i < 3; ++i) x = g.relu(g.add(g.conv(g.relu(g.conv(x, {8, {{1}}})), {16, {{1}}}), x));
  const Engine engine = cpu_engine(g.finish({g.linear(g.flatten(g.global_mean(x)), 10)}));

  ASSERT_EQ(engine.layers().size(), 10);
  for (const Layer& layer : engine.layers()) {
    EXPECT_EQ(decision_in(layer, "cpu-layout") != nullptr, &layer == engine.layers().data()) << layer.name;
#ifdef __x86_64__  // Elsewhere a ReLU is a second pass, which keeps a NaN.
    EXPECT_EQ(decision_in(layer, "cpu-post-ops"), nullptr) << layer.name;
#endif
    EXPECT_GT(layer.time_ms, 0);
    EXPECT_FALSE(layer.time_measured);
  }
  // The stem's result and the pool's are the most that is ever live.
  EXPECT_EQ(engine.live_bytes(), 3 * 16 * (16 * 16 + 8 * 8) * 4);
  EXPECT_EQ(engine.arena_bytes(), engine.live_bytes());
}

TEST(CpuPlan, AResidualIsAddedInPlace) {
  GraphBuilder g;
  const ValueId x = g.conv(g.input({1, 3, 8, 8}), {64, {{1}}});
  const ValueId y = g.relu(g.add(g.conv(g.relu(g.conv(x, {16, {{1}}})), {64, {{1}}}), x));
  EXPECT_EQ(cpu_engine(g.finish({g.global_mean(y)})).live_bytes(), (64 + 16) * 8 * 8 * 4);
}

TEST(CpuPlan, ViewsAndConcatsCostNoLayer) {
  GraphBuilder g;
  const ValueId x = g.input({1, 3, 6, 6});
  const auto head = [&](std::int64_t stride) {
    return g.reshape(g.transpose(g.conv(x, {10, {{3}, {stride}}}), {0, 2, 3, 1}),
                     {1, 72 / stride / stride, 5});
  };
  const Graph graph = g.finish({g.slice(g.concat({head(1), head(2)}), 1, 2, 80)});
  const Engine engine = cpu_engine(graph);
  EXPECT_EQ(operations_of(engine), (std::vector<std::string>{"Conv", "Conv"}));
  const auto is_view = [](const Decision& decision) { return decision.rule == "cpu-view"; };
  EXPECT_EQ(std::count_if(engine.decisions().begin(), engine.decisions().end(), is_view), 6);
  EXPECT_TRUE(agrees_with_reference(graph, engine));
}

TEST(CpuPlan, AnEpilogueWithoutPostOpsSaysWhy) {
  GraphBuilder g;
  const Engine engine = cpu_engine(g.finish({g.op(ScalarOp::Sin, {g.linear(g.input({5, 8}), 16)})}));
  ASSERT_EQ(engine.layers().size(), 1);
  const Decision* decision = decision_in(engine.layers()[0], "cpu-post-ops");
  ASSERT_NE(decision, nullptr);
  EXPECT_NE(decision->why.find("Sin"), std::string::npos) << decision->why;
  EXPECT_EQ(decision->extra_bytes, 2 * 5 * 16 * 4);
}

TEST(CpuPlan, AwkwardConvolutionsGetDirectKernels) {
  if (!has_avx()) GTEST_SKIP() << "oneDNN's direct kernels need AVX2";
  const std::vector<std::pair<std::int64_t, ConvSpec>> convolutions{
      {13, {27}},         {68, {68, {}, 68}}, {128, {128, {}, 32}}, {64, {64, {{3}, {1}, {12}}, 64}},
      {16, {48, {}, 16}}, {1, {1, {{5}}}}};
  for (const auto& [channels, spec] : convolutions) {
    GraphBuilder g;
    const Layer layer = cpu_engine(g.finish({g.conv(g.input({1, channels, 9, 9}), spec)})).layers().at(0);
    EXPECT_EQ(decision_in(layer, "cpu-direct-kernel"), nullptr) << channels << " channels: " << layer.kernel;
  }
}

TEST(CpuPlan, AProductThatOneDnnLacksSaysSo) {
  GraphBuilder g;
  const ValueId x = g.input({4, 4}, DataType::Int64);
  const Layer layer = cpu_engine(g.finish({g.matmul(x, x)})).layers().at(0);
  ASSERT_NE(decision_in(layer, "cpu-direct-kernel"), nullptr);
  EXPECT_NE(decision_in(layer, "cpu-direct-kernel")->why.find("int64"), std::string::npos);
}

TEST(CpuPlan, SparseWeightsAreFoundButNotPermitted) {
  GraphBuilder g;
  const Graph graph =
      g.finish({g.conv(g.input({1, 16, 5, 5}), {.filters = 16, .weights = {.sparse = true}})});
  const Layer layer = cpu_engine(graph, {.sparsity = Sparsity::Always}).layers().at(0);
  ASSERT_TRUE(layer.sparsity);
  EXPECT_TRUE(layer.sparsity->pattern);
  EXPECT_FALSE(layer.sparsity->permitted);
  EXPECT_FALSE(layer.sparsity->used);
  EXPECT_NE(decision_in(layer, "cpu-sparse"), nullptr);
}

TEST(CpuPlan, QuantizedProductsRunInInt8AndNeedNoSplitAfterARelu) {
  if (!has_avx()) GTEST_SKIP() << "oneDNN's INT8 kernels need AVX2";
  GraphBuilder g;
  const ConvSpec spec{.filters = 16, .weights = {.quantized = true}};
  const ValueId x = g.qdq(g.relu(g.conv(g.qdq(g.input({1, 16, 5, 5}), 0.01F), spec)), 0.02F);
  const Engine engine = cpu_engine(g.finish({g.conv(x, spec)}));
  ASSERT_EQ(operations_of(engine), (std::vector<std::string>{"Pointwise", "Conv", "Conv"}));
  EXPECT_EQ(engine.layers()[1].precision, "int8");
  EXPECT_EQ(engine.layers()[2].precision, "int8");
  const bool has_vnni = cpu::status().description.find("VNNI") != std::string::npos;
  EXPECT_EQ(decision_in(engine.layers()[1], "cpu-int8-one-pass") == nullptr, has_vnni);
  EXPECT_EQ(decision_in(engine.layers()[2], "cpu-int8-one-pass"), nullptr);
}

TEST(CpuPlan, Fp16RoundsDataWeightsAndWhatIsStored) {
  GraphBuilder g;
  const auto times = [&](ValueId x, double factor) {
    return g.relu(g.matmul(x, g.constant(tensor_of({2, 2}, {factor, 0, 0, factor}))));
  };
  const Engine engine =
      cpu_engine(g.finish({times(times(g.input({1, 2}), 1.1), 1.3)}), {.precision = Precision::Fp16});
  const auto half = [](float x) { return half_to_float(float_to_half(x)); };
  const auto expected = [&](float x) { return half(half(x) * half(1.1F)) * half(1.3F); };
  const Tensor output = engine.create_context().run({tensor_of({1, 2}, {0.7, 123.456})})[0];
  EXPECT_TRUE(is_equal(output, tensor_of({1, 2}, {expected(0.7F), expected(123.456F)})));
}

}  // namespace
}  // namespace pumice::test
