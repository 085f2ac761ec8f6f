#include "runtime/inputs.h"

#include "support/scratch.h"
#include "support/tensors.h"

namespace pumice::test {
namespace {

/// tokens: int64 batch x length. mask: float32 batch x 2 * length.
Plan plan_with_two_inputs() {
  const Dim batch = Dim::symbol(0), length = Dim::symbol(1);
  return {.symbols = {{"batch", 1, 2, 4}, {"length", 2, 8, 16}, {"found", 0, 5, 99, true}},
          .inputs = {{"tokens", {DataType::Int64, {batch, length}}},
                     {"mask", {DataType::Float32, {batch, length * 2}}}}};
}

Ints bind_shapes(const Ints& tokens, const Ints& mask, const Plan& plan = plan_with_two_inputs()) {
  return bind_inputs(plan, std::vector<Tensor>{{DataType::Int64, tokens}, {DataType::Float32, mask}});
}

TEST(Inputs, SymbolsComeFromShapesOrStandAtTheirMaximum) {
  EXPECT_EQ(bind_shapes({3, 5}, {3, 10}), (Ints{3, 5, 99}));
}

TEST(Inputs, AShapeOutsideTheRangeGivesTheRange) {
  EXPECT_TRUE(fails_with(
      [] {
        bind_shapes({5, 5}, {5, 10});
      },
      "input-shape", {"\"tokens\" is 5x5", "1 to 4", "batch"}));
  EXPECT_TRUE(fails_with([] { bind_shapes({1, 1}, {1, 2}); }, "input-shape", {"2 to 16", "length"}));
}

TEST(Inputs, ShapesMustAgreeWithEachOther) {
  EXPECT_TRUE(fails_with(
      [] {
        bind_shapes({3, 5}, {2, 10});
      },
      "input-shape", {"\"mask\"", "\"tokens\"", "batch"}));
  EXPECT_TRUE(fails_with([] { bind_shapes({3, 5}, {3, 11}); }, "input-shape", {"\"mask\" is 3x11"}));
  EXPECT_TRUE(fails_with([] { bind_shapes({3}, {3, 10}); }, "input-shape", {"batch x length"}));
}

TEST(Inputs, ABrokenConditionNamesItsNode) {
  Plan plan = plan_with_two_inputs();
  plan.conditions = {{floor_div(Dim::symbol(1), Dim(2)) * 2, Dim::symbol(1), "skip_add"}};
  EXPECT_EQ(bind_shapes({1, 6}, {1, 12}, plan)[1], 6);
  EXPECT_TRUE(fails_with(
      [&] {
        bind_shapes({1, 7}, {1, 14}, plan);
      },
      "input-shape", {"skip_add", "6 and 7"}));
}

TEST(Inputs, TypeAndCountAreChecked) {
  const Plan plan = plan_with_two_inputs();
  const Tensor floats(DataType::Float32, {1, 2});
  EXPECT_TRUE(fails_with(
      [&] {
        bind_inputs(plan, std::vector{floats, floats});
      },
      "input-type", {"tokens", "float32", "int64"}));
  EXPECT_TRUE(
      fails_with([&] { bind_inputs(plan, std::vector{floats}); }, "input-count", {"\"tokens\", \"mask\""}));
}

TEST(Inputs, NamesAreOrderedAndChecked) {
  const Plan plan = plan_with_two_inputs();
  const Tensor one = tensor_of({}, {1}), two = tensor_of({}, {2});
  EXPECT_TRUE(is_equal(order_inputs(plan, {}, {{"mask", one}, {"tokens", two}})[0], two));
  EXPECT_TRUE(fails_with(
      [&] {
        order_inputs(plan, {}, {{"mask", one}});
      },
      "input-missing", {"for \"tokens\""}));
  EXPECT_TRUE(fails_with(
      [&] {
        order_inputs(plan, {}, {{"Mask", one}});
      },
      "input-name", {"\"Mask\"", "\"mask\""}));
}

TEST(Inputs, ASpecialisedValueMayBeGivenButNotChanged) {
  const Tensor one = tensor_of({}, {1}), two = tensor_of({}, {2});
  EXPECT_TRUE(order_inputs({}, {{"k", one}}, {{"k", one}}).empty());
  EXPECT_TRUE(fails_with(
      [&] {
        order_inputs({}, {{"k", one}}, {{"k", two}});
      },
      "input-value", {"--value k="}));
}

}  // namespace
}  // namespace pumice::test
