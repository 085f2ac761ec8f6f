#include <limits>

#include "support/cases.h"

namespace pumice::test {
namespace {

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();
constexpr double kEndless = std::numeric_limits<double>::infinity();

Cases::Build each_of(const std::vector<ScalarOp>& unary, const std::vector<ScalarOp>& binary, DataType type,
                     const Ints& shape) {
  return [=](GraphBuilder& g) {
    const ValueId a = g.input(to_shape(shape), type), b = binary.empty() ? a : g.input(to_shape(shape), type);
    Values outputs;
    for (const ScalarOp op : unary) outputs.push_back(g.op(op, {a}));
    for (const ScalarOp op : binary) outputs.push_back(g.op(op, {a, b}));
    return outputs;
  };
}

void add_float_functions(Cases& cases) {
  using enum ScalarOp;
  const auto over = [&](const std::string& name, const std::vector<ScalarOp>& ops, double low, double high) {
    for (const DataType type : {DataType::Float32, DataType::Float64})
      cases.exact(name + "_" + std::string(name_of(type)), each_of(ops, {}, type, {3, 67})).inputs = {
          {random_tensor(type, {3, 67}, 1, low, high)}};
  };
  over("rounding", {Neg, Abs, Sign, Relu, Floor, Ceil, Round}, -9, 9);
  over("activations", {Exp, Tanh, Erf, Sigmoid, Softplus, Silu, Gelu, GeluTanh, HardSwish}, -6, 6);
  over("small_activations", {Exp, Tanh, Erf, Sigmoid, Softplus, Silu, Gelu, GeluTanh}, -1e-3, 1e-3);
  over("large_activations", {Tanh, Erf, Sigmoid, Softplus, Silu, Gelu, GeluTanh, HardSwish}, -200, 200);
  over("trigonometry", {Sin, Cos, Atan, Sinh, Cosh, Asinh}, -7, 7);
  over("inverse_functions", {Tan, Asin, Acos, Atanh}, -0.95, 0.95);
  over("roots_and_logarithms", {Sqrt, Log, Acosh}, 1, 1000);

  const std::vector<ScalarOp> arithmetic{Add, Sub,       Mul,   Div,  Rem,      Min,
                                         Max, LeakyRelu, Equal, Less, LessEqual};
  cases.exact("arithmetic_float32", each_of({}, arithmetic, DataType::Float32, {3, 67}));
  cases.exact("arithmetic_float64", each_of({}, arithmetic, DataType::Float64, {67}));
  cases.exact("arithmetic_float16", each_of({Sigmoid}, {Add, Mul, Max, Less}, DataType::Float16, {3, 67}));
  cases.exact("arithmetic_bfloat16", each_of({Sigmoid}, {Add, Mul, Max, Less}, DataType::BFloat16, {3, 67}));
  cases.exact("powers", each_of({}, {Pow}, DataType::Float32, {8})).inputs = {
      {tensor_of({8}, {2, -2, -2, 0, 0, 9, 1.5, -1.5}), tensor_of({8}, {3, 3, 2, 0, 2, 0.5, -2.5, 0.5})}};
  cases.exact("ties_to_even", each_of({Round}, {}, DataType::Float32, {8})).inputs = {
      {tensor_of({8}, {0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 0.49999997, 3.5})}};
  cases
      .exact("special_values", each_of({IsNan, Relu, Abs, Exp, Log, Sqrt, Tanh, Sigmoid, Erf, Floor, Round},
                                       {Min, Max, Div, Equal, Less, LessEqual}, DataType::Float32, {7}))
      .inputs = {{tensor_of({7}, {kNotANumber, 1, kEndless, -kEndless, 0, -1, 0}),
                  tensor_of({7}, {1, kNotANumber, kEndless, 2, 0, 0, 3})}};
}

void add_integer_functions(Cases& cases) {
  using enum ScalarOp;
  const std::vector<ScalarOp> shared{Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Equal, Less, LessEqual};
  for (const DataType type : {DataType::Int8, DataType::Int16, DataType::Int32, DataType::Int64})
    cases.exact("arithmetic_" + std::string(name_of(type)),
                each_of({Neg, Abs, Sign, Relu, Not}, shared, type, {301}));
  for (const DataType type : {DataType::UInt8, DataType::UInt16, DataType::UInt32, DataType::UInt64}) {
    std::vector<ScalarOp> binary = shared;
    binary.insert(binary.end(), {ShiftLeft, ShiftRight});
    cases.exact("arithmetic_" + std::string(name_of(type)), each_of({Abs, Sign, Not}, binary, type, {301}));
  }
  cases.exact("logic", each_of({Not}, {And, Or, Xor, Equal}, DataType::Bool, {3, 13}));
  cases.exact("integer_extremes", each_of({Neg, Abs}, {Add, Mul, Div, Rem}, DataType::Int32, {4})).inputs = {
      {tensor_of({4}, {-0x1p31, 0x1p31 - 1, -7, 7}, DataType::Int32),
       tensor_of({4}, {-1, 2, 0, -2}, DataType::Int32)}};
  cases.exact("integer_powers", each_of({}, {Pow}, DataType::Int64, {5})).inputs = {
      {tensor_of({5}, {2, -3, 0, 7, 3}, DataType::Int64),
       tensor_of({5}, {40, 3, 0, 1, 39}, DataType::Int64)}};
  cases.exact("unsigned_order", [](GraphBuilder& g) {
    Values outputs;
    for (const DataType type : {DataType::UInt32, DataType::UInt64}) {
      const ValueId small = g.input({13}, type), large = g.op(ScalarOp::Not, {small});
      for (const ScalarOp op : {ScalarOp::Less, ScalarOp::Max, ScalarOp::Div, ScalarOp::Rem})
        outputs.push_back(g.op(op, {large, small}));
      outputs.push_back(g.cast(large, DataType::Float32));
    }
    return outputs;
  });
}

void add_casts(Cases& cases) {
  const auto to_every_type = [](DataType from) -> Cases::Build {
    return [=](GraphBuilder& g) {
      using enum DataType;
      const ValueId x = g.input({10}, from);
      Values outputs;
      for (const DataType type : {Float32, Float64, Float16, BFloat16, Int8, UInt8, Int16, UInt16, Int32,
                                  UInt32, Int64, UInt64, Bool})
        outputs.push_back(g.cast(x, type));
      return outputs;
    };
  };
  cases.exact("cast_from_float32", to_every_type(DataType::Float32)).inputs = {
      {tensor_of({10}, {0, 0.7, -0.7, 2.5, -129.9, 300.1, 7e4, -3e9, 1e20, kNotANumber})},
      {tensor_of({10}, {1e-7, -6e-5, 1.00048828125, 2049, 2051, 65519, -5, 127.5, 0.1, 1})}};
  cases.exact("cast_from_int64", to_every_type(DataType::Int64)).inputs = {
      {tensor_of({10}, {0, 1, -1, 127, 128, 256, -129, 65536, 0x1p32 + 5, -0x1p40}, DataType::Int64)}};
  cases.exact("cast_from_uint8", to_every_type(DataType::UInt8));
  cases.exact("cast_from_bool", to_every_type(DataType::Bool));
  cases.exact("cast_from_float16", to_every_type(DataType::Float16));
  cases.exact("rounding_inside_an_expression", [](GraphBuilder& g) -> Values {
    const ValueId x = g.input({67});
    return {g.pointwise({x}, [](auto in) { return in[0] - cast(in[0], DataType::Float16); }),
            g.pointwise({x}, [](auto in) { return in[0] - cast(in[0], DataType::BFloat16); })};
  });
}

void add_broadcasts(Cases& cases) {
  const auto broadcast = [&](const std::string& name, const Ints& a, const Ints& b) {
    cases.real("broadcast_" + name, [=](GraphBuilder& g) -> Values {
      const ValueId left = g.input(to_shape(a)), right = g.input(to_shape(b));
      return {g.op(ScalarOp::Tanh, {g.mul(g.add(left, right), right)})};
    });
  };
  broadcast("scalars", {}, {});
  broadcast("scalar", {3, 13, 5}, {});
  broadcast("channels", {3, 13, 5, 7}, {13, 1, 1});
  broadcast("rows", {301, 3}, {3});
  broadcast("columns", {3, 1031}, {3, 1});
  broadcast("both", {3, 1, 5, 1}, {13, 1, 7});
  broadcast("rank_6", {2, 3, 1, 5, 1, 3}, {3, 2, 1, 7, 3});
  broadcast("large", {3, 68, 13, 15}, {3, 1, 13, 15});
  cases.exact("select", [](GraphBuilder& g) -> Values {
    const ValueId mask = g.input({3, 1, 7}, DataType::Bool);
    return {
        g.op(ScalarOp::Select, {mask, g.input({5, 7}), g.scalar(-2)}),
        g.op(ScalarOp::Select, {mask, g.scalar(7, DataType::Int64), g.input({3, 5, 1}, DataType::Int64)})};
  });
  cases.real("pointwise_shared_result", [](GraphBuilder& g) -> Values {
    const ValueId shared = g.op(ScalarOp::Exp, {g.input({3, 13, 5})});
    return {g.add(g.op(ScalarOp::Sqrt, {shared}), shared), g.mul(shared, shared)};
  });
  cases.real("pointwise_across_layouts", [](GraphBuilder& g) -> Values {
    const ValueId x = g.input({3, 13, 5, 7}), y = g.conv(x, {13});
    return {y, g.op(ScalarOp::Max, {y, g.op(ScalarOp::Sin, {x})}), g.mul(y, g.random({5, 7}))};
  });
}

}  // namespace

void add_pointwise_cases(Cases& cases) {
  add_float_functions(cases);
  add_integer_functions(cases);
  add_casts(cases);
  add_broadcasts(cases);
}

}  // namespace pumice::test
