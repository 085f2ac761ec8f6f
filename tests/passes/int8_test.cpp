#include "passes/precision/calibrated_scales.h"
#include "passes/precision/precision.h"
#include "support/rewrites.h"
#include "targets/common/describe_layer.h"

namespace pumice::test {
namespace {

const ConvSpec kInt8Conv{.weights = {.quantized = true}};

/// Each layer's primitive and the storage of its result: "Conv:int8 Conv:float32".
std::string storage_outline(const Graph& graph) {
  std::string text;
  for (const NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    text.append(text.empty() ? "" : " ")
        .append(name_of(node.op))
        .append(":")
        .append(name_of(graph.type(node.output()).element));
  }
  return text;
}

Graph planned_int8(const Graph& model, BuildOptions options = {}, Tolerance tolerance = {1e-5, 1e-4}) {
  return rewritten(
      model,
      [&](Graph& graph) {
        options.calib = usable_scales(graph, options);
        lower_and_fuse(graph);
        assign_precision(graph, options, Device::Cpu);
      },
      tolerance);
}

std::string precision_at(const Graph& graph, int position) {
  return describe_layer(graph, node_at(graph, position)).precision;
}

TEST(QuantizedForm, AResidualBlockStaysInt8) {
  GraphBuilder g;
  const ValueId x = g.input({1, 8, 6, 6});
  const ValueId inner = g.qdq(g.relu(g.batch_norm(g.conv(g.qdq(x, 0.011F), kInt8Conv))), 0.031F);
  const ValueId sum = g.add(g.batch_norm(g.conv(inner, kInt8Conv)), g.qdq(x, 0.011F));
  const Graph graph = planned_int8(g.finish({g.conv(g.qdq(g.leaky_relu(sum), 0.043F), kInt8Conv)}));
  ASSERT_EQ(storage_outline(graph), "Pointwise:int8 Conv:int8 Conv:int8 Conv:float32");
  EXPECT_EQ(node_at(graph, 2).inputs.at(kFirstEpilogueInput), node_at(graph, 0).output());
  for (const int conv : {1, 2, 3}) EXPECT_EQ(precision_at(graph, conv), "int8");
  EXPECT_EQ(reasons(graph, "int8-round-trip", false), "");
}

TEST(QuantizedForm, ScalesMoveThroughPoolsJoinsAndViews) {
  GraphBuilder g;
  const ValueId x = g.qdq(g.input({1, 8, 6, 6}), 0.011F), a = g.relu(g.conv(x, kInt8Conv));
  const ValueId joined = g.transpose(g.concat({g.max_pool(a), a}), {0, 1, 3, 2});
  const ValueId after = g.slice(g.max_pool(g.qdq(joined, 0.023F)), 1, 4, 8);
  const Graph graph = planned_int8(g.finish({g.conv(after, kInt8Conv)}));
  EXPECT_EQ(
      storage_outline(graph),
      "Pointwise:int8 Conv:int8 Pool:int8 Concat:int8 Transpose:int8 Pool:int8 Slice:int8 Conv:float32");
  EXPECT_TRUE(contains(reasons(graph, "move-quantization", true), "with the scale 0.023"));
}

TEST(QuantizedForm, UnsignedCodesBecomeSigned) {
  GraphBuilder g;
  const Graph graph =
      planned_int8(g.finish({g.conv(g.qdq(g.input({1, 4, 5, 5}), 0.013F, 90, DataType::UInt8), kInt8Conv)}));
  EXPECT_EQ(graph.type(node_at(graph, 0).output()).quantization, (Quantization{{0.013F}, 0, -38}));
  EXPECT_EQ(precision_at(graph, 1), "int8");
}

TEST(QuantizedForm, TransposedWeightsKeepTheirScalesUnderANegativeNorm) {
  GraphBuilder g;
  const ValueId weights = g.transpose(g.weights({6, 8}, 0, 1, {.quantized = true}), {1, 0});
  const ValueId y = g.matmul(g.qdq(g.input({3, 8}), 0.011F), weights);
  const Graph graph = planned_int8(g.finish({g.mul(y, g.constant(tensor_of({6}, {2, -3, 0, 1, -0.5, 4})))}));
  ASSERT_EQ(storage_outline(graph), "Pointwise:int8 MatMul:float32");
  EXPECT_TRUE(node_at(graph, 1).as<MatMul>()->epilogue.empty());
  const Quantization scaling = graph.type(node_at(graph, 1).inputs[1]).quantization.value();
  EXPECT_EQ(scaling.axis, 1);
  for (const float scale : scaling.scales) EXPECT_GT(scale, 0);
}

TEST(QuantizedForm, TheLowestCodeIsNeverNegated) {
  GraphBuilder g;
  const ValueId weights = g.constant(tensor_of({2, 1}, {-128, 5}, DataType::Int8));
  g.graph.value(weights).type.quantization = Quantization{{0.01F}};
  const ValueId y = g.matmul(g.qdq(g.input({3, 2}), 0.011F), g.dequantize(weights));
  const Graph graph = planned_int8(g.finish({g.mul(y, g.scalar(-2))}));
  EXPECT_EQ(precision_at(graph, 1), "int8");
  EXPECT_TRUE(contains(reasons(graph, "fold-affine", false), "cannot negate"));
}

TEST(QuantizedForm, RoundingInsideAnEpilogueIsHonoured) {
  GraphBuilder g;
  const ValueId x = g.qdq(g.input({1, 8, 5, 5}), 0.011F);
  const Graph graph = planned_int8(g.finish({g.add(g.qdq(g.conv(x, kInt8Conv), 0.0071F, 20), x)}));
  ASSERT_EQ(outline(graph), "Pointwise Conv");
  EXPECT_TRUE(contains(expr_text(node_at(graph, 1).as<Conv>()->epilogue), "Round"));
}

TEST(QuantizedForm, AFloatSkipIsARoundTripWithACost) {
  GraphBuilder g;
  const ValueId block = g.relu(g.conv(g.qdq(g.input({1, 8, 5, 5}), 0.011F), kInt8Conv));
  const Graph graph = planned_int8(g.finish({g.add(g.conv(g.qdq(block, 0.021F), kInt8Conv), block)}));
  EXPECT_TRUE(contains(reasons(graph, "int8-round-trip", false), "\"relu1_out\" is stored as float32"));
  EXPECT_EQ(node_at(graph, 1).origin.decisions.back().extra_bytes, 3 * 200 * 3);
}

TEST(QuantizedForm, Fp16NeverRoundsBeforeTheModelsOwnScales) {
  GraphBuilder g;
  const ValueId shared = g.conv(g.qdq(g.input({1, 8, 9, 9}), 0.011F), kInt8Conv);
  const ValueId fine = g.conv(g.qdq(shared, 0.013F), kInt8Conv),
                coarse = g.conv(g.qdq(shared, 0.021F), kInt8Conv);
  const Graph graph = planned_int8(g.finish({fine, coarse}), {.precision = Precision::Fp16});
  EXPECT_TRUE(contains(reasons(graph, "fp16-range", false), "rounding it twice"));
}

TEST(QuantizedForm, AProductWithOneSideQuantizedRunsInFloat) {
  GraphBuilder g;
  const ValueId x = g.input({1, 8, 5, 5}), weights_only = g.conv(x, kInt8Conv);
  const Graph graph = planned_int8(g.finish({weights_only, g.conv(g.qdq(x, 0.011F))}));
  for (const NodeId id : nodes_of<Conv>(graph))
    for (const ValueId input : graph.node(id).inputs) EXPECT_EQ(graph.type(input).element, DataType::Float32);
  EXPECT_TRUE(contains(reasons(graph, "int8-form", false), "\"x0\" has no scale"));
  EXPECT_TRUE(contains(reasons(graph, "int8-form", false), "\"weights2\" is not quantized"));
}

class Calibrated : public testing::Test {
 protected:
  Calibrated() {
    const ValueId stem = g.relu(g.conv(g.input({1, 3, 8, 8}))), main = g.conv(g.relu(g.conv(stem)));
    model = g.finish({g.conv(g.relu(g.add(main, g.conv(stem))))});
  }
  Graph plan() const { return planned_int8(model, options, {0.05, 0.2}); }

