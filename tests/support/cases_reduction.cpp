// Pools, reductions, normalisations and whatever else looks along an axis.
#include "support/cases.h"

namespace pumice::test {
namespace {

/// Mostly negative, so that padding a maximum with zeros shows.
ValueId shifted_down(GraphBuilder& g, const Ints& shape) {
  return g.add(g.input(to_shape(shape)), g.scalar(-0.8));
}

void add_pools(Cases& cases) {
  const auto pools = [&](const std::string& name, const Ints& shape, const WindowSpec& window,
                         int overhang = 0) {
    cases.real("pool_" + name, [=](GraphBuilder& g) -> Values {
      const ValueId x = shifted_down(g, shape);
      const auto pool = [&](Reducer reducer, bool counts_padding) {
        Pool op = g.pool_op(x, reducer, window);
        op.overhang.assign(op.overhang.size(), overhang);
        op.mean_counts_padding = counts_padding;
        return g.node(op, {x});
      };
      return {pool(Reducer::Max, false), pool(Reducer::Mean, false), pool(Reducer::Mean, true)};
    });
  };
  pools("3x3_stride_2", {3, 68, 7, 9}, {{3}, {2}});
  pools("2x2", {1, 96, 7, 6}, {{2}, {2}});
  pools("one_channel", {3, 1, 9, 7}, {});
  pools("1024", {1, 1024, 3, 3}, {{2}, {1}, {1}, {0, 0, 1, 1}});
  pools("uneven_padding", {1, 13, 7, 8}, {{3, 4}, {2, 1}, {1}, {0, 3, 2, 1}});
  pools("ceil_mode", {1, 13, 8, 6}, {{3}, {2}}, 1);
  pools("dilated", {1, 3, 9, 11}, {{3}, {1, 2}, {2}});
  pools("larger_than_image", {1, 16, 3, 5}, {{13}});
  pools("whole_image", {3, 24, 7, 7}, {{7}, {1}, {1}, {0}});
  pools("1d", {3, 13, 17}, {{4}, {3}});
  pools("3d", {1, 3, 5, 4, 7}, {{3}, {2}});
  cases.exact("pool_uint8", [](GraphBuilder& g) -> Values {
    return {g.max_pool(g.input({1, 3, 5, 7}, DataType::UInt8))};
  });
}

void add_reductions(Cases& cases) {
  const auto over = [&](const std::string& name, const Ints& shape, const Ints& axes) {
    cases.real("reduce_" + name, [=](GraphBuilder& g) -> Values {
      const ValueId x = shifted_down(g, shape);
      return {g.reduce(x, Reducer::Sum, axes), g.reduce(x, Reducer::Mean, axes),
              g.reduce(x, Reducer::Max, axes), g.reduce(x, Reducer::Min, axes)};
    });
    // Integers have many ties, of which the first must win.
    cases.exact("positions_" + name, [=](GraphBuilder& g) -> Values {
      const ValueId x = g.input(to_shape(shape), DataType::Int32), real = g.cast(x, DataType::Float32);
      return {g.reduce(real, Reducer::ArgMax, axes), g.reduce(x, Reducer::ArgMin, axes),
              g.reduce(x, Reducer::Sum, axes)};
    });
  };
  over("last_axis", {3, 5, 68}, {2});
  over("first_axis", {13, 5, 7}, {0});
  over("pixels", {3, 13, 5, 7}, {2, 3});
  over("apart_axes", {3, 13, 5, 7}, {1, 3});
  over("everything", {3, 1031}, {0, 1});
  over("short_rows", {301, 2}, {1});
  over("axis_of_one", {3, 1, 5}, {1});
  cases.real("reduce_feature_map", [](GraphBuilder& g) -> Values {
    const ValueId x = g.relu(g.conv(g.input({3, 3, 5, 7}), {68}));
    return {g.global_mean(x), g.reduce(x, Reducer::Max, {1}), g.reduce(x, Reducer::Sum, {0, 2})};
  });
  cases.exact("reduce_product", [](GraphBuilder& g) -> Values {
    return {g.reduce(g.input({3, 7, 5}), Reducer::Product, {1}),
            g.reduce(g.input({3, 5}, DataType::Int64), Reducer::Product, {1})};
  });
  cases.exact("reduce_other_types", [](GraphBuilder& g) {
    Values outputs;
    for (const DataType type :
         {DataType::Bool, DataType::Int8, DataType::UInt8, DataType::Int64, DataType::Float64}) {
      const ValueId x = g.input({13, 3}, type);
      outputs.insert(outputs.end(), {g.reduce(x, Reducer::Max, {1}), g.reduce(x, Reducer::Min, {1})});
    }
    return outputs;
  });
  cases.exact("reduce_long_sum", [](GraphBuilder& g) -> Values {
    return {g.reduce(shifted_down(g, {100003}), Reducer::Mean, {0})};
  });
  cases.real("loops_distances", [](GraphBuilder& g) -> Values {
    ExprBuilder body, epilogue;
    const std::vector<Scalar> at = body.coordinates(3);
    const Scalar apart = body.load(0, DataType::Float32, std::vector<Scalar>{at[0], at[2]}) -
                         body.load(1, DataType::Float32, std::vector<Scalar>{at[2], at[1]});
    const Scalar result =
        apply(ScalarOp::Sqrt, {epilogue.accumulator()}) + epilogue.operand(2, DataType::Float32);
    return {g.node(Loops{{13, 7}, {68}, Reducer::Sum, body.finish(apart * apart), epilogue.finish(result)},
                   {g.input({13, 68}), g.input({68, 7}), g.input({7})})};
  });
}

void add_softmaxes(Cases& cases) {
  const auto softmax = [&](const std::string& name, const Ints& shape, int axis) {
    cases.real("softmax_" + name, [=](GraphBuilder& g) -> Values {
      const ValueId x = g.input(to_shape(shape));
      return {g.node(Softmax{axis}, {x}), g.node(Softmax{axis, true}, {x})};
    });
  };
  softmax("rows", {3, 5, 68}, 2);
  softmax("long_rows", {3, 1031}, 1);
  softmax("pairs", {1, 301, 2}, 2);
  softmax("channels", {3, 13, 5, 7}, 1);
  cases
      .exact("softmax_large_values",
             [](GraphBuilder& g) -> Values {
               return {g.node(Softmax{1}, {g.input({3, 13})})};
             })
      .inputs = {{random_tensor(DataType::Float32, {3, 13}, 1, 990, 1000)},
                 {random_tensor(DataType::Float32, {3, 13}, 2, -1000, -990)}};
  cases.exact("softmax_float64", [](GraphBuilder& g) -> Values {
    return {g.node(Softmax{0}, {g.input({5, 3}, DataType::Float64)})};
  });
  cases.real("softmax_feature_map", [](GraphBuilder& g) -> Values {
    const ValueId x = g.conv(g.input({3, 3, 5, 7}), {13});
    return {g.node(Softmax{1}, {x}), g.node(Softmax{3}, {x})};
  });
}

void add_layer_norms(Cases& cases) {
  const auto norm = [](const Ints& shape, int axis, const Ints& weights,
                       bool centres = true) -> Cases::Build {
    return [=](GraphBuilder& g) -> Values {
      return {g.node(LayerNorm{axis, 1e-5F, centres},
                     {g.input(to_shape(shape)), g.random(weights, 0.5, 1.5), g.random(weights)})};
    };
  };
  cases.real("layer_norm_68", norm({3, 5, 68}, 2, {68}));
  cases.real("layer_norm_1024", norm({3, 1024}, 1, {1024}));
  cases.real("layer_norm_two_axes", norm({3, 5, 13}, 1, {5, 13}));
  cases.real("layer_norm_weights_for_each_row", norm({3, 13, 5, 7}, 2, {13, 1, 1}));
  cases.real("layer_norm_rms", norm({5, 96}, 1, {96}, false));
  // The squares are beyond FP16.
  cases.real("layer_norm_large_values", norm({3, 96}, 1, {96})).inputs = {
      {random_tensor(DataType::Float32, {3, 96}, 1, -500, 2000)}};
}

void add_scans(Cases& cases) {
  const auto top = [&](const std::string& name, const Ints& shape, DataType type, const TopK& op) {
    cases.exact("top_k_" + name,
                [=](GraphBuilder& g) { return g.node_outputs(op, {g.input(to_shape(shape), type)}); });
  };
  top("rows", {3, 1031}, DataType::Float32, {1, 5});
  top("smallest_of_columns", {13, 3, 5}, DataType::Float32, {0, 13, false});
  top("ties", {3, 301}, DataType::Int64, {1, 68});
  for (const DataType type : {DataType::Float32, DataType::Int64})
    cases.exact("cumulative_" + std::string(name_of(type)), [=](GraphBuilder& g) -> Values {
      const ValueId x = g.input({3, 5, 68}, type);
      return {g.node(Cumulative{Reducer::Sum, 2}, {x}), g.node(Cumulative{Reducer::Sum, 0, true}, {x}),
              g.node(Cumulative{Reducer::Sum, 2, true, true}, {x}),
              g.node(Cumulative{Reducer::Product, 1, false, true}, {x})};
    });
}

}  // namespace

void add_reduction_cases(Cases& cases) {
  add_pools(cases);
  add_reductions(cases);
  add_softmaxes(cases);
  add_layer_norms(cases);
  add_scans(cases);
}

}  // namespace pumice::test
