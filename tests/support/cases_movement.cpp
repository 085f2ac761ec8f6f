// Primitives that only move data.
#include "support/cases.h"

namespace pumice::test {
namespace {

ValueId indices_of(GraphBuilder& g, Ints shape, std::initializer_list<double> values) {
  return g.constant(tensor_of(std::move(shape), values, DataType::Int64));
}

/// Runs `move` on an input, and on a convolution's result, which a target may lay out differently.
void add_move(Cases& cases, const std::string& name,
              const std::function<ValueId(GraphBuilder&, ValueId)>& move) {
  cases.real(name, [=](GraphBuilder& g) -> Values {
    const ValueId x = g.input({3, 13, 5, 7});
    return {move(g, x), move(g, g.conv(x, {13, {{1}}}))};
  });
}

void add_views(Cases& cases) {
  add_move(cases, "reshape_pixels", [](GraphBuilder& g, ValueId x) { return g.reshape(x, {3, 13, 35}); });
  add_move(cases, "reshape_across_channels", [](GraphBuilder& g, ValueId x) {
    return g.reshape(x, {5, 39, 7});
  });
  add_move(cases, "transpose_to_last", [](GraphBuilder& g, ValueId x) {
    return g.transpose(x, {0, 2, 3, 1});
  });
  add_move(cases, "transpose_all", [](GraphBuilder& g, ValueId x) { return g.transpose(x, {3, 2, 1, 0}); });
  add_move(cases, "slice_channels", [](GraphBuilder& g, ValueId x) { return g.slice(x, 1, 3, 9); });
  add_move(cases, "slice_batch", [](GraphBuilder& g, ValueId x) { return g.slice(x, 0, 1, 2); });
  add_move(cases, "slice_steps",
           [](GraphBuilder& g, ValueId x) { return g.slice(g.slice(x, 3, 1, 3, 2), 1, 0, 5, 3); });
  add_move(cases, "slice_backwards",
           [](GraphBuilder& g, ValueId x) { return g.slice(g.slice(x, 3, 6, 7, -1), 1, 11, 4, -3); });
  add_move(cases, "conv_of_views", [](GraphBuilder& g, ValueId x) {
    return g.conv(g.transpose(g.slice(g.slice(x, 1, 2, 8), 2, 4, 4, -1), {0, 1, 3, 2}), {5});
  });
  for (int axis = 0; axis < 4; ++axis)
    add_move(cases, "concat_axis_" + std::to_string(axis), [=](GraphBuilder& g, ValueId x) {
      return g.concat({g.relu(x), g.slice(x, axis, 1, 1), x}, axis);
    });
  cases.exact("transpose_large", [](GraphBuilder& g) -> Values {
    return {g.transpose(g.input({3, 68, 131}), {0, 2, 1})};
  });
  cases.exact("depth_to_space", [](GraphBuilder& g) -> Values {
    const ValueId split = g.reshape(g.conv(g.input({3, 3, 5, 3}), {12}), {3, 2, 2, 3, 5, 3});
    return {g.reshape(g.transpose(split, {0, 3, 4, 1, 5, 2}), {3, 3, 10, 6})};
  });
  for (const DataType type :
       {DataType::Bool, DataType::Int8, DataType::Float16, DataType::Int64, DataType::Float64})
    cases.exact("moves_" + std::string(name_of(type)), [=](GraphBuilder& g) -> Values {
      const ValueId x = g.transpose(g.input({3, 5, 7}, type), {2, 0, 1});
      const ValueId joined = g.concat({x, g.slice(x, 2, 4, 2, -2)}, 2);
      const Pad pad{.begin = {0, 1, 0}, .end = {1, 0, 2}, .fill = 1};
      return {g.node(Gather{1}, {g.node(pad, {joined}), indices_of(g, {3}, {3, 0, -2})})};
    });
}

void add_pads(Cases& cases) {
  const auto pad = [&](const std::string& name, Pad::Mode mode) {
    add_move(cases, "pad_" + name, [=](GraphBuilder& g, ValueId x) {
      return g.node(Pad{mode, {0, 2, 4, 1}, {0, 1, 0, 3}, -1.5}, {x});
    });
  };
  pad("constant", Pad::Mode::Constant);
  pad("reflect", Pad::Mode::Reflect);
  pad("edge", Pad::Mode::Edge);
  pad("wrap", Pad::Mode::Wrap);
  add_move(cases, "pad_into_conv", [](GraphBuilder& g, ValueId x) {
    return g.conv(g.node(Pad{.begin = {0, 0, 0, 2}, .end = {0, 0, 1, 1}}, {x}), {8, {{3}, {2}, {1}, {0}}});
  });
}

void add_gathers(Cases& cases) {
  add_move(cases, "gather_channels", [](GraphBuilder& g, ValueId x) {
    return g.node(Gather{1}, {x, indices_of(g, {5}, {12, 0, -1, 4, 4})});
  });
  add_move(cases, "gather_one_row", [](GraphBuilder& g, ValueId x) {
    return g.node(Gather{2}, {x, indices_of(g, {}, {-2})});
  });
  add_move(cases, "gather_matrix_of_columns", [](GraphBuilder& g, ValueId x) {
    return g.node(Gather{3}, {x, indices_of(g, {2, 2}, {6, 1, 0, 3})});
  });
  for (const DataType type : {DataType::Int32, DataType::Int64})
    cases.real("embedding_" + std::string(name_of(type)), [=](GraphBuilder& g) -> Values {
      return {g.add(g.node(Gather{0}, {g.random({50, 68}), g.input({3, 7}, type)}), g.random({7, 68}))};
    });
  cases.real("scatter", [](GraphBuilder& g) -> Values {
    return {g.node(Scatter{}, {g.input({3, 13}), indices_of(g, {2, 2}, {38, 0, 14, 7}), g.input({2, 2})})};
  });
  for (const DataType type : {DataType::Float32, DataType::Int64})
    cases.exact("scatter_combining_" + std::string(name_of(type)), [=](GraphBuilder& g) {
      const Values inputs{g.input({3, 5}, type), indices_of(g, {6}, {3, 14, 3, 0, 3, 14}),
                          g.input({6}, type)};
      Values outputs;
      for (const Reducer reducer : {Reducer::Sum, Reducer::Product, Reducer::Max, Reducer::Min})
        outputs.push_back(g.node(Scatter{reducer}, inputs));
      return outputs;
    });
}

/// Twice the height and width, by nearest neighbour or by interpolating along the rows.
ValueId upsample(GraphBuilder& g, ValueId x, bool interpolates) {
  const Shape in = g.shape(x);
  ExprBuilder e;
  const std::vector<Scalar> at = e.coordinates(4);
  const auto load = [&](Scalar column) {
    return e.load(0, DataType::Float32, std::vector<Scalar>{at[0], at[1], at[2] / 2, column});
  };
  const Scalar position = cast(at[3], DataType::Float32) * 0.45, left = apply(ScalarOp::Floor, {position});
  const Scalar column = cast(left, DataType::Int32), share = position - left;
  const Scalar value = interpolates ? load(column) * (1 - share) + load(column + 1) * share : load(at[3] / 2);
  return g.node(Loops{.shape = {in[0], in[1], in[2] * 2, in[3] * 2}, .body = e.finish(value)}, {x});
}

void add_general_loops(Cases& cases) {
  add_move(cases, "loops_nearest", [](GraphBuilder& g, ValueId x) { return upsample(g, x, false); });
  add_move(cases, "loops_linear", [](GraphBuilder& g, ValueId x) { return g.relu(upsample(g, x, true)); });
  add_move(cases, "loops_upsample_and_add", [](GraphBuilder& g, ValueId x) {
    return g.conv(g.add(upsample(g, x, false), g.input({3, 13, 10, 14})), {3, {{1}}});
  });
  cases.exact("loops_without_inputs", [](GraphBuilder& g) -> Values {
    ExprBuilder e;
    const Scalar value = cast(e.coordinate(0) * 7 - e.coordinate(1), DataType::Int64);
    return {g.add(g.node(Loops{.shape = {5, 301}, .body = e.finish(value)}, {}),
                  g.input({301}, DataType::Int64))};
  });
  cases.exact("loops_loads_out_of_range", [](GraphBuilder& g) -> Values {
    ExprBuilder e;
    const std::vector<Scalar> at = e.coordinates(2);
    const Scalar shifted = e.load(0, DataType::Float32, std::vector<Scalar>{at[0] - 1, 40 - at[1] * 3});
    const Scalar chosen =
        e.load(0, DataType::Float32, std::vector<Scalar>{at[0], e.operand(1, DataType::Int64)});
    return {g.node(Loops{.shape = {5, 19}, .body = e.finish(shifted + chosen)},
                   {g.input({3, 31}), g.input({5, 19}, DataType::Int64)})};
  });
}

void add_odd_graphs(Cases& cases) {
  cases.real("outputs_without_layers", [](GraphBuilder& g) -> Values {
    const ValueId x = g.input({3, 5});
    return {x, g.random({2, 3}), x, g.reshape(x, {15})};
  });
  cases.real("one_value_twice_as_output", [](GraphBuilder& g) -> Values {
    const ValueId y = g.conv(g.input({1, 3, 5, 5}));
    return {y, g.relu(y), y};
  });
  cases.exact("unused_input", [](GraphBuilder& g) -> Values {
    g.input({3}, DataType::Int64);
    return {g.relu(g.input({5}))};
  });
  cases.exact("no_inputs", [](GraphBuilder& g) -> Values { return {g.relu(g.random({3, 5}))}; });
  cases.real("empty_tensors", [](GraphBuilder& g) -> Values {
    const ValueId none = g.input({3, 0, 5}), some = g.input({3, 2, 5});
    return {g.relu(none),      g.concat({none, some, none}), g.reduce(none, Reducer::Sum, {1}),
            g.linear(none, 7), g.slice(some, 2, 0, 0),       g.node(Softmax{2}, {none})};
  });
  cases.real("empty_batch", [](GraphBuilder& g) -> Values {
    return {g.max_pool(g.conv(g.input({0, 3, 5, 5})))};
  });
}

}  // namespace

void add_movement_cases(Cases& cases) {
  add_views(cases);
  add_pads(cases);
  add_gathers(cases);
  add_general_loops(cases);
  add_odd_graphs(cases);
}

}  // namespace pumice::test
