#include "passes/precision/tensor_ranges.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "passes/graph_copy.h"
#include "passes/rewriting.h"

namespace pumice {
namespace {

constexpr std::string_view kResultOf = "%result of ", kInputOf = "%input of ";

RangeKeys keys_by_node(const Graph& graph, ValueId value) {
  RangeKeys keys;
  const auto add = [&](std::string_view prefix, NodeId id) {
    for (const Source& source : graph.node(id).origin.sources)
      keys.push_back(std::string(prefix) + source.name);
  };
  if (const std::optional<NodeId> producer = graph.producer(value)) {
    add(kResultOf, *producer);
  } else {
    for (const NodeId reader : graph.users(value)) add(kInputOf, reader);
  }
  return keys;
}

/// Copies a graph, and follows each float with a node that finds its range. So no tensor lives any longer.
class RangeTaps {
 public:
  struct Options {
    bool taps_own_values = true;
    std::optional<std::int64_t> most_trips;
  };

  /// A Loop's body takes the ranges of the earlier trips as its input `earlier_at`.
  RangeTaps(const Graph& original, const Options& options, int earlier_at = -1)
      : original_(original), options_(options), copy_(original) {
    std::optional<ValueId> earlier;
    for (int i = 0; i <= std::ssize(original.inputs()); ++i) {
      if (i == earlier_at) earlier = graph().add_input({}, {});
      if (i < std::ssize(original.inputs()))
        copy_.add_input(original.inputs()[i], original.type(original.inputs()[i]).shape);
    }
    // It keeps the list of ranges from being empty.
    add_part(zeros(1), {RangeKeys()});
    for (const ValueId input : original.inputs()) tap(input);
    for (const NodeId id : original.order()) add_node(original.node(id));
    ranges_ = graph().add(Concat{0}, parts_);
    if (!earlier) return;
    graph().value(*earlier).type = graph().type(ranges_);
    ExprBuilder e;
    const Scalar larger = max(e.operand(0, DataType::Float32), e.operand(1, DataType::Float32));
    ranges_ = graph().add(Pointwise{e.finish(larger)}, {ranges_, *earlier});
  }

  Graph& graph() { return copy_.graph; }
  /// A list of floats, and the keys under which each of them counts.
  ValueId ranges() const { return ranges_; }
  const std::vector<RangeKeys>& keys() const { return keys_; }

  /// Adds the original's outputs, with `extras` before the one numbered `at`.
  void add_outputs(std::size_t at, const std::vector<ValueId>& extras) {
    const std::vector<Output>& outputs = original_.outputs();
    for (std::size_t i = 0; i <= outputs.size(); ++i) {
      for (std::size_t extra = 0; i == at && extra < extras.size(); ++extra)
        graph().add_output({}, extras[extra]);
      if (i < outputs.size()) graph().add_output(outputs[i].name, copy_.of(outputs[i].value));
    }
  }

 private:
  ValueId zeros(std::int64_t count) { return graph().add_constant(Tensor(DataType::Float32, {count})); }
  Subgraph as_subgraph() { return {std::make_shared<const Graph>(std::move(graph()))}; }
  Options inner_options() const { return {.most_trips = options_.most_trips}; }

  void add_part(ValueId ranges, const std::vector<RangeKeys>& keys) {
    parts_.push_back(ranges);
    keys_.insert(keys_.end(), keys.begin(), keys.end());
  }

  void tap(ValueId value) {
    const ValueId copy = copy_.of(value);
    const Type& type = graph().type(copy);
    if (!options_.taps_own_values || !is_float(type.element) || type.count() == Dim(0)) return;
    ExprBuilder e;
    const Scalar element = e.load(0, type.computed_as(), e.coordinates(type.rank(), 1));
    const Scalar size = apply(ScalarOp::Abs, {cast(element, DataType::Float32)});
    const Loops largest{{1}, type.shape, Reducer::Max, e.finish(select(size < INFINITY, size, 0))};
    RangeKeys keys = keys_by_node(original_, value);
    if (!original_.value(value).name.empty()) keys.push_back(original_.value(value).name);
    add_part(graph().add(largest, {copy}), {keys});
  }

  void add_node(const Node& node) {
    const std::vector<ValueId> outputs = node.as<If>()     ? add_branches(node)
                                         : node.as<Loop>() ? add_loop(node)
                                                           : add(node.op, copy_.of(node.inputs), node);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) copy_.define(node.outputs[i], outputs[i]);
    // What only moves elements takes its need of FP32 from its inputs.
    if (node.as<Reshape>() || node.as<Transpose>() || node.as<Slice>() || node.as<Concat>()) return;
    for (const ValueId output : node.outputs) tap(output);
  }

