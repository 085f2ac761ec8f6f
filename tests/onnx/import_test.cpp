// The forms that the importer promises to the passes and the targets. Its numbers are tested elsewhere.
#include "onnx/import.h"

#include <gtest/gtest.h>

#include "base/files.h"
#include "onnx/limits.h"
#include "onnx/model_writer.h"
#include "onnx/operator_table.h"
#include "support/tensors.h"

namespace pumice::onnx {
namespace {

using test::ModelWriter;
using test::random_tensor;

Graph imported(const ModelWriter& model, const BuildOptions& options = {}) {
  Graph graph = import_model(model.file(), options);
  graph.validate();
  return graph;
}

std::string primitives_of(const Graph& graph) {
  std::string names;
  for (const NodeId id : graph.order())
    names += (names.empty() ? "" : " ") + std::string(name_of(graph.node(id).op));
  return names;
}

const Node& node_at(const Graph& graph, int place) { return graph.node(graph.order().at(place)); }

ModelWriter image_model(DataType type = DataType::Float32) {
  return ModelWriter()
      .input("x", {1, 4, 8, 8}, type)
      .weight("w", random_tensor(type, {4, 4, 1, 1}))
      .output("y");
}

TEST(OnnxImport, NodesKeepTheirSourcesAndValuesTheirNames) {
  const Graph graph = imported(image_model().node("Conv", {"x", "w"}, {"c"}).node("Relu", {"c"}, {"y"}));
  ASSERT_EQ(primitives_of(graph), "Conv Pointwise");
  const Node& conv = node_at(graph, 0);
  EXPECT_EQ(conv.origin.sources, (std::vector<Source>{{"Conv:c", "Conv"}}));
  EXPECT_EQ(graph.value(conv.output()).name, "c");
  EXPECT_EQ(graph.value(conv.inputs[1]).name, "w");
  EXPECT_TRUE(test::is_equal(*graph.constant(conv.inputs[2]), Tensor(DataType::Float32, {4})));
}

TEST(OnnxImport, BatchNormIsOneScaleAndShift) {
  const Graph graph = imported(image_model()
                                   .weight("v", random_tensor(DataType::Float32, {4}, 1, 1, 2))
                                   .node("BatchNormalization", {"x", "v", "v", "v", "v"}, {"y"}));
  ASSERT_EQ(primitives_of(graph), "Pointwise");
  ASSERT_EQ(node_at(graph, 0).inputs.size(), 3);
  for (const int input : {1, 2})
    EXPECT_EQ(graph.constant(node_at(graph, 0).inputs[input])->shape(), (Ints{4, 1, 1}));
}

TEST(OnnxImport, NearestEnlargingIsOneLoadWithIntegerArithmetic) {
  const Graph graph = imported(
      image_model().weight("s", test::tensor_of({4}, {1, 1, 2, 3})).node("Resize", {"x", "", "s"}, {"y"}));
  ASSERT_EQ(primitives_of(graph), "Loops");
  const Expr& body = node_at(graph, 0).as<Loops>()->body;
  EXPECT_EQ(body.result().op, ScalarOp::Load);
  EXPECT_EQ(body.terms[body.result().args[1]].op, ScalarOp::Coordinate);
  for (const Term& term : std::span(body.terms).first(body.terms.size() - 1))
    EXPECT_EQ(term.type, DataType::Int32);
}

TEST(OnnxImport, ShapeArithmeticOnSymbolsLeavesNoNodes) {
  const ModelWriter model = ModelWriter()
                                .input("x", {-1, 4, 6})
                                .weight("zero", int64_tensor({1}, Ints{0}))
                                .weight("two", int64_tensor({1}, Ints{2}))
                                .weight("rest", int64_tensor({1}, Ints{-1}))
                                .node("Shape", {"x"}, {"s"})
                                .node("Gather", {"s", "zero"}, {"n"})
                                .node("Mul", {"n", "two"}, {"m"})
                                .node("Concat", {"m", "rest"}, {"t"}, {test::int_attribute("axis", 0)})
                                .node("Reshape", {"x", "t"}, {"y"})
                                .output("y");
  const Graph graph = imported(model, {.min_shapes = {{"x", {1, 4, 6}}}, .max_shapes = {{"x", {8, 4, 6}}}});
  ASSERT_EQ(primitives_of(graph), "Reshape");
  EXPECT_EQ(graph.type(graph.outputs()[0].value).shape, (Shape{Dim::symbol(0) * 2, 12}));
}

TEST(OnnxImport, Float16IsStoredAtTheBordersOfNodesWithoutCopies) {
  const Graph graph = imported(image_model(DataType::Float16)
                                   .node("Conv", {"x", "w"}, {"c"})
                                   .node("ReduceMean", {"c"}, {"y"}, {test::int_attribute("keepdims", 0)}));
  ASSERT_EQ(primitives_of(graph), "Conv Reduce Reshape");
  for (const NodeId id : graph.order())
    EXPECT_EQ(graph.type(graph.node(id).output()).element, DataType::Float16);
}

TEST(OnnxImport, QuantizeAndDequantizeBecomeStorage) {
  const Graph graph =
      imported(image_model()
                   .weight("s", test::tensor_of({}, {0.5}))
                   .weight("z", test::tensor_of({}, {3}, DataType::Int8))
                   .weight("ws", test::tensor_of({4}, {0.25, 0.5, 1, 2}))
                   .weight("wz", Tensor(DataType::Int8, {4}))
                   .node("QuantizeLinear", {"x", "s", "z"}, {"q"})
                   .node("DequantizeLinear", {"q", "s", "z"}, {"d"})
                   .node("QuantizeLinear", {"w", "ws", "wz"}, {"wq"}, {test::int_attribute("axis", 0)})
                   .node("DequantizeLinear", {"wq", "ws", "wz"}, {"wd"}, {test::int_attribute("axis", 0)})
                   .node("Conv", {"d", "wd"}, {"y"}));
  ASSERT_EQ(primitives_of(graph), "Pointwise Pointwise Pointwise Conv");
  const auto stored = [&](int input) {
    const Node& decode = graph.node(*graph.producer(node_at(graph, 3).inputs[input]));
    EXPECT_EQ(decode.as<Pointwise>()->expr, identity_expr(DataType::Float32));
    return decode.inputs[0];
  };
  EXPECT_EQ(graph.type(stored(0)).quantization, (Quantization{{0.5}, 0, 3}));
  EXPECT_EQ(graph.type(stored(1)).quantization, (Quantization{{0.25, 0.5, 1, 2}, 0, 0}));
  EXPECT_EQ(graph.constant(stored(1))->type(), DataType::Int8);
}

TEST(OnnxImport, OnlySmallInputsThatReachAShapeDecideShapes) {
  const ModelWriter model = ModelWriter()
                                .input("x", {2, 3})
                                .input("like", {6})
                                .input("factor", {1}, DataType::Int64)
                                .node("Shape", {"like"}, {"s"})
                                .node("Mul", {"s", "factor"}, {"t"})
                                .node("Reshape", {"x", "t"}, {"y"})
                                .output("y");
  std::vector<bool> decides;
  for (const DeclaredInput& input : declared_inputs(model.file())) decides.push_back(input.decides_shapes);
  EXPECT_EQ(decides, (std::vector<bool>{false, false, true}));
}

ModelWriter nested_ifs(int depth) {
  const std::string name = "y" + std::to_string(depth);
  if (depth == 0) return ModelWriter().node("Relu", {"x"}, {name}).output(name);
  return ModelWriter()
      .node("If", {"c"}, {name},
            {test::graph_attribute("then_branch", nested_ifs(depth - 1)),
             test::graph_attribute("else_branch", nested_ifs(0))})
      .output(name);
}

std::string refusal_of_nested_ifs(int depth) {
  try {
    imported(nested_ifs(depth).input("x", {2}).input("c", {}, DataType::Bool));
    return "";
  } catch (const Error& error) {
    return error.cause();
  }
}

TEST(OnnxImport, SubgraphsNestUpToTheLimit) {
  EXPECT_EQ(refusal_of_nested_ifs(kDeepestNesting), "");
  for (const int depth : {kDeepestNesting + 1, 1000}) {
    EXPECT_NE(refusal_of_nested_ifs(depth).find("nest more than 64 deep"), std::string::npos) << depth;
  }
}

TEST(OnnxImport, ALongChainInReverseOrderNeedsNoDeepStack) {
  constexpr int kLength = 20000;
  ModelWriter model = ModelWriter().input("t0", {2}).output("t" + std::to_string(kLength));
  for (int i = kLength; i > 0; --i)
    model.node("Neg", {"t" + std::to_string(i - 1)}, {"t" + std::to_string(i)});
  EXPECT_EQ(imported(model).order().size(), kLength);
}

}  // namespace
}  // namespace pumice::onnx
