#include "support/random_graph.h"

#include <algorithm>
#include <array>
#include <numbers>

namespace pumice::test {
namespace {

/// Every value that it offers to later steps is [batch, channels, height, width].
class RandomNetwork {
 public:
  RandomNetwork(GraphBuilder& builder, const RandomGraphSpec& spec)
      : g_(builder), spec_(spec), state_(spec.seed) {}

  std::vector<ValueId> build() {
    const Dim batch = spec_.dynamic_batch ? g_.symbol("batch", 1, 2, 4) : Dim(between(1, 2));
    values_.push_back(g_.input({batch, one_of({1, 3, 4, 8, 13}), between(4, 9), between(4, 9)}));
    static constexpr std::array kSteps{
        &RandomNetwork::convolve, &RandomNetwork::convolve, &RandomNetwork::convolve_transposed,
        &RandomNetwork::affine,   &RandomNetwork::activate, &RandomNetwork::activate,
        &RandomNetwork::combine,  &RandomNetwork::combine,  &RandomNetwork::pool,
        &RandomNetwork::join,     &RandomNetwork::pad,      &RandomNetwork::select_channels,
        &RandomNetwork::shuffle,  &RandomNetwork::crop,     &RandomNetwork::normalise,
        &RandomNetwork::attend,   &RandomNetwork::gate};
    for (int step = 0; step < spec_.steps; ++step) {
      const ValueId x = between(0, 3) > 0 ? values_.back() : values_[between(0, std::ssize(values_) - 1)];
      values_.push_back(maybe_quantized((this->*kSteps[between(0, kSteps.size() - 1)])(x)));
    }
    std::vector<ValueId> outputs(values_.begin() + 1, values_.end());
    std::erase_if(outputs,
                  [&](ValueId value) { return !g_.graph.users(value).empty() && between(0, 11) > 0; });
    return outputs;
  }

 private:
  /// Both included. It is SplitMix64, so that a seed means one graph with every standard library.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return low + static_cast<std::int64_t>((bits ^ bits >> 31) % static_cast<std::uint64_t>(high - low + 1));
  }
  std::int64_t one_of(const Ints& choices) { return choices[between(0, std::ssize(choices) - 1)]; }
  bool coin() { return between(0, 1) == 1; }
  std::int64_t size(ValueId x, int axis) const { return g_.shape(x)[axis].value(); }
  ValueId with_number(ScalarOp op, ValueId x, double number) { return g_.op(op, {x, g_.scalar(number)}); }

  ValueId maybe_quantized(ValueId x) {
    if (!spec_.quantized || between(0, 2) == 0) return x;
    const std::int64_t form = between(0, 5);
    // Not powers of two, or sums of codes would often be exact ties.
    if (form == 0) return g_.qdq(x, 0.02713F, 101, DataType::UInt8);
    return g_.qdq(x, form == 1 ? 0.04391F : 0.03137F);
  }

  ValueId convolve(ValueId x) {
    const std::int64_t channels = size(x, 1), groups = one_of({1, 1, 1, channels, channels % 2 == 0 ? 2 : 1});
    return g_.conv(x, {.filters = groups == channels ? channels * between(1, channels > 16 ? 1 : 2)
                                                     : groups * one_of({2, 4, 5, 8}),
                       .window = {.size = {one_of({1, 3})},
                                  .stride = {one_of({1, 1, 1, 2})},
                                  .dilation = {one_of({1, 1, 2})}},
                       .groups = groups,
                       .weights = {.quantized = spec_.quantized && between(0, 3) > 0}});
  }

  ValueId convolve_transposed(ValueId x) {
    if (size(x, 2) * size(x, 3) > 64) return pool(x);
    const std::int64_t groups = size(x, 1) % 2 == 0 ? between(1, 2) : 1;
    return g_.conv_transpose(x, {.filters = 4,
                                 .window = {.size = {between(2, 4), between(2, 3)},
                                            .stride = {between(1, 3), 2},
                                            .dilation = {between(1, 2), 1},
                                            .pads = {between(-1, 1), 0, between(-1, 0), between(0, 1)}},
                                 .groups = groups,
                                 .weights = {.quantized = spec_.quantized && coin()}});
  }

  ValueId affine(ValueId x) {
    switch (between(0, 3)) {
      case 0: return g_.mul(x, g_.random({size(x, 1), 1, 1}, -1.5, 1.5));
      case 1: return with_number(coin() ? ScalarOp::Add : ScalarOp::Mul, x, coin() ? 1 : -0.75);
      case 2: return g_.op(ScalarOp::Sub, {g_.random({size(x, 3)}), x});
      default: return g_.batch_norm(x);
    }
  }

  ValueId activate(ValueId x) {
    switch (between(0, 6)) {
      case 0: return g_.mul(x, g_.op(ScalarOp::Sigmoid, {x}));
      case 1: return g_.mul(g_.op(ScalarOp::Tanh, {g_.op(ScalarOp::Softplus, {x})}), x);
      case 2:
        return with_number(ScalarOp::Div, g_.mul(x, g_.clip(with_number(ScalarOp::Add, x, 3), 0, 6)), 6);
      case 3: {
        const ValueId erf = g_.op(ScalarOp::Erf, {with_number(ScalarOp::Div, x, std::numbers::sqrt2)});
        return with_number(ScalarOp::Mul, g_.mul(x, with_number(ScalarOp::Add, erf, 1)), 0.5);
      }
      case 4: return g_.leaky_relu(x);
      default: return g_.relu(x);
    }
  }

