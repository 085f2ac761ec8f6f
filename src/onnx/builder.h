// Builds a graph of primitives, and works out on the way whatever can be known before it runs.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <unordered_map>

#include "base/errors.h"
#include "ir/graph.h"
#include "ir/real_size.h"
#include "onnx/import.h"
#include "onnx/model.h"

namespace pumice::onnx {

class Builder;

/// A fault in the node that is being lowered. The node's name and its inputs are added to the message.
[[noreturn]] void reject(std::string cause);
void require(bool holds, std::string_view cause);
/// A valid use of the node that Pumice cannot run.
[[noreturn]] void refuse(std::string cause, std::string fix);

/// Guesses at the room for sizes from data have made a tensor so large that the model should be read again.
struct GuessesTooLarge {};

/// What all the graphs of one model share.
struct Import {
  const ModelFile& file;
  const Model& model;
  const BuildOptions& options;
  std::vector<Symbol> symbols;
  std::vector<Decision> decisions;
  std::vector<std::shared_ptr<Graph>> graphs;
  std::int64_t nodes_lowered = 0, nodes_folded = 0;
  int depth = 0;
  /// How many streams of random numbers each node with a seed has started, and under null, all other nodes.
  std::map<const ModelNode*, std::uint64_t> streams;
  /// The symbols that are set from a value, each with the flags that would fix that value, if any would.
  std::map<int, std::string> computed_sizes;
  /// Those of them whose room is a guess that could still be smaller, and how often each guess is halved.
  std::set<int> generous_sizes;
  int guess_halvings = 0;

  void notify(const std::string& message) const;
};

/// A value of a graph that is being built.
struct Array {
  Builder* builder = nullptr;
  ValueId id{};

  const Type& type() const;
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  DataType element() const { return type().element; }
  DataType computed_as() const { return type().computed_as(); }
  /// A negative axis counts from the end. One that the value lacks is a fault in the node.
  Dim dim(std::int64_t axis) const;
  /// A dim() that must be static.
  std::int64_t size(std::int64_t axis) const;
  /// "float32 1x3x224x224".
  std::string text() const;

  bool operator==(const Array&) const = default;
};
using Arrays = std::vector<Array>;

/// An element of a small tensor that follows from shapes: `real` if it is a float, and otherwise `integer`.
struct KnownNumber {
  Dim integer;
  std::optional<RealSize> real;
};
using KnownNumbers = std::vector<KnownNumber>;

/// Refuses a size whose expression has grown past the limit. Each step could double it.
void check_expression(const Dim& size);

class Builder {
 public:
  /// One with an `outer` builder makes a subgraph.
  explicit Builder(Import& import, Builder* outer = nullptr);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Import& import() const { return import_; }
  Graph& graph() const { return *graph_; }
  Subgraph subgraph() const { return {graph_}; }

  /// The nodes added from now on stand for `origin`.
  void begin_node(Origin origin);
  const Origin& origin() const { return origin_; }
  /// Keeps them with the primitives that the ONNX node adds from here on.
  void keep_attributes(const std::map<std::string_view, std::string_view>& attributes) {
    origin_.sources.front().attributes = {attributes.begin(), attributes.end()};
  }
  /// About the ONNX node that is being lowered: it goes with the nodes that are added next.
  void record(Decision decision) { origin_.record(std::move(decision)); }

  Array input(std::string name, Type type);
  Array constant(Tensor tensor, std::string name = {});
  /// An integer or Bool tensor of these sizes.
  Array from_dims(const Shape& dims, const Ints& shape, DataType element = DataType::Int64);

  /// Small results that need no run are constants, or follow from the symbols.
  Array add(Op op, const Arrays& inputs);
  Arrays add_node(Op op, const Arrays& inputs);
  /// `x`, rounded or quantized to the storage of `like`, whose shape does not matter.
  Array store_as(Array x, const Type& like);

