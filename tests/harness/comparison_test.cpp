// The harness is only as good as its comparison.
#include <cmath>

#include "reference/interpreter.h"
#include "support/cases.h"

namespace pumice::test {
namespace {

TEST(HarnessComparison, OneWrongElementFailsAtEveryPrecision) {
  GraphBuilder g;
  const Graph graph = g.finish({g.relu(g.input({100, 1000}))});
  const Tensors expected = reference::run(graph, random_inputs(graph));
  const Case tested;
  for (const Precision precision : {Precision::Fp32, Precision::Tf32, Precision::Fp16, Precision::Int8}) {
    EXPECT_TRUE(tested.check(graph, precision, {expected[0].clone()}, expected));
    for (const float error : {0.02F, std::nanf(""), HUGE_VALF}) {
      const Tensor actual = expected[0].clone();
      actual.elements<float>()[12345] += error;
      const testing::AssertionResult result = tested.check(graph, precision, {actual}, expected);
      ASSERT_FALSE(result);
      EXPECT_NE(std::string(result.message()).find("at (12, 345)"), std::string::npos) << result.message();
    }
  }
}

TEST(HarnessComparison, TypesShapesAndIntegersMustBeEqual) {
  EXPECT_FALSE(is_close(Tensor(DataType::Float32, {2, 3}), Tensor(DataType::Float32, {3, 2})));
  EXPECT_FALSE(is_close(Tensor(DataType::Float16, {2}), Tensor(DataType::Float32, {2})));
  const Tensor large = tensor_of({1}, {0x1p60}, DataType::Int64), next = large.clone();
  ++next.elements<std::int64_t>()[0];
  EXPECT_FALSE(is_close(next, large, {1, 1}));
}

}  // namespace
}  // namespace pumice::test