  GraphBuilder g;
  Graph model;
  BuildOptions options{.precision = Precision::Int8,
                       .calib = {{"x0", 0.008F},
                                 {"relu1_out", 0.018F},
                                 {"relu2_out", 0.015F},
                                 {"conv3_out", 0.015F},
                                 {"relu3_out", 0.02F}}};
};

TEST_F(Calibrated, EverythingAfterTheFirstLayerIsInt8) {
  const Graph graph = plan();
  EXPECT_EQ(storage_outline(graph), "Conv:int8 Conv:int8 Conv:int8 Conv:int8 Conv:float32");
  for (const int conv : {1, 2, 3, 4}) EXPECT_EQ(precision_at(graph, conv), "int8");
  EXPECT_TRUE(contains(reasons(graph, "int8-first-layer", false), "3 channel(s)"));
}

TEST_F(Calibrated, NoScaleIsInvented) {
  options.calib.erase("relu2_out");
  const Graph graph = plan();
  EXPECT_EQ(precision_at(graph, 2), "fp32");
  EXPECT_TRUE(contains(reasons(graph, "int8-scale", false), "\"relu2_out\" has no scale"));
}

TEST_F(Calibrated, TheDlasScaleOfOneIsNotTakenLiterally) {
  options.calib["conv3_out"] = 1;
  EXPECT_EQ(storage_outline(plan()), "Conv:int8 Conv:int8 Conv:float32 Conv:int8 Conv:float32");
}

TEST_F(Calibrated, APinnedLayerReadsFloats) {
  options.layer_precisions = {{"conv5", Precision::Fp32}};
  EXPECT_EQ(storage_outline(plan()), "Conv:int8 Conv:int8 Conv:int8 Conv:float32 Conv:float32");
}

TEST_F(Calibrated, AnotherModelsCacheIsRefused) {
  options.calib = {{"x0", 0.008F}, {"a", 1}, {"b", 1}, {"(Unnamed Layer* 0) [Convolution]_output", 1}};
  EXPECT_TRUE(contains(error_of([&] { plan(); }), "1 of its 3 tensor names match"));
}

TEST_F(Calibrated, AFlagThatDoesNothingIsNoticed) {
  std::string notices;
  options.notice = [&](std::string_view message) { notices += message; };
  options.precision = Precision::Fp32;
  plan();
  EXPECT_TRUE(contains(notices, "add --precision int8"));
  options.precision = Precision::Int8;
  options.calib.clear();
  plan();
  EXPECT_TRUE(contains(notices, "nothing runs in INT8"));
}

TEST(CalibratedConcat, SharesOneScaleUnlessRangesAreMixed) {
  for (const double factor : {1.5, 600.0}) {
    GraphBuilder g;
    const ValueId x = g.input({1, 4, 5, 5}), scores = g.op(ScalarOp::Sigmoid, {g.conv(x)});
    const ValueId boxes = g.mul(g.op(ScalarOp::Tanh, {g.conv(x)}), g.scalar(factor));
    const ValueId joined = g.transpose(g.concat({boxes, scores}), {0, 1, 3, 2});
    const auto step = static_cast<float>(factor / 127);
    const TensorNumbers scales{{"x0", 0.008F},
                               {"sigmoid1_out", 0.008F},
                               {"mul1_out", step},
                               {"concat1_out", step},
                               {"transpose1_out", step}};
    const Graph graph = planned_int8(g.finish({g.conv(joined)}),
                                     {.precision = Precision::Int8, .calib = scales}, {0.05, 0.2});
    const Node& concat = graph.node(nodes_of<Concat>(graph).at(0));
    const auto expected = factor < 2 ? std::optional(Quantization{{step}}) : std::nullopt;
    for (const ValueId value : {concat.inputs[0], concat.inputs[1], concat.output()})
      EXPECT_EQ(graph.type(value).quantization, expected);
    EXPECT_EQ(static_cast<bool>(
                  contains(reasons(graph, "int8-mixed-range", false), "\"sigmoid1_out\" reaches only 1.016")),
              factor > 2);
  }
}

}  // namespace
}  // namespace pumice::test
