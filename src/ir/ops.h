// The primitives that every ONNX operator is lowered to. Axes are never negative. Shapes are logical:
// how a value lies in memory is each target's own choice.
#pragma once

#include <memory>
#include <string_view>
#include <variant>

#include "ir/expr.h"
#include "ir/type.h"
#include "pumice/plugin.h"

namespace pumice {

class Graph;

// Engines store enumerations by number: add to their ends.
/// ArgMax and ArgMin give, as Int64, the row-major position in the reduced axes of the first extreme.
enum class Reducer : std::uint8_t { Sum, Product, Max, Min, Mean, ArgMax, ArgMin };

/// How a filter or a pool moves. Each list has one entry for each spatial axis.
struct Window {
  Ints strides, dilations;
  Shape pads_begin, pads_end;

  bool operator==(const Window&) const = default;
  void fields(auto&& visit) {
    visit("strides", strides);
    visit("dilations", dilations);
    visit("pads_begin", pads_begin);
    visit("pads_end", pads_end);
  }
};

/// Conv and MatMul take data, weights and bias; their epilogue's operands follow.
constexpr int kFirstEpilogueInput = 3;

/// x [N, C, spatial...], w [K, C / groups, filter...], bias [K]. The padding is real zero.
struct Conv {
  static constexpr std::string_view kName = "Conv";
  Window window;
  std::int64_t groups = 1;
  Expr epilogue;

  bool operator==(const Conv&) const = default;
  void fields(auto&& visit) {
    visit("window", window);
    visit("groups", groups);
    visit("epilogue", epilogue);
  }
};

/// x [N, C, spatial...], w [C, K / groups, filter...], bias [K]. The pads are cut off the full result,
/// (size - 1) * stride + (filter - 1) * dilation + 1; a negative one adds positions that hold the bias.
struct ConvTranspose {
  static constexpr std::string_view kName = "ConvTranspose";
  Window window;
  std::int64_t groups = 1;

  bool operator==(const ConvTranspose&) const = default;
  void fields(auto&& visit) {
    visit("window", window);
    visit("groups", groups);
  }
};

/// a [..., M, K], b [..., K, N], bias [N] or [1]. Both have rank 2 or more; leading axes broadcast.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  Expr epilogue;

  bool operator==(const MatMul&) const = default;
  void fields(auto&& visit) { visit("epilogue", epilogue); }
};

/// Its inputs broadcast. There is at least one, and `expr` has no Coordinate or Load.
struct Pointwise {
  static constexpr std::string_view kName = "Pointwise";
  Expr expr;

  bool operator==(const Pointwise&) const = default;
  void fields(auto&& visit) { visit("expr", expr); }
};

/// The reduced axes, which rise, stay with size 1.
struct Reduce {
  static constexpr std::string_view kName = "Reduce";
  Reducer reducer = Reducer::Sum;
  Ints axes;

  bool operator==(const Reduce&) const = default;
  void fields(auto&& visit) {
    visit("reducer", reducer);
    visit("axes", axes);
  }
};

/// x [N, C, spatial...]. Max ignores the padding.
struct Pool {
  static constexpr std::string_view kName = "Pool";
  Reducer reducer = Reducer::Max;  ///< Max or Mean.
  Ints filter;
  Window window;
  /// Further end padding, for ceil_mode. It never counts towards a mean.
  Shape overhang;
  bool mean_counts_padding = false;

  bool operator==(const Pool&) const = default;
  void fields(auto&& visit) {
    visit("reducer", reducer);
    visit("filter", filter);
    visit("window", window);
    visit("overhang", overhang);
    visit("mean_counts_padding", mean_counts_padding);
  }
};

/// The same elements in the same row-major order.
struct Reshape {
  static constexpr std::string_view kName = "Reshape";
  Shape shape;

  bool operator==(const Reshape&) const = default;
  void fields(auto&& visit) { visit("shape", shape); }
};

/// Output axis i is input axis order[i].
struct Transpose {
  static constexpr std::string_view kName = "Transpose";
  Ints order;

  bool operator==(const Transpose&) const = default;
  void fields(auto&& visit) { visit("order", order); }
};

/// One entry for each axis: output index i reads starts + i * steps, which is in range.
struct Slice {
  static constexpr std::string_view kName = "Slice";
  Shape starts, sizes;
  Ints steps;

