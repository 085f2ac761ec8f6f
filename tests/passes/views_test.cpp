#include "support/rewrites.h"

namespace pumice::test {
namespace {

ValueId gather_channels(GraphBuilder& g, ValueId x, const Ints& indices) {
  return g.node(Gather{1}, {x, g.constant(int64_tensor({std::ssize(indices)}, indices))});
}

TEST(RemoveIdentities, RemovesEachKind) {
  GraphBuilder g;
  ValueId x = g.input({2, 3, 4});
  x = g.transpose(g.reshape(g.slice(gather_channels(g, x, {0, 1, 2}), 1, 0, 3), {2, 3, 4}), {0, 1, 2});
  x = g.concat({g.node(Pad{.begin = {0, 0, 0}, .end = {0, 0, 0}}, {x}), g.random({2, 0, 4})});
  const Graph graph = simplified(g.finish({g.relu(g.mul(x, g.scalar(1)))}));
  EXPECT_EQ(outline(graph), "Pointwise");
  EXPECT_TRUE(contains(reasons(graph, "identity", true), "7 nodes"));
}

TEST(RemoveIdentities, KeepsTheRoundingOfACastAndAnOutputsType) {
  GraphBuilder g;
  const Graph graph =
      simplified(g.finish({g.cast(g.cast(g.input({64}), DataType::Float16), DataType::Float32)}), {});
  EXPECT_EQ(graph.type(graph.outputs()[0].value).element, DataType::Float32);
  EXPECT_EQ(outline(rewritten(graph, lower_and_fuse, {})), "Pointwise");
}

TEST(MergeViews, MakesOneOfEachChain) {
  GraphBuilder g;
  ValueId x = g.reshape(g.flatten(g.input({2, 3, 20})), {4, 5, 6});
  x = g.transpose(g.transpose(x, {1, 2, 0}), {0, 2, 1});
  const Graph graph = simplified(g.finish({g.slice(g.slice(x, 2, 5, 5, -1), 2, 1, 2, 2)}));
  EXPECT_EQ(outline(graph), "Reshape Transpose Slice");
  EXPECT_EQ(node_at(graph, 1).origin.name(), "transpose1+transpose2");
  EXPECT_TRUE(contains(reasons(graph, "merge-views", true), "Slice"));
}

TEST(MergeViews, LetsAProductKeepItsLeadingAxes) {
  GraphBuilder g;
  const Dim batch = g.symbol("batch", 1, 2, 4);
  const ValueId rows = g.reshape(g.input({batch, 5, 8}), {batch * 5, 8});
  EXPECT_EQ(outline(simplified(g.finish({g.reshape(g.linear(rows, 6), {batch, 5, 6})}))), "MatMul");
}

TEST(GatherToSlice, TakesOnlyEvenlySpacedIndices) {
  GraphBuilder g;
  const ValueId x = g.input({2, 8, 3}), spaced = gather_channels(g, x, {1, 3, -3}),
                uneven = gather_channels(g, x, {1, 3, 4});
  const Graph graph =
      simplified(g.finish({spaced, uneven, g.node(Gather{1}, {x, g.scalar(-1, DataType::Int64)})}));
  EXPECT_EQ(outline(graph), "Slice Gather Slice Reshape");
  EXPECT_TRUE(contains(reasons(graph, "gather-to-slice", true), "from 1 to 5 in steps of 2"));
}

TEST(HoistGathers, LetsSelectionNormAndActivationRunAsOne) {
  GraphBuilder g;
  const Graph graph =
      simplified(g.finish({g.relu(gather_channels(g, g.batch_norm(g.input({1, 8, 4, 4})), {0, 3, 4}))}));
  EXPECT_EQ(outline(graph), "Gather Pointwise Pointwise");
  EXPECT_TRUE(contains(reasons(graph, "hoist-gather", true), "3 of 8 channels"));
  EXPECT_EQ(outline(rewritten(graph, lower_and_fuse)), "Loops");
}

TEST(HoistGathers, DropsAConvolutionsUnusedFilters) {
  GraphBuilder g;
  const Graph graph =
      simplified(g.finish({gather_channels(g, g.batch_norm(g.conv(g.input({1, 4, 4, 4}))), {7, 0, 3})}));
  EXPECT_EQ(outline(graph), "Conv");
  EXPECT_EQ(graph.type(node_at(graph, 0).inputs[1]).shape[0], 3);
}

TEST(MergeCommonNodes, KeepsOneOfEqualNodes) {
  GraphBuilder g;
  const ValueId x = g.input({1, 2, 4, 4}), first = g.max_pool(g.relu(x)), second = g.max_pool(g.relu(x));
  const Graph graph = simplified(g.finish({first, second, g.mean_pool(g.relu(x))}));
  EXPECT_EQ(outline(graph), "Pointwise Pool Pool");
  EXPECT_TRUE(contains(reasons(graph, "common-nodes", true), "3 nodes"));
}

}  // namespace
}  // namespace pumice::test
