#include <random>

#include "nvdla_compiler/harness.h"

namespace pumice::test::dla_compiler {
namespace {

/// Each layer reads earlier ones, so there are branches, and memory is used again while other engines work.
class RandomNetwork {
 public:
  RandomNetwork(Net& g, std::uint64_t seed) : g_(g), random_(seed) {}

  std::vector<ValueId> build() {
    values_ = {g_.image({between(1, 2), channels(), between(1, 12), between(1, 12)})};
    for (std::int64_t layers = between(1, 7); layers > 0; --layers)
      values_.push_back(g_.stored(layer(earlier())));
    std::vector<ValueId> outputs;
    for (const ValueId value : values_)
      if (g_.graph.users(value).empty()) outputs.push_back(value);
    return outputs;
  }

 private:
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(high - low + 1));
  }
  std::int64_t channels() { return between(0, 2) == 0 ? 8 * between(1, 9) : between(1, 70); }
  ValueId earlier() {
    return values_[between(0, 1) == 0 ? between(0, std::ssize(values_) - 1) : std::ssize(values_) - 1];
  }

  /// Another tensor of x's shape, apart from its channels unless `has_same_channels`.
  ValueId partner(ValueId x, bool has_same_channels) {
    for (const ValueId other : values_) {
      Shape shape = g_.shape(other);
      if (!has_same_channels) shape[1] = g_.shape(x)[1];
      if (other != x && shape == g_.shape(x)) return other;
    }
    return x;
  }

  WindowSpec window(ValueId x, bool may_dilate) {
    WindowSpec spec{{}, {}, {}, Ints(4)};
    for (const int axis : {0, 1}) {
      spec.size.push_back(between(1, 4));
      spec.stride.push_back(between(1, 2));
      spec.dilation.push_back(may_dilate ? between(1, 2) : 1);
      const std::int64_t span = (spec.size[axis] - 1) * spec.dilation[axis] + 1;
      spec.pads[axis] = between(0, span - 1);
      spec.pads[2 + axis] = std::max(between(0, span - 1), span - spec.pads[axis] - g_.size(x, 2 + axis));
    }
    return spec;
  }

  std::int64_t groups(ValueId x) {
    std::int64_t count = between(0, 1) == 0 ? 1 : between(1, 2 * g_.size(x, 1));
    while (g_.size(x, 1) % count != 0) --count;
    return count;
  }

  ValueId activation(ValueId x) {
    switch (between(0, 4)) {
      case 0: return g_.relu(x);
      case 1: return g_.leaky_relu(x);
      case 2: return g_.clip(x, -0.5, 0.75);
      default: return x;
    }
  }

  ValueId layer(ValueId x) {
    const std::int64_t width = g_.size(x, 1), count = groups(x), filters = round_up(channels(), count);
    switch (between(0, 11)) {
      case 0: return g_.max_pool(x, window(x, false));
      case 1: return g_.mean_pool(x, window(x, false), between(0, 1) == 0);
      case 2: return g_.relu(g_.add(g_.convolution(x, width, {}, count), partner(x, true)));
      case 3: return g_.add(x, partner(x, true));
      case 4: return g_.concat({x, partner(x, false)});
      case 5: {
        const std::int64_t start = between(0, width - 1);
        return g_.slice(x, 1, start, between(1, width - start));
      }
      case 6: return g_.op(between(0, 1) == 0 ? ScalarOp::Silu : ScalarOp::Tanh, {x});
      case 7: return g_.relu(g_.batch_norm(x));
      case 8:
        if (g_.size(x, 2) * g_.size(x, 3) > 40) return g_.global_mean(x);
        return g_.conv_transpose(x,
                                 {filters,
                                  {{between(1, 4), between(1, 4)}, {between(1, 3), between(1, 3)}, {1}, {0}},
                                  count,
                                  g_.weight_kind()});
      default: return activation(g_.convolution(x, filters, window(x, true), count));
    }
  }

  Net& g_;
  std::mt19937_64 random_;
  std::vector<ValueId> values_;
};

// --gtest_repeat=N with --gtest_shuffle tries other networks each time.
TEST(NvdlaRandomNetworks, MatchTheReferenceOnEveryConfiguration) {
  constexpr std::uint64_t kNetworks = 200;
  const std::uint64_t first =
      testing::GTEST_FLAG(shuffle) ? testing::UnitTest::GetInstance()->random_seed() * kNetworks : 0;
  const std::vector<Setting> settings = every_setting();
  for (std::uint64_t seed = first; seed < first + kNetworks; ++seed) {
    const Setting& setting = settings[seed % settings.size()];
    SCOPED_TRACE(testing::Message() << "seed " << seed << ", " << setting.name());
    EXPECT_TRUE(is_right(run_model([&](Net& g) { return RandomNetwork(g, seed).build(); }, setting)));
  }
}

}  // namespace
}  // namespace pumice::test::dla_compiler
