// Faults are put into what an engine really computed, or into the kernel that computes it.
#include "verify/check_run.h"

#include <gtest/gtest.h>

#include <algorithm>

#include <cmath>

#include "api/compile.h"
#include "runtime/plan_execution.h"
#include "support/cases.h"
#include "support/verifying.h"

namespace pumice::test::verify {
namespace {

using verifying::check_run;
using verifying::ObservedRun;

/// Layers "conv1+relu1", "conv2+relu2" and "conv3+add1".
Graph three_layers(bool quantized = false) {
  GraphBuilder g;
  const ConvSpec spec{.filters = 32, .weights = {.quantized = quantized}};
  const auto stored = [&](ValueId x) { return quantized ? g.qdq(x, 0.02F) : x; };
  const ValueId first = stored(g.relu(g.conv(stored(g.input({1, 32, 12, 12})), spec)));
  return with_named_values(g.finish({g.add(g.conv(stored(g.relu(g.conv(first, spec))), spec), first)}));
}

ObservedRun observe_on_cpu(const Graph& built, BuildOptions options, const std::vector<Tensor>& inputs) {
  options.device = Device::Cpu, options.threads = 1, options.keep_activations = true;
  const Engine engine = make_engine({.plan = compile(built, options), .options = options});
  PlanExecution execution(engine.state());
  ObservedRun run{engine.layers(), options, inputs, execution.run(inputs)};
  run.activations = execution.activations();
  return run;
}

/// Its second convolution has one filter that is too large by this share.
Graph with_one_filter_off(Graph graph, float share) {
  const NodeId second = nodes_of<Conv>(graph)[1];
  ValueId weights = graph.node(second).inputs[1];
  if (graph.producer(weights)) weights = graph.node(*graph.producer(weights)).inputs[0];
  Value& value = graph.value(weights);
  if (value.type.quantization) {
    value.type.quantization->scales[5] *= 1 + share;
  } else {
    value.constant = value.constant->clone();
    for (float& weight : value.constant->elements<float>().subspan(5 * 32 * 9, 32 * 9)) weight *= 1 + share;
  }
  return graph;
}

struct Subtlety {
  std::string name;
  Precision precision;
  bool has_qdq;
  float share;
};

class SubtleFault : public testing::TestWithParam<Subtlety> {};

TEST_P(SubtleFault, InOneFilterIsPinnedOnItsLayerAlone) {
  const Graph model = three_layers(GetParam().has_qdq);
  const std::vector<Tensor> inputs = random_inputs(model);
  BuildOptions options{.precision = GetParam().precision};
  if (options.precision == Precision::Int8)
    options.calib = {{"x0", 1.0F / 127}, {"relu1", 0.02F}, {"relu2", 0.02F}};
  EXPECT_TRUE(passes(check_run(model, observe_on_cpu(model, options, inputs), {})));

  const Verification result =
      check_run(model, observe_on_cpu(with_one_filter_off(model, GetParam().share), options, inputs), {});
  ASSERT_TRUE(result.fault);
  EXPECT_EQ(result.fault->id, "wrong-layer");
  EXPECT_EQ(result.layers.at(result.fault->layer).layer.nodes.front(), "conv2");
  EXPECT_NE(result.fault->why.find("at [0, 5, "), std::string::npos) << result.fault->why;
  EXPECT_EQ(std::ranges::count(result.layers, Verdict::Right, &LayerCheck::verdict),
            result.layers.size() - 1);
  EXPECT_GT(result.layers.back().total_error, result.layers.back().own_error);
}

INSTANTIATE_TEST_SUITE_P(Verify, SubtleFault,
                         testing::Values(Subtlety{"fp32", Precision::Fp32, false, 5e-4F},
                                         Subtlety{"fp16", Precision::Fp16, false, 0.01F},
                                         Subtlety{"qdq", Precision::Fp32, true, 0.01F},
                                         Subtlety{"calibrated", Precision::Int8, false, 0.1F}),
                         [](const auto& tested) { return tested.param.name; });

TEST(Verify, OneWrongElementIsFound) {
  const Graph model = three_layers();
  ObservedRun run = observe_on_cpu(model, {.precision = Precision::Fp16}, random_inputs(model));
  run.outputs[0].elements<float>()[12 * 12 * 3 + 14] += 0.03F;
  const Fault fault = check_run(model, run, {}).fault.value();
  EXPECT_NE(fault.why.find("at [0, 3, 1, 2]"), std::string::npos) << fault.why;
  EXPECT_EQ(fault.flags, (std::vector<std::string>{"--layer-precision", "conv3=fp32"}));
}

TEST(Verify, TheFirstNanIsBlamedAndNotThoseThatInheritIt) {
  const Graph model = three_layers();
  const Verification result =
      check_run(model, observe_on_cpu(with_one_filter_off(model, NAN), {}, random_inputs(model)), {});
  EXPECT_EQ(result.fault.value().id, "not-finite");
  EXPECT_EQ(result.layers.at(result.fault->layer).layer.nodes.front(), "conv2");
  EXPECT_EQ(result.layers.front().verdict, Verdict::Right);
  EXPECT_EQ(result.layers.back().verdict, Verdict::Tainted);
}

TEST(Verify, AnOrdinaryRunThatDiffersIsAFaultOfMemoryReuse) {
  const Graph model = three_layers();
  ObservedRun run = observe_on_cpu(model, {}, random_inputs(model));
  run.ordinary_outputs = {run.outputs, {run.outputs[0].clone()}};
  EXPECT_TRUE(passes(check_run(model, run, {})));
  run.ordinary_outputs[1][0].elements<float>()[7] += 0.01F;
  EXPECT_EQ(check_run(model, run, {}).fault.value().id, "memory-reuse");
}

TEST(Verify, ADeviceThatShowsNoActivationsIsJudgedAsAWhole) {
  const Graph model = three_layers();
  for (const float share : {0.0F, 0.1F}) {
    ObservedRun run = observe_on_cpu(with_one_filter_off(model, share), {.precision = Precision::Fp16},
                                     random_inputs(model));
    run.activations.clear();
    const Verification result = check_run(model, run, {});
    EXPECT_EQ(result.passed(), share == 0);
    EXPECT_TRUE(result.layers.front().is_shared);
  }
}

TEST(Verify, NoCaseOfTheHarnessRaisesAFalseAlarm) {
  for (std::size_t i = 0; i < all_cases().size(); ++i) {
    const Case& tested = all_cases()[i];
    const Graph model = with_named_values(tested.graph());
    const BuildOptions options = tested.options(tested.precisions[i % tested.precisions.size()]);
    ObservedRun run = observe_on_cpu(model, options, tested.input_sets(model).back());
    run.is_seeded = true;
    const Verification result = check_run(model, run, {});
    EXPECT_TRUE(passes(result) || result.fault->why.find("The model itself") != std::string::npos)
        << tested.name << ": " << result.fault->why;
  }
}

}  // namespace
}  // namespace pumice::test::verify
