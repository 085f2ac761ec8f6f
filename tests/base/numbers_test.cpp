#include "base/numbers.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "pumice/error.h"

namespace pumice {
namespace {

TEST(Half, KnownValues) {
  EXPECT_EQ(float_to_half(1), 0x3c00);
  EXPECT_EQ(float_to_half(-2), 0xc000);
  EXPECT_EQ(float_to_half(65519), 0x7bff);
  EXPECT_EQ(float_to_half(65520), 0x7c00);
  EXPECT_EQ(half_to_float(1), 0x1p-24f);
  EXPECT_EQ(half_to_float(0xfc00), -INFINITY);
  EXPECT_TRUE(std::isnan(half_to_float(float_to_half(NAN))));
}

TEST(Half, EveryValueSurvivesAndEveryTieGoesToEven) {
  for (std::uint16_t bits = 0; bits < 0x7bff; ++bits) {
    const float low = half_to_float(bits), tie = (low + half_to_float(bits + 1)) / 2;
    ASSERT_EQ(float_to_half(-low), bits | 0x8000);
    ASSERT_EQ(float_to_half(tie), bits + bits % 2);
    ASSERT_EQ(float_to_half(std::nextafter(tie, 0.0f)), bits);
    ASSERT_EQ(float_to_half(std::nextafter(tie, INFINITY)), bits + 1);
  }
}

TEST(BFloat, RoundsToEvenAndKeepsNan) {
  EXPECT_EQ(bfloat_to_float(float_to_bfloat(257)), 256);
  EXPECT_EQ(bfloat_to_float(float_to_bfloat(259)), 260);
  EXPECT_TRUE(std::isnan(bfloat_to_float(float_to_bfloat(NAN))));
}

TEST(Cast, FloatsTruncateAndSaturate) {
  const Tensor values = float_tensor({5}, std::vector<float>{-1.9f, 2.9f, 300, -1e30f, NAN});
  EXPECT_EQ(to_ints(values.cast(DataType::Int8)), (Ints{-1, 2, 127, -128, 0}));
  EXPECT_EQ(to_ints(values.cast(DataType::Bool)), (Ints{1, 1, 1, 1, 1}));
}

TEST(Cast, IntegersWrapAndKeepAllTheirBits) {
  const Ints values{257, -1, std::numeric_limits<std::int64_t>::max()};
  EXPECT_EQ(to_ints(int64_tensor({3}, values).cast(DataType::UInt8)), (Ints{1, 255, 255}));
  EXPECT_EQ(to_ints(int64_tensor({3}, values).cast(DataType::UInt64)), values);
}

TEST(Cast, ADoubleIsRoundedToHalfOnce) {
  const Tensor value(DataType::Float64, {});
  value.elements<double>()[0] = 2049.0000001;
  EXPECT_EQ(to_floats(value.cast(DataType::Float16))[0], 2050);
}

TEST(Cast, SpansBlocks) {
  Ints values(2047);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<std::int64_t>(i);
  EXPECT_EQ(to_ints(int64_tensor({2047}, values).cast(DataType::Float16)), values);
}

TEST(ElementCount, RefusesOverflowAndNegativeSizes) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 40;
  EXPECT_EQ(element_count(Ints{}), 1);
  EXPECT_EQ(element_count(Ints{kHuge, kHuge, 0}), 0);
  EXPECT_THROW(element_count(Ints{kHuge, kHuge}), Error);
  EXPECT_THROW(element_count(Ints{-1}), Error);
}

}  // namespace
}  // namespace pumice
