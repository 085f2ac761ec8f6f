// Independent branches side by side. The emulator runs a graph's latest ready kernel first, so it shows a
// missing wait.
#include "targets/cuda/schedule/lanes.h"

#include <gtest/gtest.h>

#include "api/compile.h"
#include "cuda/emulator.h"
#include "cuda/gpu_bench.h"
#include "reference/interpreter.h"
#include "support/cases.h"

namespace pumice::test {
namespace {

/// Branches that share a converted input and a residual, meet in concats, and end in outputs of their own.
std::vector<ValueId> branching_network(GraphBuilder& g) {
  const ValueId image = g.input({1, 16, 6, 5});
  const auto layer = [&](ValueId x, std::int64_t size) { return g.relu(g.conv(x, {16, {{size}}})); };
  ValueId x = g.add(layer(image, 3), layer(image, 1));
  std::vector<ValueId> stages;
  for (int block = 0; block < 3; ++block) {
    const ValueId side = layer(layer(x, 1), 3);
    const ValueId residual = g.add(g.conv(layer(x, 3), {16, {{3}}}), x);
    x = layer(g.concat({side, residual, g.max_pool(x), x}), 1);
    stages.push_back(x);
  }
  for (ValueId& stage : stages) stage = layer(layer(stage, 3), 1);
  return stages;
}

void expect_right_in_lanes(const TestGpu& gpu, int runs) {
  const Case tested{.name = "branches", .precisions = {Precision::Fp16}, .build = branching_network};
  const Graph graph = tested.graph();
  BuildOptions options = tested.options(Precision::Fp16);
  options.check_bounds = false;
  cuda::Schedule schedule = schedule_for(graph, gpu.target, options);

  cuda::Schedule in_lanes = schedule;
  cuda::assign_lanes(in_lanes, gpu.target);
  ASSERT_TRUE(cuda::Code{.steps = in_lanes.steps}.has_lanes());

  std::vector<Tensors> inputs;
  for (int run = 0; run < runs; ++run) inputs.push_back(random_inputs(graph, run + 1));
  const std::vector<Tensors> outputs = gpu.run(std::move(schedule), options, inputs);
  for (int run = 0; run < runs; ++run)
    EXPECT_TRUE(tested.check(graph, Precision::Fp16, outputs[run], reference::run(graph, inputs[run])))
        << run;
}

TEST(Lanes, GiveTheReferenceOnTheEmulator) {
  if (!can_compile_for_emulator()) GTEST_SKIP() << "the sources are not here";
  expect_right_in_lanes(TestGpu::emulated(), 1);
}

TEST(Lanes, GiveTheReferenceOnAGpu) {
  if (!TestGpu::real("")) GTEST_SKIP() << "there is no GPU";
  for (const std::string target : {"", "sm_87"})
    if (const std::optional<TestGpu> gpu = TestGpu::real(target)) expect_right_in_lanes(*gpu, 50);
}

/// A long chain, and a branch from its input that comes last.
Segment chain_with_late_branch(std::int64_t batch, int branch_length) {
  GraphBuilder g;
  const ValueId start = g.conv(g.input({batch, 64, 28, 28}), {64, {{5}}});
  std::vector<ValueId> ends{start, start};
  for (int layer = 0; layer < 100; ++layer) ends[0] = g.conv(ends[0], {64, {{5}}});
  for (int layer = 0; layer < branch_length; ++layer) ends[1] = g.conv(ends[1], {64, {{5}}});
  BuildOptions options{.target = "sm_90", .precision = Precision::Fp16, .tune = false};
  options.plan_only = true;
  return compile(g.finish(ends), options).segments.at(0);
}

bool runs_side_by_side(const Segment& segment) {
  for (const Decision& decision : segment.decisions)
    if (decision.rule == "gpu-side-by-side") return decision.applied;
  ADD_FAILURE() << "there is no decision";
  return false;
}

TEST(Lanes, AreUsedOnlyWhereTheyPayAndKeepMemoryBounded) {
  const Segment small = chain_with_late_branch(1, 16);
  EXPECT_TRUE(runs_side_by_side(small));
  EXPECT_LT(small.arena_bytes, 40 * 64 * 28 * 28 * 2);
  EXPECT_FALSE(runs_side_by_side(chain_with_late_branch(256, 16)));
}

}  // namespace
}  // namespace pumice::test