  bool operator==(const Slice&) const = default;
  void fields(auto&& visit) {
    visit("starts", starts);
    visit("sizes", sizes);
    visit("steps", steps);
  }
};

/// Joins its inputs along an axis.
struct Concat {
  static constexpr std::string_view kName = "Concat";
  int axis = 0;

  bool operator==(const Concat&) const = default;
  void fields(auto&& visit) { visit("axis", axis); }
};

/// One entry for each axis, none negative.
struct Pad {
  static constexpr std::string_view kName = "Pad";
  enum class Mode : std::uint8_t { Constant, Reflect, Edge, Wrap };
  Mode mode = Mode::Constant;
  Shape begin, end;
  double fill = 0;

  bool operator==(const Pad&) const = default;
  void fields(auto&& visit) {
    visit("mode", mode);
    visit("begin", begin);
    visit("end", end);
    visit("fill", fill);
  }
};

/// data, indices, as in ONNX. A negative index counts from the end; one out of range fails the run.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  int axis = 0;

  bool operator==(const Gather&) const = default;
  void fields(auto&& visit) { visit("axis", axis); }
};

/// The general form, for whatever has no primitive of its own:
///
///   output[i...] = epilogue(reducer over r... in `reduced` of body(i..., r...))
///
/// With nothing in `reduced` it is just body(i...). It may have no inputs.
struct Loops {
  static constexpr std::string_view kName = "Loops";
  Shape shape, reduced;
  Reducer reducer = Reducer::Sum;
  Expr body, epilogue;

  bool operator==(const Loops&) const = default;
  void fields(auto&& visit) {
    visit("shape", shape);
    visit("reduced", reduced);
    visit("reducer", reducer);
    visit("body", body);
    visit("epilogue", epilogue);
  }
};

/// Along one axis.
struct Softmax {
  static constexpr std::string_view kName = "Softmax";
  int axis = 0;
  bool logarithm = false;

  bool operator==(const Softmax&) const = default;
  void fields(auto&& visit) {
    visit("axis", axis);
    visit("logarithm", logarithm);
  }
};

/// x, scale, bias. Normalises over the axes from `axis` on; scale and bias broadcast to x.
struct LayerNorm {
  static constexpr std::string_view kName = "LayerNorm";
  int axis = 0;
  float epsilon = 0;
  bool subtracts_mean = true;  ///< False for RMS norm.

  bool operator==(const LayerNorm&) const = default;
  void fields(auto&& visit) {
    visit("axis", axis);
    visit("epsilon", epsilon);
    visit("subtracts_mean", subtracts_mean);
  }
};

/// softmax(q k^T * scale + mask) v, for q [B, H, M, D], k [B, H, N, D], v [B, H, N, E] and, if there is a
/// fourth input, a float mask that broadcasts to [B, H, M, N].
struct Attention {
  static constexpr std::string_view kName = "Attention";
  /// A score of this or less hides its key.
  static constexpr float kHiddenScore = -0x1.fffffep127F;
  float scale = 1;
  /// A query whose keys are all hidden gives zeros, as in ONNX's operator. Otherwise it gives what a plain
  /// softmax does, which under a mask of -infinity is NaN.
  bool zeroes_hidden_rows = false;

  bool operator==(const Attention&) const = default;
  void fields(auto&& visit) {
    visit("scale", scale);
    visit("zeroes_hidden_rows", zeroes_hidden_rows);
  }
};

/// data, positions, updates. A copy of data in which each update is put at its Int64 row-major position,
/// which is in range, or is combined with what is there.
struct Scatter {
  static constexpr std::string_view kName = "Scatter";
  std::optional<Reducer> combine;
  bool has_distinct_positions = false;

  bool operator==(const Scatter&) const = default;
  void fields(auto&& visit) {
    visit("combine", combine);
    visit("has_distinct_positions", has_distinct_positions);
  }
};

/// Gives values and Int64 indices, sorted; of equal values the lower index comes first.
struct TopK {
  static constexpr std::string_view kName = "TopK";
  int axis = 0;
  Dim count;
  bool largest = true;

  bool operator==(const TopK&) const = default;
  void fields(auto&& visit) {
    visit("axis", axis);
    visit("count", count);
    visit("largest", largest);
  }
};

