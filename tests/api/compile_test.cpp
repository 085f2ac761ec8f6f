#include "api/compile.h"

#include <algorithm>

#include "runtime/program.h"
#include "support/rewrites.h"
#include "targets/common/describe_layer.h"

namespace pumice::test {
namespace {

Graph one_convolution() {
  GraphBuilder g;
  return g.finish({g.conv(g.input({2, 4, 5, 5}), {.filters = 6, .groups = 2})});
}

TEST(Compile, RefusesATargetThatIsUnknownOrOfAnotherDevice) {
  EXPECT_TRUE(contains(error_of([] { compile(one_convolution(), {.target = "h100"}); }), "unknown-target"));
  EXPECT_TRUE(
      contains(error_of([] { compile(one_convolution(), {.device = Device::Cpu, .target = "sm_87"}); }),
               "target-device"));
}

TEST(Compile, SaysWhyItIsNotOnAGpu) {
  if (cuda::status().at(0).available) GTEST_SKIP() << "this machine has a GPU";
  const Segment segment = compile(one_convolution(), {}).segments.at(0);
  EXPECT_EQ(segment.device, Device::Cpu);
  EXPECT_EQ(std::count_if(segment.decisions.begin(), segment.decisions.end(),
                          [](const Decision& d) { return d.rule == "device"; }),
            1);
  EXPECT_TRUE(
      contains(error_of([] { compile(one_convolution(), {.device = Device::Cuda}); }), "--target sm_87"));
}

TEST(Compile, ListsTheSizesThatMustAgree) {
  GraphBuilder g;
  const Dim width = g.symbol("width", 4, 8, 16);
  const ValueId x = g.input({1, 2, width}), halved = g.max_pool(x, {.size = {2}, .stride = {2}, .pads = {0}});
  const Plan plan = compile(g.finish({g.add(x, g.concat({halved, halved}, 2))}), {.device = Device::Cpu});
  ASSERT_EQ(plan.conditions.size(), 1);
  EXPECT_EQ(plan.conditions[0].node, "add1");
  EXPECT_EQ(plan.conditions[0].b, floor_div(width, 2) * 2);
}

TEST(DescribeLayer, CountsWorkAndTraffic) {
  const Graph graph = one_convolution();
  const Layer layer = describe_layer(graph, node_at(graph, 0));
  EXPECT_EQ(layer.nodes, std::vector<std::string>{"conv1"});
  EXPECT_EQ(layer.operations, 2 * (2 * 6 * 25) * (2 * 9));
  EXPECT_EQ(layer.bytes, 4 * (2 * 4 * 25 + 6 * 2 * 9 + 6 + 2 * 6 * 25));
  EXPECT_EQ(layer.input_channels, 2);
  EXPECT_EQ(layer.output_channels, 3);
}

}  // namespace
}  // namespace pumice::test
