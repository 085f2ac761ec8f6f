#include "passes/passes.h"
#include "support/rewrites.h"

namespace pumice::test {
namespace {

TEST(FoldConstants, ComputesWeightsInAdvance) {
  GraphBuilder g;
  const ValueId weights = g.transpose(g.op(ScalarOp::Tanh, {g.random({5, 8})}), {1, 0});
  const Graph graph = simplified(g.finish({g.matmul(g.input({3, 8}), weights)}));
  EXPECT_EQ(outline(graph), "MatMul");
  EXPECT_TRUE(contains(reasons(graph, "fold-constants", true), "\"tanh1\", \"transpose1\""));
}

TEST(FoldConstants, LeavesAFailureToTheRun) {
  GraphBuilder g;
  Graph graph = g.finish({g.node(Gather{}, {g.random({3}), g.scalar(7, DataType::Int64)})});
  simplify(graph);
  EXPECT_EQ(outline(graph), "Gather");
}

TEST(FoldConstants, DoesNotStoreAHugeBroadcast) {
  GraphBuilder g;
  Graph graph = g.finish({g.add(g.random({20000, 1}), g.random({20000}))});
  simplify(graph);
  EXPECT_TRUE(contains(reasons(graph, "fold-constants", false), "it would store 1.6 GB"));
}

TEST(RemoveDeadCode, KeepsOnlyWhatTheOutputsNeed) {
  GraphBuilder g;
  const ValueId x = g.input({1, 4, 5, 5});
  g.max_pool(g.conv(x));
  const Graph graph = rewritten(g.finish({g.relu(x)}), remove_dead_code);
  EXPECT_EQ(outline(graph), "Pointwise");
  EXPECT_TRUE(contains(reasons(graph, "dead-code", true), "\"conv1\", \"pool1\""));
}

TEST(SimplifyPointwise, InlinesUniformConstantsUnlessTheyGiveTheShape) {
  GraphBuilder g;
  const ValueId x = g.input({3});
  const Graph graph =
      simplified(g.finish({g.op(ScalarOp::Max, {x, g.scalar(0)}), g.add(x, g.random({2, 3}, 2, 2))}));
  EXPECT_EQ(expr_text(node_at(graph, 0).as<Pointwise>()->expr), "t0 = Operand#0; t1 = Relu(t0)");
  EXPECT_EQ(node_at(graph, 0).inputs.size(), 1);
  EXPECT_EQ(expr_text(node_at(graph, 1).as<Pointwise>()->expr), "t0 = Operand#0; t1 = 2; t2 = Add(t0, t1)");
  EXPECT_EQ(node_at(graph, 1).inputs.size(), 2);
}

TEST(FoldAffine, FoldsBatchNormIntoEachKindOfProduct) {
  GraphBuilder g;
  const ValueId x = g.input({2, 4, 5, 5});
  const ValueId row = g.op(ScalarOp::Div, {g.add(g.matmul(x, g.random({5, 6})), g.random({6})), g.scalar(3)});
  const Graph graph = simplified(g.finish({row, g.batch_norm(g.conv(x, {.groups = 2})),
                                           g.batch_norm(g.conv_transpose(x, {.filters = 6, .groups = 2}))}));
  EXPECT_EQ(outline(graph), "MatMul Conv ConvTranspose");
  EXPECT_EQ(node_at(graph, 1).origin.name(), "conv1+norm1");
  EXPECT_EQ(graph.value(node_at(graph, 1).output()).name, "norm1_out");
  EXPECT_TRUE(contains(reasons(graph, "fold-affine", true), "\"norm2\" is folded"));
}

TEST(FoldAffine, LeavesWhatVariesWithinAChannelOrIsReadElsewhere) {
  GraphBuilder g;
  const ValueId x = g.input({1, 4, 8, 8}), shared = g.conv(x);
  const ValueId by_column = g.mul(g.conv(x), g.random({8}));
  const Graph graph = simplified(g.finish({by_column, shared, g.batch_norm(shared)}));
  EXPECT_EQ(outline(graph), "Conv Conv Pointwise Pointwise");
}

TEST(FoldAffine, KeepsHalfWeightsInRange) {
  GraphBuilder g;
  const ValueId weights = g.constant(tensor_of({2, 1}, {1000, 1}, DataType::Float16));
  const Graph graph = simplified(g.finish({g.mul(g.matmul(g.input({3, 2}), weights), g.scalar(1000))}));
  EXPECT_TRUE(contains(reasons(graph, "fold-affine", false), "beyond the range of float16"));
}

TEST(FoldPads, WidensTheWindowForZerosOnly) {
  GraphBuilder g;
  const ValueId x = g.input({1, 4, 5, 5});
  Pad pad{.begin = {0, 0, 0, 2}, .end = {0, 0, 1, 1}};
  const ValueId zeros = g.conv(g.node(pad, {x}), {.window = {.stride = {2}}});
  pad.begin[2] = 1;
  const ValueId mean = g.mean_pool(g.node(pad, {x}), {.pads = {0}});
  pad.mode = Pad::Mode::Reflect;
  const Graph graph = simplified(g.finish({zeros, mean, g.conv(g.node(pad, {x}))}));
  EXPECT_EQ(outline(graph), "Conv Pool Pad Conv");
  EXPECT_EQ(node_at(graph, 0).as<Conv>()->window.pads_begin, (Shape{1, 3}));
  EXPECT_TRUE(contains(reasons(graph, "pad-into-conv", true), "\"pad1\""));
  EXPECT_TRUE(contains(reasons(graph, "pad-into-conv", false), "the tensor's own values"));
}

TEST(Simplify, ReachesIntoBranches) {
  GraphBuilder inner;
  const Subgraph branch{
      std::make_shared<Graph>(inner.finish({inner.batch_norm(inner.conv(inner.input({1, 4, 5, 5})))}))};
  GraphBuilder g;
  const If choice{branch, branch, {{DataType::Float32, {1, 8, 5, 5}}}};
  const Graph graph =
      simplified(g.finish({g.node(choice, {g.input({}, DataType::Bool), g.input({1, 4, 5, 5})})}));
  EXPECT_EQ(outline(*node_at(graph, 0).as<If>()->else_branch.graph), "Conv");
  EXPECT_EQ(outline(*branch.graph), "Conv Pointwise");
}

}  // namespace
}  // namespace pumice::test
