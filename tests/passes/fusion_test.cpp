#include "passes/fusion.h"

#include "passes/passes.h"
#include "support/rewrites.h"

namespace pumice::test {
namespace {

void fuse_any_epilogue(Graph& graph) { fuse_epilogues(graph, {}); }

TEST(FuseEpilogues, GivesAResidualAddToTheLaterConvolution) {
  GraphBuilder g;
  const ValueId x = g.input({1, 4, 5, 5}), main = g.relu(g.conv(x)), shortcut = g.conv(x);
  const Graph graph = rewritten(g.finish({g.relu(g.add(main, shortcut))}), fuse_any_epilogue);
  ASSERT_EQ(outline(graph), "Conv Conv");
  EXPECT_EQ(node_at(graph, 0).origin.name(), "conv1+relu1");
  EXPECT_EQ(node_at(graph, 1).origin.name(), "conv2+add1+relu2");
  EXPECT_TRUE(contains(reasons(graph, "fuse-epilogue", true), "\"add1\""));
}

TEST(FuseEpilogues, TakesADiamondWhole) {
  GraphBuilder g;
  const ValueId x = g.input({3, 8}), y = g.linear(x, 8);
  const ValueId mish = g.mul(y, g.op(ScalarOp::Tanh, {g.op(ScalarOp::Softplus, {y})}));
  const Graph graph = rewritten(g.finish({g.add(mish, x)}), fuse_any_epilogue);
  ASSERT_EQ(outline(graph), "MatMul");
  EXPECT_EQ(node_at(graph, 0).inputs.size(), kFirstEpilogueInput + 1);
}

TEST(FuseEpilogues, SaysWhyItStops) {
  GraphBuilder g;
  const ValueId x = g.input({1, 8}), shared = g.linear(x, 8),
                stretched = g.add(g.linear(x, 8), g.random({4, 8}));
  const Graph graph = rewritten(g.finish({shared, g.relu(shared), stretched}), fuse_any_epilogue);
  EXPECT_EQ(outline(graph), "MatMul MatMul Pointwise Pointwise");
  EXPECT_TRUE(contains(reasons(graph, "fuse-epilogue", false), "it is an output"));
  EXPECT_TRUE(contains(reasons(graph, "fuse-epilogue", false), "to a larger shape"));
}

TEST(FuseEpilogues, RecordsTheTargetsRefusal) {
  GraphBuilder g;
  const Graph graph =
      rewritten(g.finish({g.op(ScalarOp::Erf, {g.relu(g.conv(g.input({1, 4, 5, 5})))})}), [](Graph& any) {
        fuse_epilogues(any, [](const Graph&, const Node& fused) {
          const bool has_erf = fused.as<Conv>()->epilogue.result().op == ScalarOp::Erf;
          return has_erf ? std::optional(Decision{.rule = "target", .why = "no erf"}) : std::nullopt;
        });
      });
  EXPECT_EQ(outline(graph), "Conv Pointwise");
  EXPECT_EQ(reasons(graph, "target", false), "no erf\n");
}

TEST(FusePointwise, JoinsChainsAndDiamonds) {
  GraphBuilder g;
  const ValueId top = g.add(g.input({4, 6}), g.input({6})), left = g.relu(top);
  const Graph graph = rewritten(g.finish({g.mul(left, g.op(ScalarOp::Tanh, {top}))}), fuse_pointwise);
  EXPECT_EQ(outline(graph), "Pointwise");
  EXPECT_NE(reasons(graph, "fuse-pointwise", true), "");
}

TEST(FusePointwise, BoundsEachKernel) {
  GraphBuilder g;
  ValueId sum = g.input({5});
  for (int i = 0; i < 40; ++i) sum = g.add(sum, g.input({5}));
  for (int i = 0; i < 200; ++i) sum = g.op(ScalarOp::Sin, {sum});
  const Graph graph = rewritten(g.finish({sum}), fuse_pointwise);
  EXPECT_LE(graph.order().size(), 10);
  for (const NodeId id : graph.order()) {
    EXPECT_LE(graph.node(id).inputs.size(), kMostFusedOperands);
    EXPECT_LE(graph.node(id).as<Pointwise>()->expr.terms.size(), kMostFusedTerms);
  }
  EXPECT_TRUE(contains(reasons(graph, "fuse-pointwise", false), "at most 8 tensors"));
}

TEST(FusePointwise, DoesNotRepeatCostlyWorkUnderABroadcast) {
  GraphBuilder g;
  const ValueId gate = g.op(ScalarOp::Sigmoid, {g.input({6})});
  const Graph graph = rewritten(g.finish({g.mul(g.input({9, 6}), gate)}), fuse_pointwise);
  EXPECT_TRUE(contains(reasons(graph, "fuse-pointwise", false), "broadcasts it"));
}

TEST(ExpandComposites, SpellsOutSoftmaxAndNorms) {
  GraphBuilder g;
  const ValueId x = g.input({2, 3, 8}), scale = g.random({8}), bias = g.random({3, 1});
  const Graph whole = g.finish({g.node(Softmax{1}, {x}), g.node(Softmax{2, true}, {x}),
                                g.node(LayerNorm{1, 1e-3F}, {x, scale, bias}),
                                g.node(LayerNorm{2, 1e-3F, false}, {x, scale, bias})});
  const Graph graph = rewritten(whole, [](Graph& any) { expand_composites(any, {}); });
  EXPECT_EQ(nodes_of<Pointwise>(graph).size() + nodes_of<Reduce>(graph).size(), graph.order().size());
  EXPECT_TRUE(contains(reasons(graph, "expand-composite", true), "LayerNorm of float32 2x3x8"));
}

TEST(ConvTransposeToConv, HandlesEveryWindow) {
  for (int form = 0; form < 4 * 3 * 2 * 5 * 4; ++form) {
    SCOPED_TRACE(form);
    const WindowSpec window{.size = {1 + form % 4},
                            .stride = {1 + form / 4 % 3},
                            .dilation = {1 + form / 12 % 2},
                            .pads = {form / 24 % 5 - 1, form / 120 - 1}};
    GraphBuilder g;
    const ValueId x = g.input({2, 4, g.symbol("width", 6, 7, 9)});
    const Graph graph = rewritten(
        g.finish({g.conv_transpose(x, {.filters = 6, .window = window, .groups = 1 + form % 7 % 2})}),
        conv_transpose_to_conv);
    ASSERT_TRUE(nodes_of<ConvTranspose>(graph).empty());
    ASSERT_NE(reasons(graph, "conv-transpose-as-conv", true), "");
  }
}

}  // namespace
}  // namespace pumice::test
