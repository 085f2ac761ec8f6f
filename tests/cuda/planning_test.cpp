// What the GPU target decides, which needs no GPU to see.
#include <gtest/gtest.h>

#include <algorithm>

#include "api/compile.h"
#include "cuda/gpu_bench.h"
#include "support/graph_builder.h"
#include "support/scratch.h"

namespace pumice::test {
namespace {

Segment planned_for(const std::string& target, const Graph& graph, Sparsity sparsity = Sparsity::Auto) {
  BuildOptions options{.target = target, .precision = Precision::Fp16, .sparsity = sparsity, .tune = false};
  options.plan_only = true;
  return compile(graph, options).segments.at(0);
}

/// The first of that rule in any layer.
std::optional<Decision> decision_in(const Segment& segment, std::string_view rule) {
  for (const Layer& layer : segment.layers)
    for (const Decision& decision : layer.decisions)
      if (decision.rule == rule) return decision;
  return std::nullopt;
}

std::ptrdiff_t kernels_with(const Segment& segment, std::string_view word) {
  return std::count_if(segment.layers.begin(), segment.layers.end(),
                       [&](const Layer& layer) { return layer.kernel.find(word) != std::string::npos; });
}

Graph bottleneck_network(std::int64_t batch) {
  GraphBuilder g;
  ValueId x = g.max_pool(g.relu(g.conv(g.input({batch, 3, 224, 224}), {64, {{7}, {2}}})), {{3}, {2}});
  for (int block = 0; block < 3; ++block) {
    const ValueId narrow = g.relu(g.conv(g.relu(g.conv(x, {128, {{1}}})), {128, {{3}}}));
    x = g.relu(g.add(g.conv(narrow, {512, {{1}}}), block == 0 ? g.conv(x, {512, {{1}}}) : x));
  }
  return g.finish({g.linear(g.flatten(g.global_mean(x)), 10)});
}

TEST(Planning, ATargetKeepsItsFamily) {
  const Graph graph = bottleneck_network(16);
  EXPECT_GT(kernels_with(planned_for("sm_90", graph), "wgmma"), 0);
  EXPECT_EQ(kernels_with(planned_for("sm_87", graph), "wgmma"), 0);
  EXPECT_TRUE(fails_with([&] { planned_for("sm_72", graph); }, "target", {"sm_72", "sm_75 or later"}));
}

TEST(Planning, KernelsSpanLayersWhereMemoryBoundsThem) {
  const Segment large = planned_for("sm_90", bottleneck_network(64));
  EXPECT_EQ(kernels_with(large, "stem"), 1);
  EXPECT_EQ(kernels_with(large, "chained"), 2);
  EXPECT_LE(static_cast<double>(large.arena_bytes), 1.2 * static_cast<double>(large.live_bytes));
  EXPECT_EQ(kernels_with(planned_for("sm_90", bottleneck_network(1)), "chained"), 0);
  EXPECT_TRUE(
      decision_in(planned_for("sm_87", bottleneck_network(64)), "gpu-shortcut").value_or(Decision{}).applied);
}

TEST(Planning, AConcatAndASliceCopyNothing) {
  GraphBuilder g;
  const ValueId x = g.conv(g.input({2, 16, 9, 9}), {32});
  const ValueId joined = g.concat({x, g.conv(g.slice(x, 1, 16, 16), {24})});
  const Segment segment = planned_for("sm_87", g.finish({g.conv(joined, {8})}));
  // The one other kernel converts the model's input.
  EXPECT_EQ(segment.layers.size(), 4);
  EXPECT_EQ(kernels_with(segment, "mma.sync"), 3);
}

TEST(Planning, WhatWgmmaCannotTakeSaysWhy) {
  GraphBuilder g;
  const Segment segment =
      planned_for("sm_90", g.finish({g.conv(g.input({1, 16, 40, 40}), {64, {{3}, {9}}})}));
  EXPECT_EQ(kernels_with(segment, "mma.sync"), 1);
  EXPECT_NE(decision_in(segment, "gpu-wgmma").value_or(Decision{}).why.find("stride is 9"),
            std::string::npos);
}

TEST(Planning, SparsityIsUsedOrDeclinedWithAReason) {
  GraphBuilder g;
  const Graph graph = g.finish({g.conv(g.input({32, 256, 28, 28}), {256, {{3}}, 1, {.sparse = true}})});
  EXPECT_EQ(kernels_with(planned_for("sm_87", graph), "mma.sp"), 1);
  EXPECT_TRUE(decision_in(planned_for("sm_87", graph), "sparse-faster"));
  EXPECT_TRUE(decision_in(planned_for("sm_87", graph, Sparsity::Off), "sparse-off"));
  const Segment turing = planned_for("sm_75", graph, Sparsity::Always);
  EXPECT_EQ(kernels_with(turing, "mma.sp"), 0);
  EXPECT_TRUE(decision_in(turing, "sparse-gpu"));
}

TEST(Planning, TooLittleMemoryGivesTheBytesNeeded) {
  const cuda::Gpu gpu = TestGpu::emulated().gpu;
  EXPECT_TRUE(fails_with([&] { const cuda::DeviceMemory memory(gpu, 5'000'000'000, "the activations"); },
                         "gpu-memory", {"the activations", "5000000000 bytes"}));
}

}  // namespace
}  // namespace pumice::test
