#include "passes/precision/precision.h"

#include "passes/precision/layer_precisions.h"
#include "support/rewrites.h"
#include "targets/common/describe_layer.h"

namespace pumice::test {
namespace {

Graph planned_fp16(const Graph& model, const BuildOptions& options = {.precision = Precision::Fp16}) {
  return rewritten(model,
                   [&](Graph& graph) {
                     lower_and_fuse(graph);
                     assign_precision(graph, options, Device::Cuda);
                   },
                   {3e-3, 2e-2});
}

std::string layer_precisions_of(const Graph& graph) {
  std::string text;
  for (const NodeId id : graph.order())
    text.append(text.empty() ? "" : " ").append(describe_layer(graph, graph.node(id)).precision);
  return text;
}

Graph three_convolutions() {
  GraphBuilder g;
  return g.finish({g.conv(g.relu(g.conv(g.relu(g.conv(g.input({1, 4, 5, 5}))))))});
}

TEST(Fp16, NarrowsWeightsAndIntermediatesWithoutAddingNodes) {
  const Graph graph = planned_fp16(three_convolutions());
  EXPECT_EQ(layer_precisions_of(graph), "fp16 fp16 fp16");
  EXPECT_EQ(graph.type(node_at(graph, 1).output()).element, DataType::Float16);
  EXPECT_EQ(graph.type(node_at(graph, 1).inputs[2]).element, DataType::Float32);
  EXPECT_EQ(graph.type(graph.inputs()[0]).element, DataType::Float32);
  EXPECT_EQ(graph.type(graph.outputs()[0].value).element, DataType::Float32);
}

TEST(Fp16, AHalfModelKeepsItsStorageUnderFp32) {
  GraphBuilder g;
  const ValueId y =
      g.matmul(g.input({3, 8}, DataType::Float16), g.constant(random_tensor(DataType::Float16, {8, 8})));
  const Graph graph = planned_fp16(g.finish({g.cast(g.relu(y), DataType::Float16)}), {});
  EXPECT_EQ(layer_precisions_of(graph), "fp16");
  EXPECT_EQ(node_at(graph, 0).as<MatMul>()->epilogue.result().op, ScalarOp::Relu);
}

TEST(Fp16, KeepsSquaresAndTheirMeanWide) {
  GraphBuilder g;
  const ValueId x = g.max_pool(g.mul(g.input({2, 8, 6}), g.scalar(2000)));
  const ValueId deviation = g.op(ScalarOp::Sqrt, {g.reduce(g.mul(x, x), Reducer::Mean, {1})});
  const Graph graph = planned_fp16(g.finish({g.linear(g.op(ScalarOp::Div, {x, deviation}), 4)}));
  EXPECT_TRUE(
      contains(reasons(graph, "fp16-range", false), "\"mul2_out\" stays in FP32, because it holds squares"));
  EXPECT_TRUE(layer_precisions_of(graph).ends_with("fp16 fp16"));
}

TEST(Fp16, KeepsExponentialsWide) {
  GraphBuilder g;
  const ValueId powers = g.op(ScalarOp::Exp, {g.mul(g.input({4, 16}), g.scalar(30))});
  const Graph graph =
      planned_fp16(g.finish({g.op(ScalarOp::Div, {powers, g.reduce(powers, Reducer::Sum, {1})})}));
  EXPECT_TRUE(contains(reasons(graph, "fp16-range", false), "holds exponentials"));
}

TEST(Fp16, KeepsAMaskBeyondItsRangeWide) {
  GraphBuilder g;
  const ValueId masked = g.add(g.linear(g.input({2, 4}), 4), g.constant(tensor_of({2, 1}, {0, -1e30})));
  const Graph graph = planned_fp16(g.finish({g.node(Softmax{1}, {masked})}));
  EXPECT_TRUE(contains(reasons(graph, "fp16-range", false), "a constant beyond 65504"));
}

TEST(Fp16, KeepsIndexArithmeticWide) {
  GraphBuilder g;
  const ValueId from_integers =
      g.add(g.cast(g.input({2, 3}, DataType::Int64), DataType::Float32), g.scalar(5001));
  const ValueId from_floats = g.mul(g.input({2, 3}), g.scalar(30000));
  const Graph graph = planned_fp16(g.finish({g.op(ScalarOp::Sin, {g.transpose(from_integers, {1, 0})}),
                                             g.cast(g.transpose(from_floats, {1, 0}), DataType::Int64)}));
  EXPECT_TRUE(contains(reasons(graph, "fp16-range", false), "is index arithmetic"));
  EXPECT_TRUE(contains(reasons(graph, "fp16-range", false), "becomes indices"));
}

TEST(Fp16, MultipliesWeightsOutsideItsRangeInFp32) {
  GraphBuilder g;
  const ValueId large = g.linear(g.relu(g.matmul(g.input({2, 8}), g.random({8, 8}, -1e6, 1e6))), 8);
  const Graph graph =
      planned_fp16(g.finish({g.linear(g.relu(g.matmul(large, g.random({8, 8}, -1e-7, 1e-7))), 4)}));
  EXPECT_EQ(layer_precisions_of(graph), "fp32 fp32 fp32 fp16");
  EXPECT_TRUE(contains(reasons(graph, "fp16-range", false), "it multiplies in FP32"));
}

TEST(Fp16, DoesNotWidenOrdinaryActivations) {
  GraphBuilder g;
  const ValueId elu = g.pointwise({g.conv(g.input({1, 4, 5, 5}))}, [](auto x) {
    return select(x[0] < 0, apply(ScalarOp::Exp, {x[0]}) - 1, x[0]);
  });
  const Graph graph = planned_fp16(g.finish({g.conv(g.clip(g.conv(elu), 0, 3.4e38))}));
  EXPECT_EQ(reasons(graph, "fp16-range", false), "");
}

TEST(Fp16, MeasuredRangesDecideToo) {
  const Graph graph = planned_fp16(three_convolutions(), {.precision = Precision::Fp16,
                                                          .ranges = {{"relu1_out", 1e5F}, {"relu2_out", 3}}});
  EXPECT_EQ(layer_precisions_of(graph), "fp16 fp32 fp16");
  EXPECT_TRUE(
      contains(reasons(graph, "fp16-range", false), "\"relu1_out\" stays in FP32, because it was measured"));
}

TEST(Fp16, ReachesIntoBranchesWhichKeepTheirInputsTypes) {
  const Subgraph branch{std::make_shared<Graph>(three_convolutions())};
  GraphBuilder g;
  const ValueId condition = g.input({}, DataType::Bool);
  const ValueId widened = g.cast(g.input({1, 4, 5, 5}, DataType::Float16), DataType::Float32);
  const Graph graph = planned_fp16(
      g.finish({g.node(If{branch, branch, {{DataType::Float32, {1, 8, 5, 5}}}}, {condition, widened})}));
  ASSERT_EQ(outline(graph), "Pointwise If");
  EXPECT_EQ(graph.type(node_at(graph, 1).inputs[1]).element, DataType::Float32);
  EXPECT_EQ(layer_precisions_of(*node_at(graph, 1).as<If>()->then_branch.graph), "fp16 fp16 fp16");
}

TEST(LayerPrecisions, OverrideTheBuildsEitherWay) {
  const Graph wider = planned_fp16(
      three_convolutions(), {.precision = Precision::Fp16,
                             .layer_precisions = {{"*", Precision::Fp16}, {"c*v*2", Precision::Fp32}}});
  EXPECT_EQ(layer_precisions_of(wider), "fp16 fp32 fp16");
  EXPECT_EQ(wider.type(node_at(wider, 1).inputs[0]).element, DataType::Float32);
  EXPECT_EQ(wider.type(node_at(wider, 1).output()).element, DataType::Float32);
  EXPECT_EQ(layer_precisions_of(
                planned_fp16(three_convolutions(), {.layer_precisions = {{"relu2", Precision::Fp16}}})),
            "fp32 fp16 fp32");
}

TEST(LayerPrecisions, MustMatchANode) {
  EXPECT_TRUE(contains(
      error_of([] { check_layer_precisions(three_convolutions(), {.layer_precisions = {{"conv"}}}); }),
      "\"conv\" matches no node"));
}

}  // namespace
}  // namespace pumice::test