  /// A value of this graph or of one around it, as this graph sees it.
  Array capture(Array x);
  /// The outer values that have become inputs, in order.
  const Arrays& captured() const { return captured_; }
  /// Makes `outer` the next input.
  void capture_as_input(Array outer);

  /// The outer value that an input stands for, if it was captured.
  std::optional<Array> outer_value(Array x) const;

  /// Makes this the body of a loop of at most so many trips.
  void set_trip_number(Array number, std::int64_t most_trips);
  /// Those most trips, if `x` is that number.
  std::optional<std::int64_t> trips_counted_by(Array x) const;
  /// Those of the loops that this graph lies in, the outermost first.
  Arrays trip_numbers() const;

  /// The stored elements, if they follow from constants alone.
  std::optional<Tensor> constant_value(Array x);
  bool is_constant(Array x) const { return is_constant_[static_cast<int>(x.id)]; }
  /// The elements of a small tensor, if they follow from constants and shapes.
  std::optional<KnownNumbers> known_numbers(Array x);
  std::optional<Shape> known_dims(Array x);
  /// The inputs of the model that `x` is computed from as a shape may be. Nothing if it comes from data: from
  /// a layer, a count of elements, a random number or a loop's own state.
  std::optional<Arrays> model_inputs_of(Array x) const;

  /// What --max-shape calls a size of the node that is being lowered.
  std::string name_of_size(std::string_view what) const;
  /// A size that the next node sets.
  Dim size_from_data(std::string_view what, std::int64_t most);
  bool is_from_data(const Dim& size) const;
  /// The next step for a user whose node needs `size` to be one number.
  std::string how_to_fix(const Dim& size) const;
  std::int64_t least(const Dim& size) const { return size.lower_bound(import_.symbols); }
  std::int64_t most(const Dim& size) const { return size.upper_bound(import_.symbols); }
  std::int64_t typical(const Dim& size) const { return size.optimum(import_.symbols); }
  // Where the symbols' ranges settle it, these are simply one of the two.
  Dim smaller(const Dim& a, const Dim& b) const;
  Dim larger(const Dim& a, const Dim& b) const;
  std::string text(const Dim& size) const { return size.text(import_.symbols); }

  // What this graph has already found out at run time, so that equal sizes are known to be equal.
  /// By the tensor and the position of the integer.
  std::map<std::pair<ValueId, std::int64_t>, Dim> sizes_of_elements;
  /// By the tensor whose elements that are not zero they are.
  std::map<ValueId, Array> positions_of_masks;
  /// For some tensors of integers: a value that is read as the same numbers in Float32, and is faster to get.
  std::map<ValueId, Array> float_forms;

 private:
  Array array(ValueId id, bool is_constant);
  /// Sizes that a node takes to be equal become conditions on the engine's input shapes. Those that come from
  /// data, or that matter only in a subgraph, cannot be, so the run checks them.
  Arrays checked_where_sizes_are_assumed(const Op& op, Arrays inputs);
  NodeId append(Op op, const Arrays& inputs);
  Array folded(NodeId node);
  Array from_numbers(const KnownNumbers& numbers, Array computed);
  /// `to` holds the known elements of `from`, as its own type rounds them.
  void carry_known_numbers(ValueId from, ValueId to);
  bool retype_in_place(Array x, const Type& like);
  void compute(NodeId id);

  Import& import_;
  Builder* outer_;
  std::shared_ptr<Graph> graph_;
  Origin origin_;
  int first_value_of_node_ = 0;
  std::vector<bool> is_constant_;
  std::unordered_map<ValueId, Tensor> computed_;
  std::unordered_map<ValueId, KnownNumbers> known_;
  std::unordered_map<ValueId, Array> inner_of_, outer_of_;
  Arrays captured_;
  std::optional<Array> trip_number_;
  std::int64_t most_trips_ = 0;
};

}  // namespace pumice::onnx
