// Answers worked out by hand. ONNX's node tests check the interpreter far more widely, through the importer.
#include "reference/interpreter.h"

#include <cmath>
#include <limits>

#include "ir/scalar_math.h"
#include "support/rewrites.h"

namespace pumice::test {
namespace {

Tensor interpreted(GraphBuilder& g, ValueId output, const std::vector<Tensor>& inputs) {
  return reference::run(g.finish({output}), inputs)[0];
}

TEST(Reference, ConvolvesWithStrideAndPadding) {
  GraphBuilder g;
  const ValueId y =
      g.node(Conv{{{2}, {1}, {1}, {1}}}, {g.input({1, 1, 5}), g.constant(tensor_of({1, 1, 3}, {1, 10, 100})),
                                          g.constant(tensor_of({1}, {0.5}))});
  EXPECT_TRUE(is_equal(interpreted(g, y, {tensor_of({1, 1, 5}, {1, 2, 3, 4, 5})}),
                       tensor_of({1, 1, 3}, {210.5, 432.5, 54.5})));
}

TEST(Reference, ScattersEachInputOfATransposedConvolution) {
  GraphBuilder g;
  const ValueId y = g.node(ConvTranspose{{{2}, {1}, {1}, {-1}}},
                           {g.input({1, 1, 2}), g.constant(tensor_of({1, 1, 3}, {1, 10, 100})),
                            g.constant(tensor_of({1}, {0.5}))});
  EXPECT_TRUE(is_equal(interpreted(g, y, {tensor_of({1, 1, 2}, {1, 2})}),
                       tensor_of({1, 1, 5}, {10.5, 102.5, 20.5, 200.5, 0.5})));
}

TEST(Reference, SumsQuantizedCodesExactly) {
  // Each product is near 2^14, so a float sum would lose the last one.
  constexpr std::int64_t kHalf = 4096;
  Tensor x(DataType::Int8, {1, 2 * kHalf + 1}), w(DataType::Int8, {2 * kHalf + 1, 1});
  for (std::int64_t i = 0; i <= 2 * kHalf; ++i) {
    x.elements<std::int8_t>()[i] = static_cast<std::int8_t>(i == kHalf ? 1 : 127);
    w.elements<std::int8_t>()[i] = static_cast<std::int8_t>(i == kHalf ? 1 : (i < kHalf ? 127 : -127));
  }
  GraphBuilder g;
  const ValueId data = g.constant(x), weights = g.constant(w);
  g.graph.value(data).type.quantization = Quantization{{0.1F}};
  g.graph.value(weights).type.quantization = Quantization{{0.3F}};
  EXPECT_FLOAT_EQ(to_floats(interpreted(g, g.matmul(data, weights), {}))[0], 0.03F);
}

TEST(Reference, QuantizesToEvenAndSaturates) {
  GraphBuilder g;
  const ValueId y = g.quantize(g.input({5}), 0.5F, 10, DataType::UInt8);
  EXPECT_TRUE(is_equal(interpreted(g, y, {tensor_of({5}, {0.25, 0.75, -100, 1000, NAN})}),
                       tensor_of({5}, {10, 12, 0, 255, 10}, DataType::UInt8)));
}

TEST(Reference, CountsPaddingInAMeanOnlyIfAsked) {
  for (const bool counts : {false, true}) {
    GraphBuilder g;
    Pool pool = g.pool_op(g.input({1, 1, 4}), Reducer::Mean, {.size = {3}, .stride = {2}});
    pool.overhang = {1};
    pool.mean_counts_padding = counts;
    const Tensor y =
        interpreted(g, g.node(pool, {g.graph.inputs()[0]}), {tensor_of({1, 1, 4}, {3, 9, 6, 12})});
    EXPECT_TRUE(is_equal(y, counts ? tensor_of({1, 1, 3}, {4, 9, 6}) : tensor_of({1, 1, 3}, {6, 9, 12})));
  }
}

TEST(Reference, NamesTheLayerWhoseIndexIsOutOfRange) {
  GraphBuilder g;
  const ValueId y = g.node(Gather{}, {g.random({3}), g.input({1}, DataType::Int64)});
  EXPECT_TRUE(contains(error_of([&] { interpreted(g, y, {tensor_of({1}, {3}, DataType::Int64)}); }),
                       "\"gather1\": an index is out of range"));
}

TEST(Reference, LoopsUntilTheConditionFails) {
  GraphBuilder body;
  body.input({}, DataType::Int64);
  body.input({}, DataType::Bool);
  const ValueId doubled = body.mul(body.input({}), body.scalar(2));
  const Subgraph inner{std::make_shared<Graph>(
      body.finish({body.op(ScalarOp::Less, {doubled, body.scalar(20)}), doubled, doubled}))};
  GraphBuilder g;
  const Loop loop{inner, 1, g.data_symbol("trips", 10)};
  const Graph graph = g.finish(
      g.node_outputs(loop, {g.scalar(10, DataType::Int64), g.scalar(1, DataType::Bool), g.input({})}));
  EXPECT_TRUE(all_close(reference::run(graph, std::vector{tensor_of({}, {3})}),
                        std::vector{tensor_of({}, {24}), tensor_of({3}, {6, 12, 24})}, {}));
}

TEST(ScalarMath, DefinesTheEdgesOfIntegers) {
  constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  EXPECT_EQ(scalar_math::integer_binary(ScalarOp::Div, kLowest, -1, DataType::Int64), kLowest);
  EXPECT_EQ(scalar_math::integer_binary(ScalarOp::Div, 5, 0, DataType::Int32), 0);
  EXPECT_EQ(scalar_math::integer_binary(ScalarOp::Rem, -7, 3, DataType::Int32), -1);
  EXPECT_EQ(scalar_math::integer_binary(ScalarOp::Add, 127, 1, DataType::Int8), -128);
  EXPECT_EQ(scalar_math::integer_binary(ScalarOp::ShiftLeft, 1, 8, DataType::UInt8), 0);
  EXPECT_EQ(scalar_math::integer_binary(ScalarOp::Max, -1, 1, DataType::UInt64), -1);
  EXPECT_EQ(scalar_math::real_to_integer(1e30, DataType::Int64), std::numeric_limits<std::int64_t>::max());
  EXPECT_EQ(scalar_math::real_to_integer(-3.9, DataType::Int8), -3);
  EXPECT_EQ(scalar_math::real_to_integer(NAN, DataType::Int32), 0);
}

}  // namespace
}  // namespace pumice::test
