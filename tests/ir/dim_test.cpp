#include "ir/dim.h"

#include <cmath>

#include "base/record.h"
#include "support/rewrites.h"

namespace pumice::test {
namespace {

TEST(Dim, EqualPolynomialsAreEqual) {
  const Dim n = Dim::symbol(0), h = Dim::symbol(1);
  EXPECT_EQ(floor_div(n * 2 + 2, 2), n + 1);
  EXPECT_EQ((n + h) * (n - h), n * n - h * h);
  EXPECT_EQ(floor_div(n * (h + 1) * 12, (h + 1) * 4), n * 3);
  EXPECT_EQ(floor_div(floor_div(h + 1, 2) + 1, 2), floor_div(h + 3, 4));
  EXPECT_EQ(min(n + 1, n + 4), n + 1);
  EXPECT_EQ(max(n, h), max(h, n));
  EXPECT_EQ((n - n).value(), 0);
  EXPECT_NE(floor_div(h, 2) * 2, h);
  EXPECT_FALSE(never_equal(floor_div(h, 2) * 2, h));
  EXPECT_TRUE(never_equal(h + 1, h));
}

TEST(Dim, AgreesWithIntegerArithmetic) {
  const std::vector<Symbol> symbols{{"n", 0, 3, 9}, {"h", 1, 4, 12}};
  const auto quotient = [](std::int64_t a, std::int64_t b) {
    return static_cast<std::int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
  };
  const Dim n = Dim::symbol(0), h = Dim::symbol(1);
  for (std::int64_t k = -7; k <= 7; ++k) {
    const Dim size = floor_div(floor_div(h * k - 3, 4) + n * 6 + k, 9) - min(n * h, 20) +
                     floor_div(n + 5, h) + floor_div(n * k * 2 + 1, -6);
    EXPECT_EQ(Dim::from_record(size.to_record()), size);
    for (std::int64_t x = 0; x <= 9; ++x) {
      for (std::int64_t y = 1; y <= 12; ++y) {
        const std::int64_t expected = quotient(quotient(y * k - 3, 4) + x * 6 + k, 9) -
                                      std::min<std::int64_t>(x * y, 20) + quotient(x + 5, y) +
                                      quotient(x * k * 2 + 1, -6);
        ASSERT_EQ(size.evaluate(Ints{x, y}), expected) << size.text(symbols);
        ASSERT_LE(size.lower_bound(symbols), expected);
        ASSERT_GE(size.upper_bound(symbols), expected);
      }
    }
  }
}

TEST(Dim, PrintsAsC) {
  const std::vector<Symbol> symbols{{"batch"}, {"h"}};
  EXPECT_EQ((floor_div(Dim::symbol(1) + 1, 2) * 3 - 1).text(symbols), "(3 * floor_div((h + 1), 2) - 1)");
  EXPECT_EQ(shape_text({Dim::symbol(0), 3}, symbols), "batch x 3");
  EXPECT_EQ(shape_text({1, 3}, symbols), "1x3");
}

TEST(Dim, RefusesToOverflow) {
  EXPECT_TRUE(contains(error_of([] { product(Shape{1LL << 40, 1LL << 40}); }), "size-overflow"));
}

}  // namespace
}  // namespace pumice::test
