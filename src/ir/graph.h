// The graph of primitives. It keeps each value's producer and users, so that a rewrite costs only what it
// touches. Ids stay valid as it changes, and so do references to values and nodes.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/decisions.h"
#include "ir/ops.h"

namespace pumice {

enum class ValueId : int {};
enum class NodeId : int {};

/// How kernels look out for an FP16 overflow in a value: see passes/precision/watch_overflow.h.
enum class OverflowWatch : std::uint8_t {
  None,
  Reads,     ///< An infinity or a NaN in it is reported as it is read, or as it leaves the graph.
  Rounding,  ///< It may be infinite by design, so only a finite number that rounds to infinity is reported.
  Sources,   ///< It holds codes, which hide an infinity, so one in the numbers that they come from is
             ///< reported.
};

struct Value {
  /// The ONNX tensor's name. It is empty for a value that has no counterpart in the model.
  std::string name;
  Type type;
  /// As stored: its element type is `type.element`.
  std::optional<Tensor> constant;
  /// The build made it Float16, where the model has Float32. So an overflow in it is a wrong answer.
  bool is_narrowed = false;
  /// It is the result of a product that needs no more digits than FP16 has, whatever range it needs.
  bool allows_tf32 = false;
  OverflowWatch watch = OverflowWatch::None;
};

/// An ONNX node.
struct Source {
  std::string name, op_type;
  /// Its place in the order of lowering, since names need not be unique. It is not stored.
  std::int64_t index = -1;
  /// Those that a target's rules ask about, and that its primitives no longer show. They are not stored.
  std::map<std::string, std::string> attributes = {};

  /// Whether a report would show them alike.
  bool operator==(const Source& other) const { return name == other.name && op_type == other.op_type; }
  void fields(auto&& visit) {
    visit("name", name);
    visit("op_type", op_type);
  }
};

/// Where a node came from, and what has been decided about it.
struct Origin {
  std::vector<Source> sources;
  std::vector<Decision> decisions;

  /// Takes in a node that is folded or fused into this one. Nothing is listed twice.
  void absorb(const Origin& other);
  /// Adds the decision, unless it is already there.
  void record(Decision decision);
  /// The sources' names, joined by "+".
  std::string name() const;

  void fields(auto&& visit) {
    visit("sources", sources);
    visit("decisions", decisions);
  }
};

struct Node {
  Op op;
  std::vector<ValueId> inputs, outputs;
  Origin origin;

  template <class Primitive>
  const Primitive* as() const {
    return std::get_if<Primitive>(&op);
  }
  ValueId output() const { return outputs.front(); }
};

/// One of a graph's outputs. Its value may be an input, a constant, or another output's too.
struct Output {
  std::string name;
  ValueId value{};
};

class Graph {
 public:
  std::vector<Symbol> symbols;
  /// About the model as a whole, and about nodes that have gone without a trace.
  std::vector<Decision> decisions;
  /// As BuildOptions::ranges, but on seeded inputs: see api/probe_ranges.h. It covers the subgraphs too.
  std::map<std::string, float> seeded_ranges;

  ValueId add_input(std::string name, Type type);
  ValueId add_constant(Tensor tensor, std::string name = {});
  void add_output(std::string name, ValueId value);
  /// Adds a node, with new outputs whose types are inferred.
  NodeId add_node(Op op, std::vector<ValueId> inputs, Origin origin = {});
  /// add_node(), giving the first output.
  ValueId add(Op op, std::vector<ValueId> inputs, Origin origin = {});

  /// Changes what a node computes. It keeps its outputs and its origin.
  void rewrite(NodeId node, Op op, std::vector<ValueId> inputs);
  /// Makes `value`'s users, and the graph's outputs, read `replacement`, which takes its name if it has none.
  /// The node that computes `replacement` goes on reading `value`.
  void replace_uses(ValueId value, ValueId replacement);
  /// Its outputs must have no users.
  void remove(NodeId node);

  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  void set_output(int index, ValueId value);

  const Value& value(ValueId id) const { return values_[static_cast<int>(id)].value; }
  Value& value(ValueId id) { return values_[static_cast<int>(id)].value; }
  const Type& type(ValueId id) const { return value(id).type; }
  /// Null unless the value is a constant.
  const Tensor* constant(ValueId id) const { return value(id).constant ? &*value(id).constant : nullptr; }
  std::vector<Type> types(std::span<const ValueId> ids) const;
  /// One more than the highest ValueId.
  int value_count() const { return static_cast<int>(values_.size()); }

  const Node& node(NodeId id) const { return nodes_[static_cast<int>(id)].node; }
  Origin& origin(NodeId id) { return nodes_[static_cast<int>(id)].node.origin; }
  /// One more than the highest NodeId.
  int node_count() const { return static_cast<int>(nodes_.size()); }
  bool is_removed(NodeId id) const { return nodes_[static_cast<int>(id)].removed; }

  std::optional<NodeId> producer(ValueId id) const { return values_[static_cast<int>(id)].producer; }
  /// A node that reads the value twice is listed twice.
  const std::vector<NodeId>& users(ValueId id) const { return values_[static_cast<int>(id)].users; }
  bool is_output(ValueId id) const;
  /// The one node that reads the value, unless there are others or the value is an output of the graph.
  std::optional<NodeId> only_user(ValueId id) const;

  /// The nodes, each after those that it reads, and otherwise as near the model's order as can be.
  std::vector<NodeId> order() const;
  /// Those of order() that the outputs need, for a value or for a symbol.
  std::vector<NodeId> needed_nodes() const;

  /// Checks that the links agree, and that every node's outputs have the shapes that it infers.
  void validate() const;
  /// One line a node, for tests and debugging.
  std::string text() const;

  /// Only what the outputs need. Reading validates.
  Record to_record() const;
  static Graph from_record(const Record& record);

 private:
  struct ValueEntry {
    Value value;
    std::optional<NodeId> producer;
    std::vector<NodeId> users;
    std::vector<int> ports;  // Which input of each user it is.
    int output_count = 0;
  };
  struct NodeEntry {
    Node node;
    bool removed = false;
    std::vector<int> places;  // Where it stands among each input's users, so that unlinking is quick.
  };

  ValueId add_value(Value value);
  void link(NodeId node, int port);
  void unlink(NodeId node, int port);

  std::deque<ValueEntry> values_;
  std::deque<NodeEntry> nodes_;
  std::vector<ValueId> inputs_;
  std::vector<Output> outputs_;
};

}  // namespace pumice
