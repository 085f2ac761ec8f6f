// Scalar expressions: the one form that feeds the interpreter, the generated CUDA, and epilogues.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/dim.h"
#include "pumice/tensor.h"

namespace pumice {

// Engines store these by number: add to the end.
enum class ScalarOp : std::uint8_t {
  // Leaves.
  Constant,     ///< `real` for a float type, otherwise `integer`.
  Size,         ///< The Dim `size`.
  Operand,      ///< The node's input `index`, broadcast to the output's shape as NumPy does.
  Accumulator,  ///< In an epilogue: the sum with its bias, or the result of the reduction.
  Coordinate,   ///< In Loops: along axis `index`; the reduced axes follow the output's. Int32.
  /// In Loops: input `index` at the coordinates `args`, of any integer type. Zero if one is out of range.
  Load,
  /// args[0]. The run fails, naming the layer, where the Bool args[1] is false: "an index is out of range".
  Checked,
  /// To `type`. Float to integer truncates and saturates, and NaN gives 0; integers wrap.
  Cast,
  RoundToHalf,    ///< Float32 to the nearest Float16 value, still held as Float32.
  RoundToBFloat,  ///< The same for BFloat16.
  // One argument, of the result's type. Floats only, but for Neg, Abs, Sign and Relu.
  Neg,
  Abs,
  Sign,
  Relu,
  Floor,
  Ceil,
  Round,  ///< Ties to even.
  Sqrt,
  Exp,
  Log,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Sigmoid,
  Softplus,
  Silu,
  Gelu,
  GeluTanh,
  HardSwish,  ///< x * clamp(x / 6 + 1 / 2, 0, 1).
  Not,        ///< Logical for Bool, bitwise for integers; so are And, Or and Xor.
  IsNan,      ///< Gives Bool.
  // Two arguments, of one type. Integers wrap, and an integer divided by zero gives 0.
  Add,
  Sub,
  Mul,
  Div,  ///< Integers truncate.
  Rem,  ///< With the sign of the dividend, as C's % and fmod.
  Pow,
  Min,
  Max,        ///< NaN if either argument is. Relu keeps a NaN too.
  LeakyRelu,  ///< x < 0 ? x * args[1] : x.
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,  ///< Of unsigned integers; 0 if the shift is the width or more.
  Equal,
  Less,
  LessEqual,  ///< Give Bool.
  Select,     ///< args[0] ? args[1] : args[2]. Both sides are evaluated.
};

/// "Add", "Relu".
std::string_view name_of(ScalarOp op);
/// How many arguments it takes. A Load takes one for each axis, and counts as a leaf here.
int arity_of(ScalarOp op);

struct Term {
  ScalarOp op = ScalarOp::Constant;
  /// Never a 16-bit float: see Type::computed_as.
  DataType type = DataType::Float32;
  /// Earlier terms.
  std::vector<int> args;
  int index = 0;
  double real = 0;
  std::int64_t integer = 0;
  Dim size;

  bool operator==(const Term&) const = default;
  void fields(auto&& visit) {
    visit("op", op);
    visit("type", type);
    visit("args", args);
    visit("index", index);
    visit("real", real);
    visit("integer", integer);
    visit("size", size);
  }
};

/// Its value is its last term's. As an epilogue it may be empty, which leaves the accumulator as it is.
struct Expr {
  std::vector<Term> terms;

  bool empty() const { return terms.empty(); }
  const Term& result() const { return terms.back(); }

  bool operator==(const Expr&) const = default;
  void fields(auto&& visit) { visit("terms", terms); }
};

/// "t0 = Operand#0; t1 = Relu(t0)", for tests and debugging.
std::string expr_text(const Expr& expr);

}  // namespace pumice
