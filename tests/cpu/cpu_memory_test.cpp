// Seeded graphs in which views, concats and results written in place share memory in every way.
#include "cpu/cpu_engine.h"
#include "support/random_graph.h"

namespace pumice::test {
namespace {

/// Integers, so that every answer is exact. Each value has three axes, of which one may be a symbol.
class TangleOfViews {
 public:
  explicit TangleOfViews(int seed) : choose_(seed) {
    const Dim first = seed % 2 == 0 ? g_.symbol("rows", 1, 2, 3) : Dim(choose_.between(1, 2));
    values_.push_back(g_.input({first, choose_.one_of({1, 4, 6}), choose_.one_of({2, 12})}, DataType::Int32));
  }

  Graph build() {
    for (int step = 0; step < 14; ++step)
      values_.push_back(derive(choose_.between(0, 2) > 0 ? values_.back() : any_of(values_)));
    std::erase_if(values_,
                  [&](ValueId value) { return !g_.graph.users(value).empty() && choose_.between(0, 9) > 0; });
    return g_.finish(values_);
  }

 private:
  ValueId any_of(const std::vector<ValueId>& values) {
    return values[choose_.between(0, std::ssize(values) - 1)];
  }

  /// An earlier value that has x's shape, except perhaps along `free_axis`.
  ValueId partner(ValueId x, int free_axis) {
    std::vector<ValueId> fitting = values_;
    std::erase_if(fitting, [&](ValueId other) {
      Shape shape = g_.shape(other);
      if (free_axis >= 0) shape[free_axis] = g_.shape(x)[free_axis];
      return shape != g_.shape(x);
    });
    return any_of(fitting);
  }

  ValueId derive(ValueId x) {
    const auto axis = static_cast<int>(choose_.between(0, 2));
    const Shape shape = g_.shape(x);
    const bool is_small = product(shape).optimum(g_.graph.symbols) < 500;
    switch (choose_.between(0, 6)) {
      case 0: return g_.transpose(x, axis == 0 ? Ints{1, 2, 0} : axis == 1 ? Ints{0, 2, 1} : Ints{1, 0, 2});
      case 1: return g_.slice(x, axis, shape[axis] - 1, shape[axis], -1);
      case 2: return g_.slice(x, axis, 0, ceil_div(shape[axis], 2), choose_.between(1, 2));
      case 3:
        return g_.reshape(
            x, axis == 0 ? Shape{shape[0] * shape[1], 1, shape[2]} : Shape{shape[0], shape[2], shape[1]});
      case 4:
        return is_small ? g_.concat({partner(x, axis), g_.op(ScalarOp::Not, {x})}, axis)
                        : g_.op(ScalarOp::Not, {x});
      case 5: return is_small ? g_.concat({x, partner(x, axis)}, axis) : g_.op(ScalarOp::Neg, {x});
      default: return g_.op(ScalarOp::Sub, {g_.add(x, x), partner(x, -1)});
    }
  }

  SeededChoices choose_;
  GraphBuilder g_;
  std::vector<ValueId> values_;
};

void expect_right_at_each_batch(const Graph& graph, int seed, Tolerance tolerance) {
  Context context = cpu_engine(graph, {.threads = 1, .check_bounds = seed % 3 == 0}).create_context();
  for (const std::int64_t batch : {3, 1}) {
    const std::vector<Tensor> inputs = random_inputs(graph, batch, Ints(graph.symbols.size(), batch));
    ASSERT_TRUE(all_close(context.run(inputs), reference::run(graph, inputs), tolerance))
        << "seed " << seed << "\n"
        << graph.text();
  }
}

TEST(CpuMemory, TanglesOfViews) {
  for (int seed = 0; seed < 300; ++seed) expect_right_at_each_batch(TangleOfViews(seed).build(), seed, {});
}

TEST(CpuMemory, RandomNetworks) {
  for (int seed = 1000; seed < 1100; ++seed)
    expect_right_at_each_batch(
        random_graph({.seed = static_cast<std::uint64_t>(seed), .dynamic_batch = seed % 2 == 0}), seed,
        {2e-5, 2e-4});
}

}  // namespace
}  // namespace pumice::test
