#include "passes/sparsity.h"

#include "support/rewrites.h"
#include "targets/common/describe_layer.h"

namespace pumice::test {
namespace {

Decision pattern_of(const Graph& graph) {
  return find_two_of_four(graph, graph.node(graph.order().back())).value();
}

Graph convolution_with(GraphBuilder& g, ValueId weights) {
  const ValueId x = g.input({1, g.shape(weights)[1], 5, 5});
  return g.finish({g.node(Conv{{{1, 1}, {1, 1}, {0, 0}, {0, 0}}},
                          {x, weights, g.random({g.shape(weights)[0].value()})})});
}

TEST(TwoOfFour, IsFoundThroughQuantizationTransposeAndNorm) {
  GraphBuilder g;
  const ValueId weights = g.transpose(g.weights({6, 16}, 0, 1, {.sparse = true, .quantized = true}), {1, 0});
  const Graph graph = simplified(g.finish({g.batch_norm(g.matmul(g.input({3, 16}), weights))}));
  EXPECT_TRUE(pattern_of(graph).applied);
  EXPECT_TRUE(describe_layer(graph, node_at(graph, 0)).sparsity.value().pattern);
}

TEST(TwoOfFour, PointsAtTheGroupThatBreaksIt) {
  GraphBuilder g;
  const ValueId weights = g.weights({8, 16, 3, 3}, 0, 1, {.sparse = true});
  for (int channel = 8; channel < 12; ++channel)
    g.graph.constant(weights)->elements<float>()[((5 * 16 + channel) * 3 + 1) * 3 + 2] = channel == 9 ? 0 : 1;
  const Decision decision = pattern_of(convolution_with(g, weights));
  EXPECT_FALSE(decision.applied);
  EXPECT_TRUE(contains(
      decision.why, "1 of its 288 groups of 4 breaks the pattern, first [5, 8:12, 1, 2] with 3 non-zeros"));
  EXPECT_NE(decision.fix, "");
}

TEST(TwoOfFour, NamesTheAxisAlongWhichItHolds) {
  GraphBuilder g;
  EXPECT_TRUE(contains(pattern_of(convolution_with(g, g.weights({8, 16, 3, 3}, 0, 0, {.sparse = true}))).why,
                       "holds along axis 0, the output channels"));
}

TEST(TwoOfFour, NeedsChannelsInFours) {
  GraphBuilder g;
  EXPECT_TRUE(
      contains(pattern_of(convolution_with(g, g.weights({8, 3, 3, 3}, 0, 1))).why, "3 input channels"));
}

TEST(TwoOfFour, IsFoundInALeftOperand) {
  GraphBuilder g;
  const Graph graph = g.finish({g.matmul(g.weights({6, 16}, 0, 1, {.sparse = true}), g.input({16, 3}))});
  EXPECT_TRUE(pattern_of(graph).applied);
  EXPECT_FALSE(check_two_of_four(graph, node_at(graph, 0)));
}

TEST(ForceSparsity, KeepsTheTwoLargestAndWarns) {
  for (const DataType type : {DataType::Float32, DataType::Int8}) {
    GraphBuilder g;
    const ValueId weights = g.constant(tensor_of({8, 1}, {1, -9, 2, 8, 0, 0, 3, -3}, type));
    if (type == DataType::Int8) g.graph.value(weights).type.quantization = Quantization{{0.3F}};
    Graph graph = g.finish({g.matmul(g.input({2, 8}), weights)});
    std::string notice;
    force_two_of_four(graph, [&](std::string_view message) { notice = message; });
    EXPECT_TRUE(is_equal(*graph.constant(node_at(graph, 0).inputs[1]),
                         tensor_of({8, 1}, {0, -9, 0, 8, 0, 0, 3, -3}, type)));
    EXPECT_TRUE(contains(notice, "2 of 8 weights were removed, with 11.5% of their total magnitude"));
    EXPECT_TRUE(pattern_of(graph).applied);
  }
}

TEST(ForceSparsity, LeavesAValidModelAlone) {
  GraphBuilder g;
  const Graph model = convolution_with(g, g.weights({8, 16, 3, 3}, 0, 1, {.sparse = true}));
  const Graph graph = rewritten(
      model, [](Graph& any) { force_two_of_four(any, [](std::string_view) { ADD_FAILURE(); }); }, {});
  EXPECT_EQ(reasons(graph, "sparse-force", true), "");
}

}  // namespace
}  // namespace pumice::test