  /// An earlier value that has x's sizes from `first_axis` on.
  ValueId partner(ValueId x, int first_axis) {
    std::vector<ValueId> fitting = values_;
    std::erase_if(fitting, [&](ValueId other) {
      return !std::equal(g_.shape(x).begin() + first_axis, g_.shape(x).end(),
                         g_.shape(other).begin() + first_axis);
    });
    return fitting[between(0, std::ssize(fitting) - 1)];
  }

  ValueId combine(ValueId x) {
    const ValueId other = partner(x, 1);
    return g_.op(coin() ? ScalarOp::Add : ScalarOp::Max,
                 {other == x ? g_.conv(x, {.filters = size(x, 1)}) : other, x});
  }

  ValueId join(ValueId x) { return size(x, 1) > 24 ? select_channels(x) : g_.concat({partner(x, 2), x}); }

  ValueId pool(ValueId x) {
    const WindowSpec window{.stride = {between(1, 2)}};
    if (coin()) return g_.max_pool(x, window);
    const ValueId mean = g_.mean_pool(x, window, coin());
    // The mean of an even number of codes is often an exact tie at their own scale.
    return spec_.quantized ? with_number(ScalarOp::Mul, mean, 0.9173) : mean;
  }

  ValueId pad(ValueId x) {
    const Pad op{.mode = static_cast<Pad::Mode>(one_of({0, 0, 0, 1, 2, 3})),
                 .begin = {0, 0, between(0, 1), 1},
                 .end = {0, 0, between(0, 2), 0},
                 .fill = between(0, 3) == 0 ? 0.5 : 0};
    const ValueId padded = g_.node(op, {x});
    return coin() ? convolve(padded) : pool(padded);
  }

  ValueId select_channels(ValueId x) {
    const std::int64_t channels = size(x, 1);
    const bool is_range = coin();
    Ints indices(between(1, channels));
    for (std::int64_t i = 0; i < std::ssize(indices); ++i)
      indices[i] = is_range ? i : between(-channels, channels - 1);
    return g_.node(Gather{1}, {x, g_.constant(int64_tensor({std::ssize(indices)}, indices))});
  }

  ValueId shuffle(ValueId x) {
    const Shape shape = g_.shape(x);
    if (coin())
      return g_.transpose(g_.transpose(x, {0, 2, 3, 1}), coin() ? Ints{0, 3, 1, 2} : Ints{0, 3, 2, 1});
    const std::int64_t groups = size(x, 1) % 2 == 0 ? 2 : 1;
    const ValueId split =
        g_.reshape(g_.flatten(x), {shape[0], groups, size(x, 1) / groups, shape[2] * shape[3]});
    return g_.reshape(g_.transpose(split, {0, 2, 1, 3}), shape);
  }

  ValueId crop(ValueId x) {
    const ValueId flipped = g_.slice(x, 3, size(x, 3) - 1, size(x, 3), -1);
    const int axis = static_cast<int>(between(1, 3));
    return g_.slice(flipped, axis, 0, (size(x, axis) + 1) / 2, between(1, 2));
  }

  ValueId normalise(ValueId x) {
    if (coin()) return g_.node(Softmax{static_cast<int>(between(1, 3))}, {x});
    const ValueId centred = coin() ? g_.op(ScalarOp::Sub, {x, g_.reduce(x, Reducer::Mean, {3})}) : x;
    const ValueId variance = g_.reduce(with_number(ScalarOp::Pow, centred, 2), Reducer::Mean, {3});
    const ValueId y =
        g_.op(ScalarOp::Div, {centred, g_.op(ScalarOp::Sqrt, {with_number(ScalarOp::Add, variance, 0.5)})});
    const ValueId scaled = g_.mul(y, g_.random({size(x, 3)}, 0.5, 1.5));
    return g_.add(scaled, g_.random({size(x, 3)}));
  }

  ValueId attend(ValueId x) {
    const ValueId q = g_.linear(x, size(x, 3), {.quantized = spec_.quantized});
    ValueId scores = with_number(ScalarOp::Mul, g_.matmul(q, g_.transpose(x, {0, 1, 3, 2})), 0.25);
    if (coin()) scores = g_.add(scores, g_.random({size(x, 2), size(x, 2)}));
    return g_.matmul(g_.node(Softmax{3}, {scores}), x);
  }

  ValueId gate(ValueId x) {
    const ValueId squeezed = g_.linear(g_.flatten(g_.global_mean(x)), size(x, 1));
    return g_.mul(x, g_.op(ScalarOp::Sigmoid, {g_.reshape(squeezed, {g_.shape(x)[0], size(x, 1), 1, 1})}));
  }

  GraphBuilder& g_;
  RandomGraphSpec spec_;
  std::uint64_t state_;
  std::vector<ValueId> values_;
};

}  // namespace

std::vector<ValueId> add_random_network(GraphBuilder& builder, const RandomGraphSpec& spec) {
  return RandomNetwork(builder, spec).build();
}

Graph random_graph(const RandomGraphSpec& spec) {
  GraphBuilder builder(spec.seed);
  return builder.finish(add_random_network(builder, spec));
}

}  // namespace pumice::test