  std::vector<ValueId> add(Op op, std::vector<ValueId> inputs, const Node& original) {
    return graph()
        .node(graph().add_node(std::move(op), std::move(inputs), {original.origin.sources}))
        .outputs;
  }

  std::vector<ValueId> add_branches(const Node& node) {
    If op = *node.as<If>();
    RangeTaps yes(*node.as<If>()->then_branch.graph, inner_options());
    RangeTaps no(*node.as<If>()->else_branch.graph, inner_options());
    const std::size_t count = op.results.size();
    yes.add_outputs(count, {yes.ranges_, yes.zeros(std::ssize(no.keys_))});
    no.add_outputs(count, {no.zeros(std::ssize(yes.keys_)), no.ranges_});
    op.results.push_back(yes.graph().type(yes.ranges_));
    op.results.push_back(no.graph().type(no.ranges_));
    op.then_branch = yes.as_subgraph();
    op.else_branch = no.as_subgraph();
    std::vector<ValueId> outputs = add(std::move(op), copy_.of(node.inputs), node);
    add_part(outputs[count], yes.keys_);
    add_part(outputs[count + 1], no.keys_);
    return outputs;
  }

  std::vector<ValueId> add_loop(const Node& node) {
    Loop op = *node.as<Loop>();
    const int carried = op.carried++;
    RangeTaps body(*node.as<Loop>()->body.graph, inner_options(), 2 + carried);
    body.add_outputs(1 + carried, {body.ranges_});
    op.body = body.as_subgraph();
    std::vector<ValueId> inputs = copy_.of(node.inputs);
    inputs.insert(inputs.begin() + 2 + carried, zeros(std::ssize(body.keys_)));
    if (options_.most_trips && may_end_at_any_trip(node)) {
      ExprBuilder e;
      const Scalar fewer =
          min(e.operand(0, DataType::Int64), e.integer(*options_.most_trips, DataType::Int64));
      inputs[0] = graph().add(Pointwise{e.finish(fewer)}, {inputs[0]});
    }
    std::vector<ValueId> outputs = add(std::move(op), std::move(inputs), node);
    add_part(outputs[carried], body.keys_);
    outputs.erase(outputs.begin() + carried);
    return outputs;
  }

  bool may_end_at_any_trip(const Node& node) const {
    const Loop& loop = *node.as<Loop>();
    const std::optional<int> symbol = loop.trips.as_symbol();
    return std::ssize(node.outputs) == loop.carried || (symbol && original_.symbols[*symbol].from_data);
  }

  const Graph& original_;
  Options options_;
  GraphCopy copy_;
  std::vector<ValueId> parts_;
  std::vector<RangeKeys> keys_;
  ValueId ranges_{};
};

}  // namespace

std::optional<float> range_of(const Graph& graph, ValueId value, const TensorNumbers& ranges) {
  if (ranges.empty()) return std::nullopt;
  const std::string& name = graph.value(value).name;
  std::optional<float> largest;
  for (const std::string& key : name.empty() ? keys_by_node(graph, value) : RangeKeys{name})
    if (const auto found = ranges.find(key); found != ranges.end())
      largest = std::max(largest.value_or(0), found->second);
  return largest;
}

TappedGraph with_all_ranges(const Graph& graph, std::optional<std::int64_t> most_trips) {
  RangeTaps taps(graph, {.most_trips = most_trips});
  taps.graph().add_output("ranges", taps.ranges());
  return {std::move(taps.graph()), taps.keys()};
}

Graph with_inner_ranges(const Graph& graph) {
  RangeTaps taps(graph, {.taps_own_values = false});
  taps.add_outputs(0, {});
  std::map<std::string, Ints> places;
  for (std::int64_t i = 0; i < std::ssize(taps.keys()); ++i)
    for (const std::string& key : taps.keys()[i]) places[key].push_back(i);
  Graph& tapped = taps.graph();
  // A body's input may have the name of the outer tensor that it is given, which can be observed as it is.
  for (int index = 0; index < tapped.value_count(); ++index) places.erase(tapped.value(ValueId{index}).name);
  for (const auto& [key, list] : places) {
    const ValueId indices = tapped.add_constant(int64_tensor({std::ssize(list)}, list));
    const ValueId range = tapped.add(Gather{0}, {taps.ranges(), indices});
    tapped.value(range).name = key;
    tapped.add_output(key, range);
  }
  return std::move(tapped);
}

}  // namespace pumice