/// A running Sum or Product.
struct Cumulative {
  static constexpr std::string_view kName = "Cumulative";
  Reducer reducer = Reducer::Sum;
  int axis = 0;
  bool exclusive = false, reverse = false;

  bool operator==(const Cumulative&) const = default;
  void fields(auto&& visit) {
    visit("reducer", reducer);
    visit("axis", axis);
    visit("exclusive", exclusive);
    visit("reverse", reverse);
  }
};

/// Gives [count] Int64: the row-major positions at which its Bool input is true.
struct NonZero {
  static constexpr std::string_view kName = "NonZero";
  Dim count;  ///< A symbol that this node sets. An Int64 scalar as input is that count, and gives [count, 0].

  bool operator==(const NonZero&) const = default;
  void fields(auto&& visit) { visit("count", count); }
};

/// boxes [B, N, 4] as corners in either order, scores [B, C, N], and the scalars most_per_class (Int64),
/// iou_threshold and score_threshold. Gives [count, 3] Int64, as in ONNX.
struct NonMaxSuppression {
  static constexpr std::string_view kName = "NonMaxSuppression";
  Dim count;  ///< A symbol that this node sets.

  bool operator==(const NonMaxSuppression&) const = default;
  void fields(auto&& visit) { visit("count", count); }
};

/// A graph inside a node. It sees only its own inputs, and shares the outer graph's symbols.
struct Subgraph {
  std::shared_ptr<const Graph> graph;

  bool operator==(const Subgraph&) const = default;
  Record to_record() const;
  static Subgraph from_record(const Record& record);
};

/// A Bool of one element, then the inputs that both branches take.
struct If {
  static constexpr std::string_view kName = "If";
  Subgraph then_branch, else_branch;
  /// Where the branches differ, a dimension is a symbol that this node sets.
  std::vector<Type> results;

  bool operator==(const If&) const = default;
  void fields(auto&& visit) {
    visit("then_branch", then_branch);
    visit("else_branch", else_branch);
    visit("results", results);
  }
};

/// Takes the scalars most_trips (Int64) and go_on (Bool), the carried values, then values that only are read.
/// The body takes the same with the trip's number first, and gives go_on, the carried values, whose shapes
/// do not change, then those to stack. The node gives the last carried values, then the stacks [trips, ...].
struct Loop {
  static constexpr std::string_view kName = "Loop";
  Subgraph body;
  int carried = 0;
  Dim trips;  ///< A symbol that this node sets, unless it is known.

  bool operator==(const Loop&) const = default;
  void fields(auto&& visit) {
    visit("body", body);
    visit("carried", carried);
    visit("trips", trips);
  }
};

void fields_of(OperatorAttribute& attribute, auto&& visit) {
  visit("integers", attribute.integers);
  visit("reals", attribute.reals);
  visit("texts", attribute.texts);
}

/// An operator that a plugin defines: see ir/custom_operators.h.
struct Custom {
  static constexpr std::string_view kName = "Custom";
  std::string name;  ///< "domain:name".
  OperatorAttributes attributes;
  std::vector<Type> results;

  bool operator==(const Custom&) const = default;
  void fields(auto&& visit) {
    visit("name", name);
    visit("attributes", attributes);
    visit("results", results);
  }
};

using Op = std::variant<Conv, ConvTranspose, MatMul, Pointwise, Reduce, Pool, Reshape, Transpose, Slice,
                        Concat, Pad, Gather, Loops, Softmax, LayerNorm, Attention, Scatter, TopK, Cumulative,
                        NonZero, NonMaxSuppression, If, Loop, Custom>;

std::string_view name_of(const Op& op);

/// The types of the outputs, with elements as computed. One that only moves data (Reshape, Transpose, Slice,
/// Concat, Pad, Gather) keeps its first input's storage. Inputs that do not fit are the error
/// "shape-mismatch".
std::vector<Type> infer_types(const Op& op, std::span<const Type> inputs);

/// Sizes that depend on symbols fit unless they never can. These are the pairs that infer_types() so took to
/// be equal: a run with shapes that make them differ must be refused.
std::vector<std::pair<Dim, Dim>> assumed_equal(const Op& op, std::span<const Type> inputs);

/// As NumPy broadcasts. A size that depends on symbols is never stretched.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace pumice
